package probes

import (
	"errors"
	"os"
	"time"

	"qtrace/probes/internal/driver"
	"qtrace/probes/internal/kernel"
	"qtrace/probes/internal/proc"
	"qtrace/trace"
)

const uverbsModule = "/sys/module/ib_uverbs"

// rdmaState follows the RDMA modules, which may come and go during a trace.
type rdmaState struct {
	moduleLoaded bool // since the tables were last loaded
	problems     []driver.Problem

	module os.FileInfo // the folder of the ib_uverbs that was hooked; each load makes another
}

// loadTables fails only for a bad btfDir. Types that are missing become problems.
func (r *rdmaState) loadTables(k *kernel.Kernel, btfDir string) error {
	types, err := driver.LoadCached(k.Types, btfDir)
	if err != nil {
		return err
	}
	core, err := types.Core()
	if errors.Is(err, driver.ErrNoRDMA) {
		return nil
	}
	tables, problems := types.Tables()
	if r.problems = problems; err != nil {
		r.problems = append([]driver.Problem{{Driver: driver.Any, Err: err}}, problems...)
	}
	k.SetTables(core, tables)
	return nil
}

// hook hooks ib_uverbs if that is loaded and not yet hooked, and reports whether it was.
func (r *rdmaState) hook(k *kernel.Kernel, wanted trace.Mechanism) bool {
	defer k.ReleasePrograms() // no others are loaded later than these
	module, err := os.Stat(uverbsModule)
	if err != nil {
		module, err = os.Stat("/sys/class/infiniband_verbs") // it is built in
	}
	if err != nil || r.module != nil && os.SameFile(module, r.module) {
		return false
	}
	// fentry refuses a module that is still starting.
	for began := time.Now(); proc.Setting(uverbsModule+"/initstate") == "coming" && time.Since(began) < 5*time.Second; {
		time.Sleep(time.Millisecond)
	}
	r.module = module
	k.HookRDMA(wanted)
	return true
}

// followModules loads the tables of a new driver, and hooks the RDMA core if that is new.
func (s *Session) followModules() {
	s.rdma.moduleLoaded = false
	hooked := s.rdma.hook(s.kernel, s.options.Hooks)
	if err := s.rdma.loadTables(s.kernel, s.options.BTF); err != nil {
		s.decoder.Warn("a module was loaded, and its types could not be read: " + err.Error())
	}
	s.decoder.Problems = s.rdma.problems
	if hooked {
		s.decoder.SetGroups(s.kernel.Groups())
		s.drain()
		s.decoder.Rescan()
	}
}
