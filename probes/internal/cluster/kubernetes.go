package cluster

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"qtrace/trace"
)

// logRoots lead to the node's /var/log: directly, or from a container that shares its processes.
var logRoots = []string{"var/log", "proc/1/root/var/log"}

// The kubelet binds files of its folder for the pod into each container, whatever the runtime:
// containers/NAME/HASH for the termination message, and etc-hosts. Mounts show their paths within a file system.
var kubeletFile = regexp.MustCompile(`/(` + uidPattern + `)/(?:containers/([a-z0-9-]{1,63})/[0-9a-f]{8}|etc-hosts)(?://deleted)?$`)

// pod takes a pid of 0 for a process that has ended.
func (n *Namer) pod(pid int, groups cgroups) trace.Workload {
	w := trace.Workload{ContainerID: groups.containerID}
	if len(groups.pods) > 0 {
		w = groups.pods[0]
	} else if n.namespaced && !groups.distant {
		w.PodUID, w.Container = n.fromMounts(pid, "")
	}
	if w.PodUID == "" {
		return w
	}
	named := n.namePod(w.PodUID)
	for i := 1; i < len(groups.pods) && named.Pod == ""; i++ {
		if named = n.namePod(groups.pods[i].PodUID); named.Pod != "" {
			w = groups.pods[i]
		}
	}
	w.Namespace, w.Pod = named.Namespace, named.Pod
	if w.Container == "" && w.ContainerID != "" {
		w.Container = n.nameContainer(pid, w)
	}
	return w
}

// namePod reads the name of the folder pods/NAMESPACE_NAME_UID, which is there before any container. No name holds a _.
func (n *Namer) namePod(uid string) trace.Workload {
	if known, ok := n.pods[uid]; ok {
		return known
	}
	for _, name := range n.logs("pods") {
		if parts := strings.Split(name, "_"); len(parts) == 3 && parts[2] == uid && parts[0] != "" && parts[1] != "" {
			remember(n.pods, uid, trace.Workload{Namespace: parts[0], Pod: parts[1]})
			break
		}
	}
	return n.pods[uid]
}

// nameContainer prefers the link containers/POD_NAMESPACE_NAME-ID.log, which no process of
// the pod can change. But that comes only after the container has started, and is cut short if it is long.
func (n *Namer) nameContainer(pid int, w trace.Workload) (name string) {
	if known, ok := n.containers[w.ContainerID]; ok {
		return known
	}
	for _, link := range n.logs("containers") {
		if rest, ok := strings.CutSuffix(link, "-"+w.ContainerID+".log"); ok && strings.Count(rest, "_") == 2 {
			name = rest[strings.LastIndexByte(rest, '_')+1:]
		}
	}
	if name == "" {
		_, name = n.fromMounts(pid, w.PodUID)
	}
	if name != "" {
		remember(n.containers, w.ContainerID, name)
	}
	return name
}

func (n *Namer) logs(folder string) (names []string) {
	const most = 1 << 14
	for _, root := range logRoots {
		// The final dot makes it fail on anything but a folder, such as a FIFO that would block.
		if dir, err := os.Open(filepath.Join(n.root, root, folder) + "/."); err == nil {
			names, _ = dir.Readdirnames(most)
			_ = dir.Close()
		}
		if len(names) > 0 {
			break
		}
	}
	return names
}

// fromMounts returns what the mounts of a process say, unless they are of several pods or containers. A uid leaves out other pods.
func (n *Namer) fromMounts(pid int, uid string) (_, container string) {
	if pid == 0 {
		return "", ""
	}
	given := uid != ""
	for line := range strings.Lines(n.read(pid, "mountinfo", 1<<20)) {
		fields := strings.SplitN(line, " ", 5)
		if len(fields) < 5 {
			continue
		}
		switch m := kubeletFile.FindStringSubmatch(fields[3]); {
		case m == nil, given && m[1] != uid:
		case uid != "" && m[1] != uid, container != "" && m[2] != "" && m[2] != container:
			return "", ""
		case m[2] != "":
			uid, container = m[1], m[2]
		default:
			uid = m[1]
		}
	}
	return uid, container
}
