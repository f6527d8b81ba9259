//go:build linux

// Package netns finds the network namespaces of a host, and runs code inside them.
package netns

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// NamedDir has the namespaces of `ip netns`.
const NamedDir = "/var/run/netns"

// ID is the inode of a network namespace. No two that exist at one time have the same.
type ID = uint32

// Entry is a namespace as List found it. It may be gone by now.
type Entry struct {
	ID   ID
	Name string // of `ip netns`, or ""
	PIDs []int  // of its processes, from the lowest
}

// Of returns the namespace of a process or thread, or 0 if that is gone.
func Of(pid int) ID { return readID(ProcessPath(pid)) }

// Own returns the namespace of this program: the host's own.
var Own = sync.OnceValue(func() ID { return readID("/proc/self/ns/net") })

// ProcessPath returns the file that stands for a process's namespace.
func ProcessPath(pid int) string { return "/proc/" + strconv.Itoa(pid) + "/ns/net" }

func readID(link string) ID {
	target, _ := os.Readlink(link)
	id, _ := strconv.ParseUint(strings.Trim(target, "net:[]"), 10, 32)
	return ID(id)
}

// Processes returns the id of every process, from the lowest.
func Processes() (pids []int) {
	entries, _ := os.ReadDir("/proc") // Without /proc, none can be found.
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// List returns every namespace that has a process or a name, the host's own included.
func List() []*Entry {
	byID := map[ID]*Entry{}
	entry := func(id ID) *Entry {
		if byID[id] == nil {
			byID[id] = &Entry{ID: id}
		}
		return byID[id]
	}
	for _, pid := range Processes() {
		if id := Of(pid); id != 0 {
			entry(id).PIDs = append(entry(id).PIDs, pid)
		}
	}
	named, _ := os.ReadDir(NamedDir) // Most hosts have none.
	for _, file := range named {
		var info unix.Stat_t
		if unix.Stat(filepath.Join(NamedDir, file.Name()), &info) == nil {
			entry(ID(info.Ino)).Name = file.Name()
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b *Entry) int { return cmp.Compare(a.ID, b.ID) })
}

// Path returns the file by which the namespace is best entered. A name lasts longer than a process.
func (e *Entry) Path() string {
	if e.Name != "" || len(e.PIDs) == 0 {
		return filepath.Join(NamedDir, e.Name)
	}
	return ProcessPath(e.PIDs[0])
}

// ErrGone means that a namespace no longer exists.
var ErrGone = errors.New("it is gone")

// Open returns the namespace, if it is still there.
func (e *Entry) Open() (*Handle, error) {
	paths := []string{e.Path()}
	for _, pid := range e.PIDs {
		paths = append(paths, ProcessPath(pid))
	}
	for _, path := range paths {
		switch h, err := Open(path); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, err
		case h.ID == e.ID:
			return h, nil
		default: // Another process has the pid by now.
			h.Close()
		}
	}
	return nil, ErrGone
}

// Handle is an open namespace, which exists at least until Close. A nil Handle stands for the host's own.
type Handle struct {
	ID ID
	fd int
}

// Open opens the namespace that a file stands for.
func Open(path string) (*Handle, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	var info unix.Stat_t
	_ = unix.Fstat(fd, &info) // It cannot fail on an open file.
	return &Handle{ID: ID(info.Ino), fd: fd}, nil
}

// FD returns the descriptor, for a request to the kernel.
func (h *Handle) FD() int { return h.fd }

// Close lets go of the namespace.
func (h *Handle) Close() { _ = unix.Close(h.fd) }

// Enter moves the calling thread into the namespace. Call it inside OnOwnThread only.
func (h *Handle) Enter() error {
	if err := unix.Setns(h.fd, unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the network namespace: %w", err)
	}
	return nil
}

// Do runs f inside the namespace. So do the programs that f starts, but its goroutines do not.
func (h *Handle) Do(f func()) (err error) {
	if h == nil {
		f()
		return nil
	}
	OnOwnThread(func() {
		if err = h.Enter(); err == nil {
			f()
		}
	})
	return err
}

// OnOwnThread runs f on a thread that ends with it, because namespaces and ptrace belong to a thread.
func OnOwnThread(f func()) {
	var done sync.WaitGroup
	done.Go(func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			f()
			return
		}
		// The main thread never ends, and /proc/net shows its namespace to the whole process.
		OnOwnThread(f)
		runtime.UnlockOSThread()
	})
	done.Wait()
}

// AddrsOf returns the addresses of each namespace that can be entered. That takes about 0.1 ms for each.
func AddrsOf(entries []*Entry) map[ID][]netip.Addr {
	addrs := map[ID][]netip.Addr{}
	OnOwnThread(func() {
		for _, entry := range entries {
			if h, err := entry.Open(); err == nil {
				if h.Enter() == nil {
					addrs[entry.ID] = Addrs()
				}
				h.Close()
			}
		}
	})
	return addrs
}

// ProcNet returns the path of a file of /proc/net, as the calling thread's namespace has it.
func ProcNet(name string) string {
	if _, err := os.Stat("/proc/thread-self"); err == nil {
		return "/proc/thread-self/net/" + name
	}
	return "/proc/self/task/" + strconv.Itoa(unix.Gettid()) + "/net/" + name // before Linux 3.17
}
