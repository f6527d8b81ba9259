package agent

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"synpath/capture/drops"
	"synpath/capture/host"
	"synpath/capture/launch"
	"synpath/capture/live"
	"synpath/capture/netns"
	"synpath/capture/packet"
	"synpath/capture/snapshot"
	"synpath/capture/stream"
)

// localMachine is the host that the agent runs on.
type localMachine struct {
	report      *Reporter
	socket      atomic.Pointer[live.Socket] // nil if only state is taken
	clients     Clients
	connections *snapshot.ConnectionWatcher
	drops       *drops.Recorder
	inner       *namespaces

	dropsReported atomic.Int64
}

func newLocalMachine() *localMachine { return &localMachine{} }

// MayCapture reports whether this process could capture as it is, without sudo.
func MayCapture() bool {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	return err == nil && unix.Close(fd) == nil
}

func (m *localMachine) Open(ctx context.Context, plan *stream.Plan, report *Reporter) (stream.Ready, error) {
	m.report, m.inner = report, newNamespaces(ctx, m, plan)
	ready := stream.Ready{Addrs: netns.Addrs(), Identity: identityOf(netns.Own())}
	if plan.StateOnly {
		return ready, nil
	}
	// Each of these mostly waits: for the kernel, or for a tool.
	var parts errgroup.Group
	parts.Go(func() error {
		socket, err := live.Open(plan)
		m.socket.Store(socket)
		return err
	})
	if MayCapture() {
		parts.Go(func() error { report.State(snapshot.Before(ctx, nil)); return nil })
		m.connections = snapshot.WatchConnections(nil, m.clients.HasConnection, m.earlySenderFor(plan))
		m.watchDrops(plan)
	}
	return ready, parts.Wait()
}

// identityOf returns what tells a namespace from all others, on any host. It is "" if that is unknown.
func identityOf(namespace netns.ID) string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if len(boot) == 0 || namespace == 0 {
		return ""
	}
	return fmt.Sprint(strings.TrimSpace(string(boot)), "/", namespace)
}

// earlySenderFor lets a trace send its flows' records whenever many have gathered. The agent cannot tell which are the
// command's. If it kept only the first ones, a busy client could push those out.
func (m *localMachine) earlySenderFor(plan *stream.Plan) stream.EarlySender {
	if !plan.Follow {
		return stream.EarlySender{}
	}
	const batches = 30 // about 300,000 records, well within the state that synpath takes from a host
	return stream.NewEarlySender(m.report.out, batches)
}

func (m *localMachine) watchDrops(plan *stream.Plan) {
	if !plan.DropReasons {
		return
	}
	var err error
	if m.drops, err = drops.Start(m.clients.HasDrop, m.earlySenderFor(plan), plan.VXLANPorts); err != nil {
		m.report.Noticef("the kernel's reasons for dropping packets are not recorded: %v", err)
	} else if plan.ReportDrops {
		m.drops.Notify(m.reportDrop)
	}
}

// reportDrop tells synpath at once of a SYN or SYN-ACK that the firewall dropped.
func (m *localMachine) reportDrop(drop *host.Drop) {
	if drop.Reason != "NETFILTER_DROP" || drop.Flags&packet.SYN == 0 || m.dropsReported.Add(1) > stream.MaxReportedDrops {
		return
	}
	handshake := stream.Handshake{Client: drop.Src, Server: drop.Dst}
	if drop.Flags&packet.ACK != 0 {
		handshake = stream.Handshake{Client: drop.Dst, Server: drop.Src}
	}
	_ = m.report.out.SendJSON(stream.KindDropped, handshake) // a broken link shows elsewhere
}

func (m *localMachine) Start(_ context.Context, start *stream.Start) error {
	m.inner.begin(start)
	return m.socket.Load().Start()
}

func (m *localMachine) Read(visit func(*stream.Packet), idle func()) error {
	return m.socket.Load().Read(visit, func() { m.clients.Settle(); idle() })
}

func (m *localMachine) Kept(p *packet.Packet) {
	m.clients.AddPacket(p)
	m.inner.notePacket(p)
}

func (m *localMachine) LinkName(index uint32) string { return m.socket.Load().LinkName(index) }

func (m *localMachine) Status() stream.Status {
	status := stream.Status{Clock: time.Now().UnixNano()}
	if socket := m.socket.Load(); socket != nil {
		status.Dropped = socket.Dropped() + m.inner.dropped()
	}
	return status
}

func (m *localMachine) Run(ctx context.Context, command *stream.Command, input *os.File, output io.Writer) stream.Exit {
	exit := launch.Run(ctx, command, input, output, m)
	for _, socket := range exit.Sockets { // again, since a flood may have pushed them out
		m.clients.AddSocket(socket)
	}
	return exit
}

// Bound and Entered make the machine a launch.Observer.
func (m *localMachine) Bound(socket host.CommandSocket) {
	m.clients.AddSocket(socket)
	if m.inner.plan.ReportDrops && socket.Proto == "tcp" {
		_ = m.report.out.SendJSON(stream.KindConnecting, stream.Handshake{Client: socket.Local, Server: socket.Remote})
	}
}

func (m *localMachine) Entered(pid int) { m.inner.capture(netns.ProcessPath(pid)) }

func (m *localMachine) Stop(context.Context) error {
	m.inner.stop()
	if socket := m.socket.Load(); socket != nil {
		return socket.Stop()
	}
	return nil
}

func (m *localMachine) Finish(ctx context.Context) {
	var parts sync.WaitGroup
	if socket := m.socket.Load(); socket != nil {
		go socket.Close() // The kernel takes some 20 ms to free a ring.
	}
	parts.Go(func() {
		if m.drops != nil {
			m.report.State(m.drops.Stop())
		}
		m.inner.finish()
	})
	if m.inner.plan.StateOnly {
		m.connections = snapshot.WatchConnections(nil, isRedirectedUDP, stream.EarlySender{})
	}
	if m.connections != nil {
		parts.Go(func() { m.report.State(m.connections.Stop(ctx)) })
	}
	m.report.State(snapshot.After(ctx, nil))
	parts.Wait()
}

// isRedirectedUDP selects the entries that can outlive their destination, since a client that keeps sending keeps them alive.
func isRedirectedUDP(entry *host.Connection) bool {
	return entry.Proto == packet.ProtoUDP && entry.Reply.Src != entry.Original.Dst
}

func (m *localMachine) Inspect(_ context.Context, request *stream.Inspect) stream.Inspected {
	return m.inner.inspect(request)
}
