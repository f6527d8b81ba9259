package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"

	"synpath/capture/host"
	"synpath/capture/internal/sieve"
	"synpath/capture/stream"
)

// Connections collects the conntrack and IPVS entries of the captured flows.
type Connections struct {
	access      conntrackAccess
	stopPolling func()

	events   socket
	watching bool
	watchErr error
	buffer   []byte
	entries  sieve.Sieve[host.Connection]
}

// WatchConnections starts to note the conntrack entries that rewrite an address, since some are gone before a capture
// ends: a refused connection's at once. Keep tells those of captured flows from the rest. It is called by Stop, and from
// another goroutine when entries have piled up. It must not hold on to its argument.
func WatchConnections(keep func(*host.Connection) bool, spill stream.Spill) *Connections {
	c := &Connections{access: findConntrack(), entries: sieve.Sieve[host.Connection]{
		Keep: keep, Identity: Identity, Merge: func(kept, later *host.Connection) { *kept = *later },
		AppendLine: appendConnection, File: host.ConntrackFile, Spill: spill,
	}}
	switch c.access {
	case byNetlink:
		c.watchErr = c.subscribe()
	case byProcFile:
		c.watchErr = errors.New("the module nf_conntrack_netlink is not loaded")
	case notTracking:
	}
	c.stopPolling = sieve.Poll(func(ctx context.Context) bool {
		if c.drain(); c.watching {
			c.events.await(ctx)
		}
		return c.watching
	})
	return c
}

// Identity returns an entry without what changes during its life.
func Identity(entry host.Connection) host.Connection {
	entry.State, entry.Unreplied, entry.Mark = "", false, 0
	return entry
}

func (c *Connections) subscribe() (err error) {
	if setting, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_events"); string(setting) == "0\n" {
		return errors.New("net.netfilter.nf_conntrack_events is 0")
	}
	if c.events, err = openSocket(netlinkNetfilter); err != nil {
		return err
	}
	if err := c.events.subscribeToNAT(); err != nil {
		c.events.close()
		return err
	}
	c.watching, c.buffer = true, make([]byte, receiveBufferLen)
	return nil
}

func (c *Connections) unsubscribe() {
	if c.watching {
		c.watching = false
		c.events.close()
	}
}

// drain reads the events that wait in the socket.
func (c *Connections) drain() {
	for read := 0; c.watching && read < sieve.Patience; read++ {
		datagram, err := c.events.receive(c.buffer)
		switch {
		case errors.Is(err, syscall.EAGAIN):
			return
		case errors.Is(err, syscall.ENOBUFS):
			c.watchErr = errors.New("they came too fast")
		case err != nil:
			c.watchErr = err
			c.unsubscribe()
		}
		for message := range messages(datagram) {
			c.entries.Add(decodeConnection(message[headerLen:]))
		}
		if c.entries.Overflowed { // No more would be saved, so a flood costs nothing from here on.
			c.unsubscribe()
		}
	}
}

// Stop ends the watch, and returns the files of the entries to keep. It is called once.
func (c *Connections) Stop(ctx context.Context) (files map[string][]byte, notices []string) {
	c.stopPolling()
	return collect(ctx, func(ctx context.Context, into *collection) {
		c.saveConntrack(ctx, into)
		c.saveIPVS(ctx, into)
	})
}

func (c *Connections) saveConntrack(ctx context.Context, into *collection) {
	// Events that come during the dump tell of entries that it may miss, and are the later news of the others.
	c.drain()
	c.entries.Flush()
	err := c.access.each(ctx, c.entries.Judge)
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
		into.notice("only the first %d conntrack entries were saved", c.entries.Spill.Lines+sieve.Limit)
	case c.watchErr != nil:
		into.notice("conntrack entries that ended during the capture may be missing: %v", c.watchErr)
	}
}

func (c *Connections) saveIPVS(ctx context.Context, into *collection) {
	var text []byte
	count, limit := 0, sieve.Limit
	err := scanLines(ctx, "/proc/net/ip_vs_conn", func(line string) bool {
		conn, ok := host.ParseIPVSConnection(line)
		if ok && c.entries.Keep(new(conn.AsConnection())) {
			text, count = append(append(text, line...), '\n'), count+1
		}
		if count == limit && c.entries.Spill.HasRoom() {
			c.entries.Spill.Send(host.IPVSConnsFile, text)
			text, limit = nil, limit+sieve.Limit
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
