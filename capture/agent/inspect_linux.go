package agent

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"runtime"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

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
}

// updated returns the index of the namespaces that exist now. It enters only those that are new.
func (old namespaceIndex) updated() namespaceIndex {
	index := namespaceIndex{}
	var added []*netns.Entry
	outer := netns.Of(1) // It is not the agent's own if the agent runs in a container that can see the machine's processes.
	for _, entry := range netns.Recent() {
		if known, ok := old[entry.ID]; ok {
			index[entry.ID] = indexEntry{entry, known.addrs}
		} else if entry.ID != netns.Own() && entry.ID != outer {
			added = append(added, entry)
		}
	}
	addrs := netns.AddrsOf(added)
	for _, entry := range added {
		index[entry.ID] = indexEntry{entry, addrs[entry.ID]}
	}
	return index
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
	holdsAddr := n.addrTest(request)
	maps.Copy(named, now.peersOf(request.Links, holdsAddr))
	var saving errgroup.Group
	saving.SetLimit(2 * runtime.NumCPU())
	for id, entry := range now {
		if n.saved[id] || !named[id] && !holdsAddr(entry) {
			continue
		}
		if isHost := slices.Contains(request.Hosts, identityOf(id)); !isHost || answer.Place == fmt.Sprint(id) {
			saving.Go(func() error { n.saveSelected(entry.Entry, named[id]); return nil })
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

// peersOf returns the namespaces at the other ends of the host's links. The kernel has to be asked about each namespace in
// turn, so the likely ones go first.
func (index namespaceIndex) peersOf(links []string, isLikely func(indexEntry) bool) map[netns.ID]bool {
	peers, wanted := map[netns.ID]bool{}, map[int]bool{}
	kernel, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil
	}
	defer kernel.Close()
	for _, name := range links {
		if link, err := kernel.LinkByName(name); err == nil && link.Attrs().NetNsID >= 0 {
			wanted[link.Attrs().NetNsID] = true
		}
	}
	for _, likely := range []bool{true, false} {
		for id, entry := range index {
			if len(wanted) == 0 || isLikely(entry) != likely {
				continue
			}
			if namespace, err := entry.Open(); err == nil {
				number, err := kernel.GetNetNsIdByFd(namespace.FD())
				if namespace.Close(); err == nil && wanted[number] {
					peers[id] = true
					delete(wanted, number)
				}
			}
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
