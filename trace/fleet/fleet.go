// Package fleet holds the hosts of one live run. It logs in to them, talks to their agents, and saves what they send in a
// capture folder. Hosts can be added at any time.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/remote"
	"synpath/capture/stream"
)

// maxRanges keeps the request to start within one frame.
const maxRanges = 50_000

// Fleet is the hosts of one run, and its folder. The usual order of calls is Add, Connect, Start, Finish, Inspect,
// SaveLast, Close.
type Fleet struct {
	*Options
	Run  capture.Run
	Plan stream.Plan
	// Hosts are those that belong in the folder, including those that failed.
	Hosts []*Host
	// Client runs the traced command. It is not among Hosts if it may not be captured.
	Client *Host
	// WatchedPod, if it is valid, is the address of a pod to capture in.
	WatchedPod netip.Addr
	// Running ends when the capture should stop. Its cause says why.
	Running context.Context
	Halt    context.CancelCauseFunc

	added     []*Host // every host, including duplicates
	bytesLeft atomic.Int64
	madeDir   bool
	diskErr   atomic.Pointer[diskError]
	closing   sync.WaitGroup
	dropWatch dropWatch
	kept      *capture.Run // see KeepRound
}

// New checks the options, makes the folder and adds the hosts that the user named. It logs in nowhere.
func New(options *Options) (f *Fleet, err error) {
	f = &Fleet{Options: options}
	f.Plan = stream.Plan{DropReasons: f.DropReasons, UDPPorts: f.UDPPorts, VXLANPorts: f.VXLANPorts}
	f.Run = capture.Run{Format: capture.FormatVersion, Ranges: f.Ranges, UDPPorts: f.UDPPorts, VXLANPorts: f.VXLANPorts}
	f.Run.KeepArgs = f.KeepArgs
	if err := f.check(&f.Plan); err != nil {
		return nil, err
	}
	f.bytesLeft.Store(f.MaxSize)
	f.Running, f.Halt = context.WithCancelCause(f.Stop)
	if f.madeDir, err = createFolder(f.Dir); err != nil {
		return nil, err
	}
	for _, target := range f.Inventory.Targets {
		f.Add(target)
	}
	return f, nil
}

// Add adds a host. The next Connect logs in to it.
func (f *Fleet) Add(target remote.Target) *Host {
	h := &Host{Target: target, Name: target.Name, halt: f.StopFor, dropWatch: &f.dropWatch}
	h.store = newStore(filepath.Join(f.Dir, target.Name), &f.bytesLeft, f.Filter)
	f.Hosts, f.added = append(f.Hosts, h), append(f.added, h)
	return h
}

// WasAdded reports whether a target, or another of that name, has been added. It may have been removed since.
func (f *Fleet) WasAdded(target remote.Target) bool {
	return slices.ContainsFunc(f.added, func(h *Host) bool {
		return strings.EqualFold(h.Target.Name, target.Name) || h.Target.Address == target.Address
	})
}

// Remove takes a host out of the run, and deletes its folder.
func (f *Fleet) Remove(h *Host) {
	f.Hosts = slices.DeleteFunc(f.Hosts, func(other *Host) bool { return other == h })
	h.store.discard()
}

// Find returns the first host that fits, or nil.
func (f *Fleet) Find(fits func(*Host) bool) *Host {
	if at := slices.IndexFunc(f.Hosts, fits); at >= 0 {
		return f.Hosts[at]
	}
	return nil
}

// Alive returns the hosts that have not failed.
func (f *Fleet) Alive() []*Host {
	return slices.DeleteFunc(slices.Clone(f.Hosts), func(h *Host) bool { return h.Failure() != nil })
}

// BytesSaved returns the size of all hosts' packets on the disk.
func (f *Fleet) BytesSaved() int64 { return f.MaxSize - f.bytesLeft.Load() }

// StopFor ends the capture because of an error.
func (f *Fleet) StopFor(err error) {
	if local, ok := errors.AsType[diskError](err); ok {
		f.diskErr.CompareAndSwap(nil, &local)
	}
	f.Halt(err)
}

// Connect logs in to the hosts that were added since the last call, and has their agents get ready.
func (f *Fleet) Connect() error {
	hosts := slices.DeleteFunc(f.Alive(), func(h *Host) bool { return h.conn != nil })
	f.Inventory.Dialer.DialAll(f.Running, targetsOf(hosts), func(i int, conn *remote.Conn, err error) {
		if err != nil {
			hosts[i].fail(err)
			return
		}
		hosts[i].attach(conn)
		hosts[i].prepare(f.Running, f.Plan)
	})
	return context.Cause(f.Running)
}

func targetsOf(hosts []*Host) (targets []remote.Target) {
	for _, h := range hosts {
		targets = append(targets, h.Target)
	}
	return targets
}

