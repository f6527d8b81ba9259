package agent

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"synpath/capture/container"
	"synpath/capture/launch"
	"synpath/capture/netns"
	"synpath/capture/snapshot"
	"synpath/capture/stream"
)

// namespaceIndex has the host's other network namespaces.
type namespaceIndex map[netns.ID]indexEntry

type indexEntry struct {
	*netns.Entry
	addrs []netip.Addr
	// peerID is the number by which the host's links refer to the namespace, or -1.
	peerID int
}

// updated returns the index of the namespaces that exist now. It enters only those that are new.
func (old namespaceIndex) updated() namespaceIndex {
	index := namespaceIndex{}
	var added []*netns.Entry
	outer := netns.Of(1) // It is not the agent's own if the agent runs in a container that can see the machine's processes.
	for _, entry := range netns.Recent() {
		if known, ok := old[entry.ID]; ok {
			index[entry.ID] = indexEntry{entry, known.addrs, known.peerID}
		} else if entry.ID != netns.Own() && entry.ID != outer {
			added = append(added, entry)
		}
	}
	addrs := netns.AddrsOf(added)
	for _, entry := range added {
		index[entry.ID] = indexEntry{entry, addrs[entry.ID], peerID(entry)}
	}
	return index
}

func peerID(entry *netns.Entry) int {
	namespace, err := entry.Open()
	if err != nil {
		return -1
	}
	defer namespace.Close()
	id, err := netlink.GetNetNsIdByFd(namespace.FD())
	if err != nil {
		return -1
	}
	return id
}

// inspect saves the namespaces that a request selects.
func (n *namespaces) inspect(request *stream.Inspect) (answer stream.Inspected) {
	before := n.index()
	now := before
	if n.plan.Follow { // The index is from the start of the run.
		now = before.updated()
	}
	named := map[netns.ID]bool{}
	if place, err := n.locate(request.Place); err != nil {
		answer.Error = err.Error()
	} else if place != netns.Own() {
		named[place], answer.Place = true, fmt.Sprint(place)
	}
	if len(now) > 0 {
		for _, pid := range n.containersOf(request) {
			named[netns.Of(pid)] = true
		}
	}
	peers, holdsAddr := peerIDs(request.Links), n.addrTest(request)
	var saving errgroup.Group
	saving.SetLimit(2 * runtime.NumCPU())
	for id, entry := range now {
		isHost := slices.Contains(request.Hosts, identityOf(id))
		selected := named[id] || peers[entry.peerID]
		if !n.saved[id] && (selected || holdsAddr(entry)) && (!isHost || answer.Place == fmt.Sprint(id)) {
			saving.Go(func() error { n.saveSelected(entry.Entry, selected); return nil })
			n.saved[id] = true
		}
	}
	for id, entry := range before {
		if _, exists := now[id]; !exists && !n.saved[id] && holdsAddr(entry) {
			n.machine.report.Noticef("the pod or container at %s ended during the run, so its state is missing", entry.addrs[0])
		}
	}
	_ = saving.Wait()
	return answer
}

func (n *namespaces) locate(place stream.Place) (netns.ID, error) {
	path, _, err := launch.Locate(n.ctx, place)
	if err != nil || path == "" {
		return netns.Own(), err
	}
	namespace, err := netns.Open(path)
	if err != nil {
		return 0, fmt.Errorf("no such network namespace: %w", err)
	}
	defer namespace.Close()
	return namespace.ID, nil
}

// containersOf returns the main processes of the containers that a request selects by port or by name.
func (n *namespaces) containersOf(request *stream.Inspect) []int {
	pids := container.Publishing(n.ctx, request.Ports)
	for _, name := range request.Names {
		pids = append(pids, container.Called(n.ctx, name)...)
	}
	return pids
}

// peerIDs returns the numbers of the namespaces at the other ends of links.
func peerIDs(links []string) map[int]bool {
	peers := map[int]bool{}
	for _, name := range links {
		if link, err := netlink.LinkByName(name); err == nil && link.Attrs().NetNsID >= 0 {
			peers[link.Attrs().NetNsID] = true
		}
	}
	return peers
}

// addrTest returns a test of whether a request selects a namespace by one of its addresses.
func (n *namespaces) addrTest(request *stream.Inspect) func(indexEntry) bool {
	wanted := map[netip.Addr]bool{}
	for _, addr := range request.Addrs {
		wanted[addr] = true
	}
	return func(entry indexEntry) bool {
		return slices.ContainsFunc(entry.addrs, func(addr netip.Addr) bool {
			_, seen := n.seen[addr]
			return wanted[addr] || request.Seen && (seen || len(n.seen) >= maxSeenAddrs)
		})
	}
}

// saveSelected leaves out a namespace that has no link to the host, unless it is certain to matter. Its addresses mean
// nothing to the host then: every rootless container has the same one.
func (n *namespaces) saveSelected(entry *netns.Entry, certain bool) {
	namespace, err := entry.Open()
	if err == nil {
		defer namespace.Close()
		err = namespace.Do(func() {})
	}
	switch {
	case errors.Is(err, netns.ErrGone):
		n.machine.report.Noticef("a pod or container that the flows touch ended during the run, so its state is missing")
	case err != nil:
		info := container.Describe(n.ctx, entry)
		n.machine.report.Noticef("the %s %s was not read: %v", info.Kind, info.Name, err)
	case certain || len(snapshot.HostLinks(namespace)) > 0:
		n.save(entry, namespace, snapshot.WatchConnections(namespace, n.machine.clients.HasConnection, stream.EarlySender{}))
	}
}
