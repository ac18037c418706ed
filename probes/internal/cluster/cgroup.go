package cluster

import (
	"regexp"
	"strings"

	"qtrace/trace"
)

// A UID is a UUID, in which the systemd driver writes _ for -. That of a static pod is a hash.
const uidPattern = `[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{32}`

// These match one name in the path of a cgroup.
var (
	podGroup       = regexp.MustCompile(`^(?:.*kubepods.*-)?pod(` + uidPattern + `)(?:\.slice)?$`)
	containerGroup = regexp.MustCompile(`^(?:(?:cri-containerd|crio|docker|libpod)-)?([0-9a-f]{64})(?:\.scope)?$`)
	// The node's name is in these where Slurm is built for several daemons on a host, as Debian's is.
	slurmGroup = regexp.MustCompile(`^(?:slurm(?:_.+)?|(?:.+_)?slurmstepd\.scope|\.\.)$`)
	jobGroup   = regexp.MustCompile(`^(?:job_(\d{1,10})|(` + sluidPattern + `))$`)
	stepGroup  = regexp.MustCompile(`^step_(` + stepPattern + `)$`)
)

// cgroups is what the paths of a process's cgroups say.
type cgroups struct {
	// pods has their UIDs and container ids, outermost first. There are several where a cluster runs in a pod.
	pods []trace.Workload
	// containerID is that of a container outside any pod, or in one that the paths do not show.
	containerID string
	job         trace.Workload
	// distant says that the paths leave the reader's cgroup namespace so far that they would show a pod.
	distant bool
}

// parseCgroups reads the text of /proc/PID/cgroup. Under version 1 only some hierarchies may have the workload.
func parseCgroups(text string) (found cgroups) {
	for line := range strings.Lines(text) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 {
			continue
		}
		path := strings.TrimSuffix(fields[2], " (deleted)")
		found.distant = found.distant || strings.HasPrefix(path, "/../..")
		// Under cgroupfs, containerd makes one folder of a systemd name: SLICE:cri-containerd:ID.
		names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == ':' })
		pods, id := podsIn(names)
		if len(pods) > 0 && (len(found.pods) == 0 || found.pods[0].ContainerID == "") {
			found.pods = pods
		}
		if found.containerID == "" {
			found.containerID = id
		}
		if job := jobIn(names); !job.IsZero() && found.job.Step == "" {
			found.job = job
		}
	}
	return found
}

func podsIn(names []string) (pods []trace.Workload, outsideID string) {
	for _, name := range names {
		if m := podGroup.FindStringSubmatch(name); m != nil {
			pods = append(pods, trace.Workload{PodUID: strings.ReplaceAll(m[1], "_", "-")})
		} else if m := containerGroup.FindStringSubmatch(name); m != nil {
			id := &outsideID
			if len(pods) > 0 {
				id = &pods[len(pods)-1].ContainerID
			}
			if *id == "" {
				*id = m[1]
			}
		}
	}
	return pods, outsideID
}

// jobIn takes a job only directly below Slurm's own group or its uid_N, since anyone may call a cgroup job_1.
func jobIn(names []string) (job trace.Workload) {
	for i := 1; i < len(names); i++ {
		m := jobGroup.FindStringSubmatch(names[i])
		above := names[i-1]
		if strings.HasPrefix(above, "uid_") && i > 1 {
			above = names[i-2]
		}
		if m == nil || !slurmGroup.MatchString(above) {
			continue
		}
		job.Job, job.SLUID = m[1], m[2]
		if i+1 < len(names) {
			if m := stepGroup.FindStringSubmatch(names[i+1]); m != nil {
				job.Step = stepName(m[1])
			}
		}
		break
	}
	return job
}
