package folder

import (
	"encoding/json"
	"fmt"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
)

// readRun reads how synpath made the folder, and takes on the ports that were named then.
func (l *loader) readRun(paths []string) (*capture.Run, error) {
	var merged *capture.Run
	slices.Sort(paths)
	for _, path := range paths {
		data, err := l.readStateFile(path)
		if err != nil {
			return nil, pathError(path, err)
		}
		run := &capture.Run{}
		if err := json.Unmarshal(data, run); err != nil {
			l.collector.Notice("", "%s is left out: %v", path, err)
			continue
		}
		if run.Format > capture.FormatVersion {
			return nil, fmt.Errorf("%s: the folder has format %d, and this synpath reads up to %d: upgrade synpath",
				path, run.Format, capture.FormatVersion)
		}
		l.UDPPorts, l.VXLANPorts = slices.Concat(l.UDPPorts, run.UDPPorts), slices.Concat(l.VXLANPorts, run.VXLANPorts)
		if merged == nil {
			merged = run
			continue
		}
		merged.Hosts, merged.Notices = append(merged.Hosts, run.Hosts...), append(merged.Notices, run.Notices...)
		merged.HandshakeOnly = merged.HandshakeOnly || run.HandshakeOnly
	}
	return merged, nil
}

// applyRun gives each source what only the capture itself knew: when it ran, and that it kept replies.
func applyRun(evidence *capture.Evidence) {
	if evidence.Run == nil {
		return
	}
	ran := map[string]capture.RunHost{}
	for _, h := range evidence.Run.Hosts {
		ran[h.Name] = h
	}
	for _, h := range evidence.Hosts {
		info, ok := ran[h.Name]
		if !ok {
			continue
		}
		counted := map[*capture.Namespace]bool{} // The packets that were lost count once in each namespace.
		for _, source := range h.Sources {
			source.TwoWay = source.TwoWay || source.Filter == ""
			source.Iface = "any"
			extendTimes(source, info.Start, info.Stop)
			if !counted[source.Namespace] {
				counted[source.Namespace] = true
				source.Dropped = max(source.Dropped, info.Dropped)
			}
		}
	}
}

// extendTimes stretches a source's times to the start and stop of its capture. Either may be 0, for unknown.
func extendTimes(source *capture.Source, start, stop int64) {
	if start != 0 && (source.First == 0 || start < source.First) {
		source.First = start
	}
	source.Last = max(source.Last, stop)
}

// readState reads every host's state, and returns the cluster's.
func (l *loader) readState(in *inputs) *cluster.State {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	var clusterState *cluster.State
	if len(in.clusterFiles) > 0 {
		group.Go(func() error {
			clusterState = l.readCluster(in.clusterFiles)
			return nil
		})
	}
	for name, dir := range in.stateDirs {
		group.Go(func() error {
			state, problems := host.Read(l.stateIn(dir))
			l.collector.Host(name).State = state
			for _, problem := range problems {
				l.collector.Notice(name, "%s", problem)
			}
			l.readNamespaces(l.collector.Host(name), dir)
			return nil
		})
	}
	_ = group.Wait() // a broken file is a notice
	return clusterState
}

func (l *loader) readCluster(paths []string) *cluster.State {
	slices.Sort(paths)
	for _, other := range paths[1:] {
		l.collector.Notice("", "%s is left out: the cluster's state is from %s", other, paths[0])
	}
	data, err := l.readStateFile(paths[0])
	var state *cluster.State
	if err == nil {
		state, err = cluster.Parse(data)
	}
	if err != nil {
		l.collector.Notice("", "%v; addresses get no cluster names", pathError(paths[0], err))
		return nil
	}
	return state
}

func (l *loader) hasLink(hostName, link string) bool {
	state := l.collector.Host(hostName).State
	return state != nil && slices.ContainsFunc(state.Links, func(each host.Link) bool { return each.Name == link })
}
