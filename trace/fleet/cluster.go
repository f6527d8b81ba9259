package fleet

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"synpath/capture/cluster"
	"synpath/capture/remote"
)

// maxNodeLookUps bounds the `ssh -G` processes and DNS queries that run at a time.
const maxNodeLookUps = 16

// ClusterFetch reads the cluster's objects while the logins go on.
type ClusterFetch struct {
	done    chan struct{}
	saved   []byte
	notices []string
}

// Wait returns the content of the cluster's file. If that is nil, the notices say why.
func (c *ClusterFetch) Wait() (saved []byte, notices []string) {
	<-c.done
	return c.saved, c.notices
}

// FetchCluster starts to read the cluster, if that was asked for. With --nodes it also adds the nodes as hosts.
func (f *Fleet) FetchCluster() (*ClusterFetch, error) {
	fetch, kubectl := &ClusterFetch{done: make(chan struct{})}, f.Inventory.Kubectl
	if kubectl == nil {
		close(fetch.done)
		return fetch, nil
	}
	err := kubectl.Connect(f.Running, &f.Inventory.Dialer)
	if err != nil {
		fetch.notices = []string{"the cluster was not read: " + err.Error()}
	}
	client := kubectl.Client()
	var nodes []cluster.Node
	if err == nil && f.Inventory.Nodes {
		nodes, err = client.ListNodes(f.Running, f.Inventory.Selector)
	}
	go func() {
		defer close(fetch.done)
		if fetch.notices == nil {
			fetch.saved, fetch.notices = client.Fetch(f.Running)
		}
	}()
	if !f.Inventory.Nodes {
		return fetch, nil
	}
	if err == nil && len(nodes) == 0 {
		err = fmt.Errorf("no node matches %q", f.Inventory.Selector)
	}
	if err == nil {
		err = f.AddNodes(nodes...)
	}
	if err != nil && len(f.Hosts) == 0 {
		f.Halt(err)
		<-fetch.done
		return nil, fmt.Errorf("--nodes: %w\nname the hosts with --hosts instead", err)
	}
	if err != nil {
		f.Noticef("", "--nodes added no host: %v", err)
	}
	return fetch, nil
}

// AddNodes adds the nodes that are not hosts of the run yet.
func (f *Fleet) AddNodes(nodes ...cluster.Node) error {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(node cluster.Node) bool { return f.HostOfNode(&node) != nil })
	targets := make([]remote.Target, len(nodes))
	var lookUps errgroup.Group
	lookUps.SetLimit(maxNodeLookUps)
	for i, node := range nodes {
		lookUps.Go(func() (err error) {
			targets[i], err = f.Inventory.Dialer.NodeTarget(f.Running, node.Name, node.Addrs)
			return err
		})
	}
	if err := lookUps.Wait(); err != nil {
		return err
	}
	for _, target := range targets {
		f.Add(target)
	}
	return nil
}

// HostOfNode returns the host that the user named by one of the node's names or addresses, or nil.
func (f *Fleet) HostOfNode(node *cluster.Node) *Host {
	names := []string{node.Name, node.Hostname}
	for _, addr := range node.Addrs {
		names = append(names, addr.String())
	}
	return f.Find(func(h *Host) bool {
		address := h.Target.Address[strings.LastIndex(h.Target.Address, "@")+1:]
		return slices.Contains(names, h.Target.Name) || address != "" && slices.Contains(names, address)
	})
}

// SaveCluster waits for the fetch. Call it before Start, so that kubectl's own connections are not captured.
func (f *Fleet) SaveCluster(fetch *ClusterFetch) error {
	saved, notices := fetch.Wait()
	for _, text := range notices {
		f.Noticef("", "%s", Clip(text))
	}
	if saved == nil {
		return nil
	}
	return ReplaceFile(filepath.Join(f.Dir, cluster.File), saved)
}

// Open reaches the hosts and the cluster. If no host was named it takes this machine, unless the cluster's state is all
// that was asked for.
func (f *Fleet) Open() error {
	fetch, err := f.FetchCluster()
	if err != nil {
		return err
	}
	if len(f.Hosts) == 0 && f.Plan.StateOnly && f.Inventory.Kubectl != nil {
		if saved, notices := fetch.Wait(); saved == nil {
			return errors.New(strings.Join(notices, "\n"))
		}
		f.Noticef("", "only the cluster was read, so faults in the nodes' rules and routes cannot show: add --nodes")
		return f.SaveCluster(fetch)
	}
	if len(f.Hosts) == 0 {
		f.Add(remote.Local())
	}
	return errors.Join(f.Connect(), f.SaveCluster(fetch), f.DropDuplicates())
}
