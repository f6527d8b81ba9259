package folder

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"path/filepath"

	"synpath/capture"
	"synpath/capture/host"
)

// namespaceDirs returns the folders of a host's pods and containers.
func (t fileTree) namespaceDirs(hostDir string) (dirs []string) {
	parent := filepath.Join(hostDir, host.NamespacesDir)
	entries, _ := fs.ReadDir(t, parent) // Most hosts have none.
	for _, entry := range entries {
		if entry.IsDir() && !isHidden(entry) {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	return dirs
}

// addInnerCaptures adds the captures that were taken inside a host's pods and containers.
func (in *inputs) addInnerCaptures(hostName, hostDir string) {
	for _, dir := range in.tree.namespaceDirs(hostDir) {
		entries, err := fs.ReadDir(in.tree, dir)
		if err != nil {
			in.unreadable = append(in.unreadable, pathError(dir, err))
		}
		for _, entry := range entries {
			info, err := entry.Info()
			if err == nil && info.Mode().IsRegular() && !isHidden(entry) && hasCaptureExtension(entry.Name()) {
				in.addFile(&file{
					path: filepath.Join(dir, entry.Name()), host: hostName, namespace: filepath.Base(dir),
					inFolder: true, regular: true, size: info.Size(),
				})
			}
		}
	}
}

// readNamespaces reads the state of a host's pods and containers.
func (l *loader) readNamespaces(h *capture.Host, hostDir string) {
	for _, dir := range l.tree.namespaceDirs(hostDir) {
		ns := &capture.Namespace{Host: h, ID: filepath.Base(dir)}
		infoPath := filepath.Join(dir, host.NamespaceFile)
		data, err := l.readStateFile(infoPath)
		if err == nil {
			err = json.Unmarshal(data, &ns.NamespaceInfo)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			l.collector.Notice(h.Name, "%v", pathError(infoPath, err))
		}
		if ns.Kind != host.Container && ns.Kind != host.Pod {
			ns.Kind = host.PlainNamespace
		}
		ns.Name = cmp.Or(ns.Name, ns.ID)
		var problems []string
		ns.State, problems = host.Read(l.stateIn(dir))
		for _, problem := range problems {
			l.collector.Notice(h.Name, "in %s %s: %s", ns.Kind, ns.Name, problem)
		}
		h.Namespaces = append(h.Namespaces, ns)
	}
}

// namePods gives a namespace the name of the pod that has its address. A container that Docker or Podman has named keeps
// its name, since their default ranges are the same on every host.
func namePods(evidence *capture.Evidence) {
	for _, h := range evidence.Hosts {
		for _, ns := range h.Namespaces {
			for i := 0; ns.Kind == host.PlainNamespace && ns.State != nil && i < len(ns.State.Links); i++ {
				for _, addr := range ns.State.Links[i].Addrs {
					if pod := evidence.Cluster.PodAt(addr.Addr()); pod != nil {
						ns.Kind, ns.Name = host.Pod, pod.String()
					}
				}
			}
		}
	}
}
