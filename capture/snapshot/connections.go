package snapshot

import (
	"context"
	"errors"
	"hash/maphash"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"synpath/capture/host"
)

const (
	// maxKept entries are saved. With maxRecent it bounds the memory to about 8 MB.
	maxKept = 20_000
	// maxRecent events wait to be judged, so that the caller has time to see their packets.
	maxRecent = 8192
	// Reading events in batches spares a wake-up for each.
	drainEvery = 25 * time.Millisecond
)

// Connections collects the conntrack and IPVS entries of the captured flows.
type Connections struct {
	keep       func(*host.Connection) bool
	access     conntrackAccess
	stop, done chan struct{}

	mu       sync.Mutex
	events   socket
	watching bool
	watchErr error
	buffer   []byte
	recent   []host.Connection
	kept     []host.Connection
	position map[uint64]int // in kept, by a hash of the tuples
	seed     maphash.Seed
	overflow bool
}

// WatchConnections starts to note the conntrack entries that rewrite an address, since some are gone before a capture
// ends: a refused connection's at once. Keep tells those of captured flows from the rest. It is called by Stop, and from
// another goroutine when entries have piled up. It must not hold on to its argument, or wait for a caller of Find.
func WatchConnections(keep func(*host.Connection) bool) *Connections {
	c := &Connections{
		keep: keep, access: findConntrack(), stop: make(chan struct{}), done: make(chan struct{}),
		position: map[uint64]int{}, seed: maphash.MakeSeed(),
	}
	switch c.access {
	case byNetlink:
		c.watchErr = c.subscribe()
	case byProcFile:
		c.watchErr = errors.New("the module nf_conntrack_netlink is not loaded")
	case notTracking:
	}
	go c.watch()
	return c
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

func (c *Connections) watch() {
	defer close(c.done)
	ticker := time.NewTicker(drainEvery)
	defer ticker.Stop()
	for watching := true; watching; {
		select {
		case <-c.stop:
			return
		case <-ticker.C:
		}
		c.mu.Lock()
		c.drain()
		if len(c.recent) >= maxRecent {
			c.judge(len(c.recent) - maxRecent/2)
		}
		if c.overflow { // No more would be saved, so a flood costs nothing from here on.
			c.unsubscribe()
		}
		watching = c.watching
		c.mu.Unlock()
	}
}

// drain moves the events that wait in the socket to recent.
func (c *Connections) drain() {
	for c.watching && len(c.recent) < 2*maxRecent {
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
			c.recent = append(c.recent, decodeConnection(message[headerLen:]))
		}
	}
}

// judge keeps or forgets the oldest events.
func (c *Connections) judge(count int) {
	for i := range c.recent[:count] {
		c.consider(&c.recent[i])
	}
	c.recent = slices.Delete(c.recent, 0, count)
}

// consider lets later news of an entry replace the earlier.
func (c *Connections) consider(entry *host.Connection) {
	if !c.keep(entry) {
		return
	}
	key := maphash.Comparable(c.seed, host.Connection{Proto: entry.Proto, Zone: entry.Zone, Original: entry.Original, Reply: entry.Reply})
	switch at, known := c.position[key]; {
	case known:
		c.kept[at] = *entry
	case len(c.kept) < maxKept:
		c.position[key], c.kept = len(c.kept), append(c.kept, *entry)
	default:
		c.overflow = true
	}
}

// Find returns the entry that has this tuple in either direction: a live one, or one with a rewrite that is gone.
func (c *Connections) Find(proto uint8, tuple host.Tuple) (host.Connection, bool) {
	if entry, found := c.access.find(proto, tuple); found {
		return entry, true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.drain()
	for _, entries := range [][]host.Connection{c.recent, c.kept} {
		for i := len(entries) - 1; i >= 0; i-- {
			if has(&entries[i], proto, tuple) {
				return entries[i], true
			}
		}
	}
	return host.Connection{}, false
}

// Stop ends the watch, and returns the files of the entries to keep. It is called once.
func (c *Connections) Stop(ctx context.Context) (files map[string][]byte, notices []string) {
	close(c.stop)
	<-c.done
	return collect(ctx, func(ctx context.Context, into *collection) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.saveConntrack(ctx, into)
		c.saveIPVS(ctx, into)
	})
}

func (c *Connections) saveConntrack(ctx context.Context, into *collection) {
	// Events that come during the dump tell of entries that it may miss, and are the later news of the others.
	c.drain()
	c.judge(len(c.recent))
	err := c.access.each(ctx, c.consider)
	c.drain()
	c.unsubscribe()
	c.judge(len(c.recent))

	var text []byte
	for i := range c.kept {
		text = appendConnection(text, &c.kept[i])
	}
	if err == nil || len(text) > 0 {
		into.save(host.ConntrackFile, text, nil)
	}
	switch {
	case err != nil:
		into.notice("the conntrack table was not read: %v", err)
	case c.overflow:
		into.notice("only the first %d conntrack entries were saved", maxKept)
	case c.watchErr != nil:
		into.notice("conntrack entries that ended during the capture may be missing: %v", c.watchErr)
	}
}

func (c *Connections) saveIPVS(ctx context.Context, into *collection) {
	var text []byte
	count := 0
	err := scanLines(ctx, "/proc/net/ip_vs_conn", func(line string) bool {
		conn, ok := host.ParseIPVSConnection(line)
		if ok && c.keep(new(conn.AsConnection())) {
			text, count = append(append(text, line...), '\n'), count+1
		}
		return count < maxKept
	})
	if count == maxKept {
		into.notice("only the first %d IPVS connections were saved", maxKept)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		into.save(host.IPVSConnsFile, text, err)
	}
}
