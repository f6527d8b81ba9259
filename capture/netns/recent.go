//go:build linux

package netns

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// listLifetime lets the parts of one snapshot share a List, which reads a link for each process of the host.
const listLifetime = 100 * time.Millisecond

var recent struct {
	sync.Mutex
	entries []*Entry
	taken   time.Time
}

// Recent returns what List would, or what it did a moment ago. The caller must not change it.
func Recent() []*Entry {
	recent.Lock()
	defer recent.Unlock()
	if time.Since(recent.taken) > listLifetime {
		recent.entries, recent.taken = List(), time.Now()
	}
	return recent.entries
}

// Find returns the entry of a namespace. One that only an open Handle keeps alive has no name and no processes.
func Find(id ID) *Entry {
	for _, entry := range Recent() {
		if entry.ID == id {
			return entry
		}
	}
	return &Entry{ID: id}
}

// Current returns the entry of the calling thread's namespace.
func Current() *Entry { return Find(Of(unix.Gettid())) }
