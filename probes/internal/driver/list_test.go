package driver

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestADriversNameIsInItsOwnFileOnly(t *testing.T) {
	files, err := filepath.Glob("*.go")
	check(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		check(t, err)
		for _, d := range drivers {
			if file == "list.go" || strings.HasSuffix(file, "_test.go") || strings.HasPrefix(file, d.name) {
				continue
			}
			if regexp.MustCompile(`(?i)\b` + d.name).Match(text) {
				t.Errorf("%s names %s", file, d.name)
			}
		}
	}
}

func TestProvidersAreKnownByTheirFiles(t *testing.T) {
	for file, want := range map[string]bool{
		"libmlx5.so.1.24.44.0": true, "libmlx4.so.1": true, "libhns.so.1": true, "libefa.so.1": true, "libmana.so.1": true,
		"libionic.so.1": true, "librxe-rdmav34.so": true,
		"libibverbs.so.1": false, "libuct_ib_mlx5.so.0": false, "libmanager.so": false, "": false,
	} {
		if IsProvider(file) != want {
			t.Errorf("%q: want %t", file, want)
		}
	}
}

func TestControlFunctionsAreKnownByTheirNames(t *testing.T) {
	for name, want := range map[string]bool{
		"ibv_create_qp": true, "ibv_dereg_mr": true, "mlx5dv_devx_umem_reg_ex": true, "mlx5dv_devx_umem_reg": true, "mlx4dv_create_qp": true,
		"hnsdv_create_qp": true, "efadv_create_cq": true,
		"ibv_get_cq_event": false, "mlx5dv_init_obj": false, "create_qp": false, "": false,
	} {
		if IsControlFunction(name) != want {
			t.Errorf("%q: want %t", name, want)
		}
	}
}