// DropDuplicates keeps one host for each machine. It also takes out a client that may not be captured.
func (f *Fleet) DropDuplicates() error {
	byIdentity := map[string]*Host{}
	for _, h := range f.Alive() {
		first, onlyRuns := byIdentity[h.Ready.Identity], h.Ready.Uncaptured != "" && h == f.Client
		switch {
		case onlyRuns && first != nil:
			f.Remove(h)
			h.Name = first.Name
		case onlyRuns:
			f.Remove(h)
			f.Noticef(h.Name, "this machine ran the command but was not captured, for lack of the right (%s): "+
				"run synpath with sudo, or add localhost to --hosts", Clip(h.Ready.Uncaptured))
		case h.Ready.Identity == "":
		case first == nil:
			byIdentity[h.Ready.Identity] = h
		default:
			if err := f.merge(first, h); err != nil {
				return err
			}
		}
	}
	return nil
}

// merge drops one of two logins to the same machine. The first name stays, and so does the client's login.
func (f *Fleet) merge(first, second *Host) error {
	f.Console.Printf("%s is the same machine as %s, and is captured once", second.Name, first.Name)
	if second != f.Client {
		f.Remove(second)
		return nil
	}
	f.Remove(first)
	second.Name = first.Name
	return second.store.moveTo(first.store.dir)
}

// each calls do for all hosts that are alive, in parallel.
func (f *Fleet) each(do func(*Host)) {
	var all sync.WaitGroup
	for _, h := range f.Alive() {
		all.Go(func() { do(h) })
	}
	all.Wait()
}

// Start returns once every host that is alive is capturing into a file of that name.
func (f *Fleet) Start(file string) error {
	if err := f.Save(); err != nil {
		return err
	}
	start := f.startRequest()
	f.each(func(h *Host) {
		if !f.Plan.StateOnly {
			if err := h.store.beginFile(file, 1); err != nil {
				f.StopFor(err)
			}
		}
		h.start(f.Running, start)
	})
	if err := f.diskErr.Load(); err != nil {
		return err
	}
	if f.Stop.Err() != nil {
		return context.Cause(f.Stop)
	}
	for _, h := range f.Hosts {
		if h.Failure() != nil {
			h.store.discard()
		}
	}
	return errors.Join(f.CheckAlive(), f.Save())
}

func (f *Fleet) startRequest() *stream.Start {
	start := &stream.Start{Pod: f.WatchedPod}
	if !f.Plan.Follow { // a traced command may call any address
		start.Ranges = slices.Concat(f.Ranges.Pod, f.Ranges.Service, f.Ranges.LB)
	}
	for _, h := range f.added {
		if h.conn != nil && h.conn.Login.Client.IsValid() {
			start.Logins = append(start.Logins, h.conn.Login)
		}
		for _, addr := range h.Ready.Addrs {
			if start.Ranges != nil && addr.IsValid() && len(start.Ranges) < maxRanges {
				start.Ranges = append(start.Ranges, netip.PrefixFrom(addr, addr.BitLen()))
			}
		}
	}
	return start
}

// CheckAlive fails if there were hosts, and none is left.
func (f *Fleet) CheckAlive() error {
	if len(f.Hosts) == 0 || len(f.Alive()) > 0 {
		return nil
	}
	var failures []error
	for _, h := range f.Hosts {
		failures = append(failures, fmt.Errorf("%s: %w", h.Name, h.Failure()))
	}
	return errors.Join(append(failures, errors.New("no host could be reached and read"))...)
}

// Finish collects each host's last packets and state, until ctx ends.
func (f *Fleet) Finish(ctx context.Context) {
	f.each(func(h *Host) { h.stop(ctx) })
	for _, h := range f.Hosts {
		if h.gone != nil && h.Failure() != nil {
			<-h.gone
		}
		if err := h.store.close(); err != nil {
			f.StopFor(err)
		}
	}
}

// Inspect saves the state of pods and containers, after Finish. Request says which on each host, or returns nil for none.
func (f *Fleet) Inspect(ctx context.Context, request func(*Host) *stream.Inspect) map[*Host]stream.Inspected {
	var identities []string
	for _, h := range f.Alive() {
		identities = append(identities, h.Ready.Identity)
	}
	var mu sync.Mutex
	answers := map[*Host]stream.Inspected{}
	f.each(func(h *Host) {
		if wanted := request(h); wanted != nil {
			wanted.Hosts = identities
			answer := h.inspect(ctx, wanted)
			mu.Lock()
			defer mu.Unlock()
			answers[h] = answer
		}
	})
	return answers
}

// HangUp begins to close every login, and does not wait. No login ends before this, since others may share its connection
// to a jump host.
func (f *Fleet) HangUp() {
	for _, h := range f.added {
		if h.conn != nil {
			f.closing.Go(h.conn.Close)
		}
	}
}

// Close waits until every login has ended. That takes a moment, so call it after the report is written.
func (f *Fleet) Close() {
	f.HangUp()
	f.closing.Wait()
	if f.Inventory.Kubectl != nil {
		f.Inventory.Kubectl.Close()
	}
	f.Inventory.Dialer.Close()
}

// Abandon ends a run that has nothing worth keeping, deletes its folder, and returns err.
func (f *Fleet) Abandon(err error) error {
	f.Close()
	f.DropKeptRound()
	for _, h := range f.Hosts {
		h.store.discard()
	}
	for _, name := range []string{capture.RunFile, cluster.File} {
		_ = os.Remove(filepath.Join(f.Dir, name)) // it may not be there yet
	}
	if f.madeDir {
		_ = os.Remove(f.Dir)
	}
	return err
}
