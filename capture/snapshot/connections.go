//go:build linux

package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"synpath/capture/host"
	"synpath/capture/internal/eventlog"
	"synpath/capture/netns"
	"synpath/capture/stream"
)

// eventBufferBytes holds a few thousand events, which is more than arrive between two polls on a busy node.
const eventBufferBytes = 4 << 20

// ConnectionWatcher collects the conntrack and IPVS entries of the captured flows.
type ConnectionWatcher struct {
	namespace   *netns.Handle
	access      conntrackAccess
	stopPolling func()

	events   *nl.NetlinkSocket // nil unless events are being read
	watchErr error
	entries  eventlog.Log[host.Connection]
}

// WatchConnections starts to record the conntrack entries that rewrite an address. Some are gone before the capture
// ends: that of a refused connection goes at once. Keep reports whether an entry belongs to a captured flow. It may be
// called from another goroutine, and must not keep its argument.
func WatchConnections(namespace *netns.Handle, keep func(*host.Connection) bool, early stream.EarlySender) *ConnectionWatcher {
	c := &ConnectionWatcher{namespace: namespace, access: findConntrack(), entries: eventlog.Log[host.Connection]{
		Keep: keep, Identity: host.Connection.Identity, Merge: func(kept, later *host.Connection) { *kept = *later },
		AppendLine: appendConnection, File: host.ConntrackFile, EarlySender: early,
	}}
	switch c.access {
	case byNetlink:
		_ = namespace.Do(func() { c.watchErr = c.subscribe() }) // If it cannot be entered, Stop says so.
	case byProcFile:
		c.watchErr = errors.New("the module nf_conntrack_netlink is not loaded")
	case notTracking:
	}
	c.stopPolling = eventlog.Poll(func(context.Context) bool {
		c.drain()
		return c.events != nil
	})
	return c
}

func (c *ConnectionWatcher) subscribe() error {
	if setting, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_events"); string(setting) == "0\n" {
		return errors.New("net.netfilter.nf_conntrack_events is 0")
	}
	events, err := nl.Subscribe(unix.NETLINK_NETFILTER, unix.NFNLGRP_CONNTRACK_NEW, unix.NFNLGRP_CONNTRACK_DESTROY)
	if err != nil {
		return err
	}
	if err := passOnlyNAT(events.GetFd()); err != nil {
		events.Close()
		return err
	}
	// This takes a right that a user namespace lacks. If the smaller buffer overflows, a notice says so.
	_ = events.SetReceiveBufferSize(eventBufferBytes, true)
	c.events = events
	return nil
}

// passOnlyNAT makes the kernel discard the events of entries that rewrite nothing, since the packets show as much.
func passOnlyNAT(socket int) error {
	const (
		findAttribute = 0xfffff000 + 12 // SKF_AD_NLATTR: the offset of the attribute of type X, searching from A
		load          = unix.BPF_LD | unix.BPF_W
	)
	filter := []unix.SockFilter{
		{Code: load | unix.BPF_IMM, K: unix.SizeofNlMsghdr + nl.SizeofNfgenmsg},
		{Code: unix.BPF_LDX | unix.BPF_IMM, K: nl.CTA_STATUS},
		{Code: load | unix.BPF_ABS, K: findAttribute},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: 0, Jt: 4},
		{Code: unix.BPF_MISC | unix.BPF_TAX},
		{Code: load | unix.BPF_IND, K: 4},
		{Code: unix.BPF_JMP | unix.BPF_JSET, K: statusNAT, Jf: 1},
		{Code: unix.BPF_RET, K: 0xffff},
		{Code: unix.BPF_RET, K: 0},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	err := unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program)
	return os.NewSyscallError("attach a filter", err)
}

func (c *ConnectionWatcher) unsubscribe() {
	if c.events != nil {
		c.events.Close()
		c.events = nil
	}
}

// hasEvent reports whether Receive would return at once.
func (c *ConnectionWatcher) hasEvent() bool {
	if c.events == nil {
		return false
	}
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(c.events.GetFd()), Events: unix.POLLIN}}, 0)
	return ready > 0
}

// drain reads the events that wait in the socket.
func (c *ConnectionWatcher) drain() {
	for read := 0; read < eventlog.MaxPending && c.hasEvent(); read++ {
		messages, _, err := c.events.Receive()
		switch {
		case errors.Is(err, unix.ENOBUFS):
			c.watchErr = errors.New("they came too fast")
		case err != nil:
			c.watchErr = err
			c.unsubscribe()
		}
		for _, message := range messages {
			c.entries.Add(decodeConnection(message.Data))
		}
		if c.entries.Overflowed { // No more would be saved, so a flood costs nothing from here on.
			c.unsubscribe()
		}
	}
}

// Stop ends the watch, and returns the files of the entries to keep. It is called once.
func (c *ConnectionWatcher) Stop(ctx context.Context) (files map[string][]byte, notices []string) {
	c.stopPolling()
	return collect(ctx, c.namespace, func(ctx context.Context, into *collection) {
		c.saveConntrack(ctx, into)
		c.saveIPVS(ctx, into)
	})
}

func (c *ConnectionWatcher) saveConntrack(ctx context.Context, into *collection) {
	// The dump may miss entries that come or go while it runs, so the events are read again after it.
	c.drain()
	c.entries.Flush()
	var err error
	// A dump walks the table of all namespaces, however few of its entries are this one's.
	if count, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_count"); string(count) != "0\n" {
		err = c.access.each(ctx, c.entries.AddNow)
	}
	c.drain()
	c.unsubscribe()
	c.entries.Flush()

	text := c.entries.Lines()
	if err == nil || len(text) > 0 {
		into.save(host.ConntrackFile, text, nil)
	}
	switch {
	case err != nil:
		into.notice("the conntrack table was not read: %v", err)
	case c.entries.Overflowed:
		into.notice("only the first %d conntrack entries were saved", c.entries.EarlySender.Lines+eventlog.MaxKept)
	case c.watchErr != nil:
		into.notice("conntrack entries that ended during the capture may be missing: %v", c.watchErr)
	}
}

func (c *ConnectionWatcher) saveIPVS(ctx context.Context, into *collection) {
	var text []byte
	count, limit := 0, eventlog.MaxKept
	err := scanLines(ctx, netns.ProcNet("ip_vs_conn"), func(line string) bool {
		conn, ok := host.ParseIPVSConnection(line)
		if ok && c.entries.Keep(new(conn.AsConnection())) {
			text, count = append(append(text, line...), '\n'), count+1
		}
		if count == limit && c.entries.EarlySender.HasRoom() {
			c.entries.EarlySender.Send(host.IPVSConnsFile, text)
			text, limit = nil, limit+eventlog.MaxKept
		}
		return count < limit
	})
	if count == limit {
		into.notice("only the first %d IPVS connections were saved", limit)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		into.save(host.IPVSConnsFile, text, err)
	}
}
