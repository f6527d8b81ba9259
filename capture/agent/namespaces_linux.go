package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"synpath/capture/container"
	"synpath/capture/host"
	"synpath/capture/live"
	"synpath/capture/netns"
	"synpath/capture/packet"
	"synpath/capture/snapshot"
	"synpath/capture/stream"
)

// namespaces captures in the network namespaces that a command runs in, and saves the state of those that flows touch.
type namespaces struct {
	ctx     context.Context
	machine *localMachine
	plan    *stream.Plan
	start   *stream.Start
	// index is built while the command runs, so that a host with many containers does not make the user wait.
	index func() namespaceIndex
	// seen has the addresses of the captured packets, unless a command is traced. It belongs to the host's relay.
	seen map[netip.Addr]struct{}

	saved map[netns.ID]bool

	mu       sync.Mutex // lets the heartbeat read captures
	captures []*innerCapture
}

// innerCapture is a capture inside a namespace.
type innerCapture struct {
	*live.Socket
	namespace   *netns.Handle
	clients     *Clients
	connections *snapshot.ConnectionWatcher
	relaying    sync.WaitGroup
}

func (c *innerCapture) Kept(p *packet.Packet) {
	if end, ok := clientOf(p); ok {
		c.clients.add(end)
	}
}

func newNamespaces(ctx context.Context, machine *localMachine, plan *stream.Plan) *namespaces {
	n := &namespaces{ctx: ctx, machine: machine, plan: plan, seen: map[netip.Addr]struct{}{}, saved: map[netns.ID]bool{}}
	n.index = sync.OnceValue(func() namespaceIndex { return namespaceIndex{}.updated() })
	if plan.Follow {
		go n.index()
	}
	return n
}

func (n *namespaces) begin(start *stream.Start) {
	if n.start = start; !start.Pod.IsValid() {
		return
	}
	for _, entry := range n.index() {
		if slices.Contains(entry.addrs, start.Pod) {
			n.capture(entry.Path())
		}
	}
}

// maxSeenAddrs bounds the memory under a flood from forged sources. Past it, every attached namespace counts as touched.
const maxSeenAddrs = 1 << 16

func (n *namespaces) notePacket(p *packet.Packet) {
	if !n.plan.Follow && p.Kind != packet.Neighbour && len(n.seen) < maxSeenAddrs {
		n.seen[p.Src], n.seen[p.Dst] = struct{}{}, struct{}{}
	}
}

// capture returns once the namespace at a path is being captured. It does nothing if that is so already.
func (n *namespaces) capture(path string) {
	if n.start == nil || len(n.captures) == stream.MaxInnerCaptures {
		return
	}
	namespace, err := netns.Open(path)
	if err != nil {
		n.machine.report.Noticef("the command's network namespace was not captured: %v", err)
		return
	}
	if n.saved[namespace.ID] {
		namespace.Close()
		return
	}
	n.saved[namespace.ID] = true
	c := &innerCapture{namespace: namespace, clients: &n.machine.clients}
	if err := n.startCapture(c); err != nil {
		namespace.Close()
		n.machine.report.Noticef("the command's network namespace was not captured: %v", err)
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.captures = append(n.captures, c)
}

func (n *namespaces) startCapture(c *innerCapture) error {
	filter, err := live.NewPacketFilter(n.plan, n.start)
	if err != nil {
		return err
	}
	if enterErr := c.namespace.Do(func() { c.Socket, err = live.OpenWithoutRing(n.plan) }); enterErr != nil || err != nil {
		return errors.Join(enterErr, err)
	}
	if err := c.Start(); err != nil {
		c.Close()
		return err
	}
	if drops := n.machine.drops; drops != nil {
		drops.KeepSent(c.namespace.ID)
	}
	c.connections = snapshot.WatchConnections(c.namespace, c.clients.HasConnection, stream.EarlySender{})
	n.send(c.namespace.ID, "the command's namespace")(snapshot.Before(n.ctx, c.namespace))
	c.relaying.Go(func() {
		if err := relay(c, c.namespace.ID, filter, n.machine.report.out); err != nil {
			n.machine.report.Noticef("the capture in the command's network namespace ended early: %v", err)
		}
	})
	return nil
}

func (n *namespaces) running() []*innerCapture {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.captures
}

func (n *namespaces) dropped() (count int64) {
	for _, c := range n.running() {
		count += c.Dropped()
	}
	return count
}

func (n *namespaces) stop() {
	for _, c := range n.running() {
		_ = c.Stop() // If it fails, so does the relay, which says why.
		c.relaying.Wait()
		go c.Close()
	}
}

// finish saves the state of the namespaces that were captured.
func (n *namespaces) finish() {
	var saving sync.WaitGroup
	for _, c := range n.running() {
		saving.Go(func() {
			defer c.namespace.Close()
			n.save(netns.Find(c.namespace.ID), c.namespace, c.connections)
		})
	}
	saving.Wait()
}

// save sends a namespace's state, and says whose it is.
func (n *namespaces) save(entry *netns.Entry, namespace *netns.Handle, connections *snapshot.ConnectionWatcher) {
	describe := sync.OnceValue(func() host.NamespaceInfo { return container.Describe(n.ctx, entry) })
	send := func(files map[string][]byte, notices []string) {
		info := describe()
		n.send(entry.ID, fmt.Sprint(info.Kind, " ", info.Name))(files, notices)
	}
	var parts sync.WaitGroup
	parts.Go(func() {
		info := describe()
		info.HostLinks = snapshot.HostLinks(namespace)
		content, _ := json.MarshalIndent(info, "", "  ") // It holds only strings, numbers and addresses.
		send(map[string][]byte{host.NamespaceFile: append(content, '\n'), host.ResolverFile: snapshot.Resolver(entry)}, nil)
	})
	parts.Go(func() { send(connections.Stop(n.ctx)) })
	if drops := n.machine.drops; drops != nil {
		parts.Go(func() { send(drops.In(namespace)) })
	}
	send(snapshot.After(n.ctx, namespace))
	parts.Wait()
}

// send returns a function that sends files and notices of a namespace.
func (n *namespaces) send(id netns.ID, name string) func(map[string][]byte, []string) {
	return func(files map[string][]byte, notices []string) {
		for file, content := range files {
			_ = n.machine.report.out.SendFile(stream.InnerFile(id, file), content) // A broken link shows elsewhere.
		}
		for _, notice := range notices {
			n.machine.report.Noticef("in %s: %s", name, notice)
		}
	}
}
