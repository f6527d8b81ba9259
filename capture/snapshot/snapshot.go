//go:build linux

// Package snapshot collects the state of the host that it runs on, as the files that package host reads. Each function takes
// the network namespace to read, or nil for the host's own.
//
// It changes nothing. The kernel loads a module when a tool such as nft, ss or conntrack asks about it, so this package
// asks only about modules that are already there.
package snapshot

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"synpath/capture/host"
	"synpath/capture/netns"
)

// timeout leaves room for nft to list some hundred thousand rules.
const timeout = 30 * time.Second

// Before returns the files for the start of a capture, by name: the rule sets and the kernel's counters.
func Before(ctx context.Context, namespace *netns.Handle) (files map[string][]byte, notices []string) {
	now, notices := collect(ctx, namespace, saveFirewall, saveCounters, saveWireGuard, saveAttachments)
	files = map[string][]byte{}
	for name, content := range now {
		files[host.BeforeFile(name)] = content
	}
	return files, notices
}

// After returns the files for the end of a capture, by name: everything but the connections, which ConnectionWatcher has.
// It may repeat a notice of Before's, in the same words.
func After(ctx context.Context, namespace *netns.Handle) (files map[string][]byte, notices []string) {
	return collect(ctx, namespace, saveFirewall, saveCounters, saveNetwork, saveSysctls, saveListeners, saveIPVS,
		saveWireGuard, saveAttachments, saveIPsec)
}

// collection gathers the results of concurrent parts.
type collection struct {
	namespace *netns.Handle
	// links are read once for all the parts.
	links func() ([]link, error)

	mu      sync.Mutex
	files   map[string][]byte
	notices []string
}

func collect(
	ctx context.Context, namespace *netns.Handle, parts ...func(context.Context, *collection),
) (map[string][]byte, []string) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c := &collection{namespace: namespace, links: sync.OnceValues(dumpLinks), files: map[string][]byte{}}
	var running sync.WaitGroup
	for _, part := range parts {
		c.goInside(&running, func() { part(ctx, c) })
	}
	running.Wait()
	slices.Sort(c.notices)
	return c.files, slices.Compact(c.notices)
}

// goInside runs f in a new goroutine, in the namespace that is being read. A plain goroutine would read the host's own.
func (c *collection) goInside(running *sync.WaitGroup, f func()) {
	running.Go(func() {
		if err := c.namespace.Do(f); err != nil {
			c.notice("its state was not saved: %v", err)
		}
	})
}

// save keeps a file, or else the reason why it is missing.
func (c *collection) save(name string, content []byte, err error) {
	if err != nil {
		c.notice("%s was not saved: %v", name, err)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files[name] = content
}

func (c *collection) notice(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notices = append(c.notices, fmt.Sprintf(format, args...))
}
