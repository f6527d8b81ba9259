package trace

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/remote"
	"synpath/capture/stream"
)

// fleet is the hosts of one capture, and its folder.
type fleet struct {
	*Options
	run     capture.Run
	plan    stream.Plan
	targets []remote.Target
	probes  []*probe // of the hosts that belong in the folder, failed ones too
	runner  *probe   // of the host that runs the command, which need not be among probes
	room    atomic.Int64
	madeDir bool

	// running ends when the capture should: its cause says why.
	running context.Context
	halt    context.CancelCauseFunc
	diskErr atomic.Pointer[diskError]
	closing sync.WaitGroup
}

func newFleet(options *Options) (f *fleet, err error) {
	f = &fleet{Options: options, targets: slices.Clone(options.Hosts.Targets)}
	f.plan = stream.Plan{DropReasons: f.DropReasons, UDPPorts: f.UDPPorts, VXLANPorts: f.VXLANPorts}
	f.run = capture.Run{Format: capture.FormatVersion, Ranges: f.Ranges, UDPPorts: f.UDPPorts, VXLANPorts: f.VXLANPorts}
	if err := f.check(&f.plan); err != nil {
		return nil, err
	}
	f.room.Store(f.MaxSize)
	f.running, f.halt = context.WithCancelCause(f.Stop)
	if f.madeDir, err = claimFolder(f.Dir); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *fleet) stopFor(err error) {
	if local, ok := errors.AsType[diskError](err); ok {
		f.diskErr.CompareAndSwap(nil, &local)
	}
	f.halt(err)
}

// connect logs in to every target, and has its agent get ready. runner indexes the targets, or is -1.
func (f *fleet) connect(runner int) error {
	for i, target := range f.targets {
		p := &probe{name: target.Name, halt: f.stopFor, store: newStore(filepath.Join(f.Dir, target.Name), &f.room, f.Filter)}
		if f.probes = append(f.probes, p); i == runner {
			f.runner = p
		}
	}
	f.Hosts.Dialer.DialAll(f.running, f.targets, func(i int, conn *remote.Conn, err error) {
		p, plan := f.probes[i], f.plan
		if err != nil {
			p.fail(err)
			return
		}
		plan.Optional = f.targets[i].Optional
		p.attach(conn)
		p.prepare(f.running, plan)
	})
	return context.Cause(f.running)
}

// sortOut leaves each machine among the probes once, and only if it may be captured.
func (f *fleet) sortOut() error {
	byIdentity := map[string]*probe{}
	for _, p := range slices.Clone(f.probes) {
		first := byIdentity[p.ready.Identity]
		switch {
		case p.failure() != nil:
		case p.ready.Uncaptured != "" && p == f.runner && first != nil:
			f.forget(p)
			p.name = first.name
		case p.ready.Uncaptured != "" && p == f.runner:
			f.forget(p)
			f.noticef(p.name, "this machine ran the command but was not captured, for lack of the right (%s): "+
				"run synpath with sudo, or add localhost to --hosts", clip(p.ready.Uncaptured))
		case p.ready.Identity == "":
		case first == nil:
			byIdentity[p.ready.Identity] = p
		default:
			if err := f.merge(first, p); err != nil {
				return err
			}
		}
	}
	return nil
}

// merge drops one of two probes of the same machine. The first name stays, and so does the runner.
func (f *fleet) merge(first, second *probe) error {
	f.Console.Printf("%s is the same machine as %s, and is captured once", second.name, first.name)
	spare := second
	if second == f.runner {
		spare = first
	}
	spare.fail(errors.New("it is a duplicate"))
	<-spare.gone
	if f.forget(spare); spare == second {
		return nil
	}
	second.name = first.name
	return second.store.moveTo(first.store.dir)
}

func (f *fleet) forget(p *probe) {
	f.probes = slices.DeleteFunc(f.probes, func(other *probe) bool { return other == p })
	p.store.discard()
}

func (f *fleet) alive() []*probe {
	return slices.DeleteFunc(slices.Clone(f.probes), func(p *probe) bool { return p.failure() != nil })
}

func (f *fleet) each(do func(*probe)) {
	var all sync.WaitGroup
	for _, p := range f.alive() {
		all.Go(func() { do(p) })
	}
	all.Wait()
}

// start returns once every host that is alive is capturing into a file of that name.
func (f *fleet) start(file string) error {
	start := stream.Start{Ranges: slices.Concat(f.Ranges.Pod, f.Ranges.Service, f.Ranges.LB)}
	if f.plan.Follow {
		start.Ranges = nil // the command's sockets select, and it may call any address
	}
	for _, p := range f.alive() {
		if login := p.conn.Login; login.Client.IsValid() {
			start.Logins = append(start.Logins, login)
		}
		for _, addr := range p.ready.Addrs {
			if start.Ranges != nil && addr.IsValid() && len(start.Ranges) < maxRanges {
				start.Ranges = append(start.Ranges, netip.PrefixFrom(addr, addr.BitLen()))
			}
		}
	}
	if err := f.save(); err != nil {
		return err
	}
	f.each(func(p *probe) {
		if err := p.store.beginPart(file, 1); err != nil {
			f.stopFor(err)
		}
		p.start(f.running, &start)
	})
	if err := f.diskErr.Load(); err != nil {
		return err
	}
	if f.Stop.Err() != nil {
		return context.Cause(f.Stop)
	}
	for _, p := range f.probes {
		if p.failure() != nil {
			p.store.discard()
		}
	}
	return errors.Join(f.checkAlive(), f.save())
}

// maxRanges keeps the request to start within one frame.
const maxRanges = 50_000

// checkAlive fails if there were hosts, and none is left.
func (f *fleet) checkAlive() error {
	var failures []error
	for _, p := range f.probes {
		if err := p.failure(); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", p.name, err))
		}
	}
	if len(failures) > 0 && len(failures) == len(f.probes) {
		return errors.Join(append(failures, errors.New("no host could be reached and read"))...)
	}
	return nil
}

// finish collects each host's last packets and state, until ctx ends.
func (f *fleet) finish(ctx context.Context) {
	f.each(func(p *probe) { p.stop(ctx) })
	f.hangUp()
	for _, p := range f.probes {
		if p.gone != nil {
			<-p.gone
		}
		if err := p.store.close(); err != nil {
			f.stopFor(err)
		}
	}
}

// hangUp begins to close every connection. The hosts take a moment to end, so wait for f.closing last of all.
func (f *fleet) hangUp() {
	for _, p := range append(slices.Clone(f.probes), f.runner) {
		if p != nil && p.conn != nil {
			f.closing.Go(p.conn.Close)
		}
	}
}

// abandon ends a capture that never began, and takes its folder away.
func (f *fleet) abandon(err error) error {
	f.hangUp()
	f.closing.Wait()
	for _, p := range f.probes {
		p.store.discard()
	}
	for _, name := range []string{capture.RunFile, cluster.File} {
		_ = os.Remove(filepath.Join(f.Dir, name)) // it may not be there yet
	}
	if f.madeDir {
		_ = os.Remove(f.Dir)
	}
	return err
}
