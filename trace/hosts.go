package trace

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"synpath/capture/cluster"
	"synpath/capture/remote"
	"synpath/capture/stream"
)

// Hosts says which hosts to reach, and how.
type Hosts struct {
	Targets []remote.Target
	Dialer  remote.Dialer
	// Kubectl is nil unless the cluster is to be read.
	Kubectl *remote.Kubectl
	// Nodes adds the cluster's nodes that Selector matches.
	Nodes    bool
	Selector string
}

// clusterReading is a reading of the cluster that goes on beside the logins.
type clusterReading struct {
	done    chan struct{}
	saved   []byte
	notices []string
}

// readCluster starts to read the cluster, if that was asked for, and adds its nodes to the targets, if that was.
func (f *fleet) readCluster() (*clusterReading, error) {
	reading, kubectl := &clusterReading{done: make(chan struct{})}, f.Hosts.Kubectl
	if kubectl == nil {
		close(reading.done)
		return reading, nil
	}
	err := kubectl.Connect(f.running, &f.Hosts.Dialer)
	if err != nil {
		reading.notices = []string{"the cluster was not read: " + err.Error()}
	}
	var nodes []cluster.Node
	if err == nil && f.Hosts.Nodes {
		nodes, err = cluster.ListNodes(f.running, kubectl.Run, f.Hosts.Selector)
	}
	go func() {
		defer close(reading.done)
		defer kubectl.Close()
		if reading.notices == nil {
			reading.saved, reading.notices = cluster.Fetch(f.running, kubectl.Run)
		}
	}()
	if !f.Hosts.Nodes {
		return reading, nil
	}
	if err == nil && len(nodes) == 0 {
		err = fmt.Errorf("no node matches %q", f.Hosts.Selector)
	}
	if err == nil {
		err = f.addNodes(nodes...)
	}
	if err != nil && len(f.targets) == 0 {
		f.halt(err)
		<-reading.done
		return nil, fmt.Errorf("--nodes: %w\nname the hosts with --hosts instead", err)
	}
	if err != nil {
		f.noticef("", "--nodes added no host: %v", err)
	}
	return reading, nil
}

// addNodes leaves out those that are targets already.
func (f *fleet) addNodes(nodes ...cluster.Node) error {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node cluster.Node) bool { return f.targetOfNode(&node) >= 0 })
	targets := make([]remote.Target, len(nodes))
	var lookUps errgroup.Group
	lookUps.SetLimit(16)
	for i, node := range nodes {
		lookUps.Go(func() (err error) {
			targets[i], err = f.Hosts.Dialer.NodeTarget(f.running, node.Name, node.Addrs)
			return err
		})
	}
	if err := lookUps.Wait(); err != nil {
		return err
	}
	f.targets = append(f.targets, targets...)
	return nil
}

// targetOfNode returns the index of the target that a node's name or address points to, or -1.
func (f *fleet) targetOfNode(node *cluster.Node) int {
	names := []string{node.Name, node.Hostname}
	for _, addr := range node.Addrs {
		names = append(names, addr.String())
	}
	return slices.IndexFunc(f.targets, func(target remote.Target) bool {
		address := target.Address[strings.LastIndex(target.Address, "@")+1:]
		return slices.Contains(names, target.Name) || address != "" && slices.Contains(names, address)
	})
}

// saveCluster waits for the reading, so that kubectl's own connections are over before the capture starts.
func (f *fleet) saveCluster(reading *clusterReading) error {
	<-reading.done
	for _, text := range reading.notices {
		f.noticef("", "%s", clip(text))
	}
	if reading.saved == nil {
		return nil
	}
	return replaceContent(filepath.Join(f.Dir, cluster.File), reading.saved)
}

func (f *fleet) saveClusterAlone(reading *clusterReading) error {
	if <-reading.done; reading.saved == nil {
		return errors.New(strings.Join(reading.notices, "\n"))
	}
	f.noticef("", "only the cluster was read, so faults in the nodes' rules and routes cannot show: add --nodes")
	return f.saveCluster(reading)
}

// open reaches the hosts and gets them ready. If none was named it takes this machine, unless the cluster's state is
// all that was asked for.
func (f *fleet) open() error {
	reading, err := f.readCluster()
	if err != nil {
		return err
	}
	if len(f.targets) == 0 && f.plan.StateOnly && f.Hosts.Kubectl != nil {
		return f.saveClusterAlone(reading)
	}
	if len(f.targets) == 0 {
		f.targets = []remote.Target{remote.Local()}
	}
	return errors.Join(f.connect(-1), f.saveCluster(reading), f.sortOut())
}

// CollectState saves the hosts' state, and the cluster's, without capturing or sending any traffic.
func CollectState(ctx context.Context, options *Options) error {
	f, err := newFleet(options)
	if err != nil {
		return err
	}
	f.plan.StateOnly = true
	if err := f.open(); err != nil {
		return f.abandon(err)
	}
	f.each(func(p *probe) { p.start(f.running, &stream.Start{}) })
	f.finish(ctx)
	defer f.closing.Wait()
	if err := f.checkAlive(); err != nil {
		return f.abandon(err)
	}
	return f.saveLast()
}
