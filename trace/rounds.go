package trace

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"synpath/capture/folder"
	"synpath/capture/launch"
	"synpath/capture/probe"
	"synpath/trace/discover"
)

const (
	// quickPatience covers a SYN and its first resend, which is enough to show where the packet goes next.
	quickPatience = 1200 * time.Millisecond
	// maxRounds bounds the probes of one trace. Each round can add several hosts.
	maxRounds = 12
	// maxRetries is how often a probe that works is repeated, to see an earlier failure again.
	maxRetries = 2
)

// runRounds captures until the folder holds the round to report. The user's own command runs in one round only.
func (t *tracer) runRounds(ctx context.Context) error {
	defer t.DropKeptRound()
	o := t.options
	asked := &round{args: o.Args, count: o.Count, patience: o.Patience, input: o.Input}
	switch {
	case asked.isProbe() && asked.count == 1:
		asked.input = nil
		return t.probe(ctx, &search{target: o.Args[0], isReported: true})
	case !o.Discover:
		return t.capture(ctx, asked)
	case targetAmong(o.Args) == "":
		return t.runThenProbe(ctx, asked)
	}
	if err := t.probe(ctx, &search{target: targetAmong(o.Args)}); err != nil || t.Running.Err() != nil {
		return err
	}
	if !t.Run.Command.Probe { // a program has the target's name, and has run once
		if asked.count--; asked.count == 0 {
			return nil
		}
	}
	return t.capture(ctx, asked)
}

// checkDiscover refuses a command whose connections start in another place than a probe's would.
func checkDiscover(o *CommandOptions) error {
	if e := launch.ParseExec(o.Args); o.Discover && e != nil {
		return fmt.Errorf("--discover cannot probe from inside %s: name the place with --pod or --container", e.Tool)
	}
	return nil
}

// targetAmong returns a probe for the server that a command names by its URL, or "".
func targetAmong(args []string) string {
	if _, err := probe.Parse(args[0]); err == nil && len(args) == 1 {
		return args[0]
	}
	for _, arg := range args[1:] {
		parsed, err := url.Parse(arg)
		if err != nil || parsed.Hostname() == "" {
			continue
		}
		port := parsed.Port()
		if port == "" {
			port = map[string]string{"http": "80", "https": "443"}[parsed.Scheme]
		}
		target := net.JoinHostPort(parsed.Hostname(), port)
		if _, err := probe.Parse(target); err == nil {
			return target
		}
	}
	return ""
}

// runThenProbe is for a command that does not show its target. It runs first, and the probe then repeats its connection.
func (t *tracer) runThenProbe(ctx context.Context, asked *round) error {
	if err := t.capture(ctx, asked); err != nil {
		return err
	}
	result, err := t.examine(ctx)
	if err != nil || t.Running.Err() != nil || result.Worked {
		return err
	}
	target := t.socketToRepeat()
	if added, err := t.addHosts(result.Leads); err != nil || target == "" || !added {
		return errors.Join(err, t.nameUnknownHosts(result))
	}
	if err := t.KeepRound(); err != nil {
		return err
	}
	t.Noticef("", "the command ran once, before all hosts were known; this report is of a probe to the same address")
	return t.probe(ctx, &search{target: target, isReported: true})
}

// socketToRepeat returns the target of the command's last socket that got no answer, or else of its last socket.
func (t *tracer) socketToRepeat() string {
	if remote, ok := t.Run.Command.ProbeTarget(); ok {
		return remote.String()
	}
	for _, socket := range t.Run.Command.Sockets {
		if !socket.Answered && !socket.Unseen {
			return probe.ForSocket(socket.Proto, socket.Remote)
		}
	}
	return ""
}

// search is the state of a series of probes.
type search struct {
	target string
	// isReported is false where the probes only find the hosts for a later round.
	isReported bool

	// patient means that a short wait did not settle it, so each further probe waits in full.
	patient bool
	retries int
	// A Service sends each connection to another backend. failedBackend is the one whose hosts were added, and pinned means
	// that it is probed directly, so that the search does not spread over every node.
	failedBackend     netip.AddrPort
	pinned, wasPinned bool
	sawBackend        bool
}

func (s *search) nextRound(o *CommandOptions) *round {
	r := &round{args: []string{s.target}, count: 1, patience: o.Patience, stopOnDrop: !s.patient}
	if o.Discover && !s.patient && (o.Patience == 0 || o.Patience > quickPatience) {
		r.patience = quickPatience
	}
	if s.pinned {
		r.args[0] = s.failedBackend.String()
		if target, _ := probe.Parse(s.target); target.Kind == probe.HTTP {
			r.args[0] = "http://" + r.args[0] + target.URL.RequestURI()
		}
	}
	return r
}

// probe repeats the probe until no host is missing and more waiting would add nothing. It never reports that all is well
// after an earlier probe failed.
func (t *tracer) probe(ctx context.Context, s *search) error {
	for {
		r := s.nextRound(t.options)
		if err := t.capture(ctx, r); err != nil {
			return err
		}
		wasCutShort := t.stoppedOnDrop || t.Run.Command.StoppedEarly && r.patience != t.options.Patience
		if !t.Run.Command.Probe || !t.options.Discover && !wasCutShort && !t.HasKeptRound() {
			return nil
		}
		result, err := t.examine(ctx)
		if err != nil {
			return err
		}
		again := false
		if t.Running.Err() == nil && t.rounds < maxRounds {
			if again, err = t.planNextRound(s, result, wasCutShort); err != nil {
				return err
			}
		}
		if !again {
			return t.endSearch(s, result)
		}
		// The drop that stopped the probe may have been another client's.
		if result.Failed || !result.Worked && !t.stoppedOnDrop {
			if err := t.KeepRound(); err != nil {
				return err
			}
		}
	}
}

// planNextRound adds hosts or changes the search, and reports whether another probe is needed.
func (t *tracer) planNextRound(s *search, result *discover.Result, wasCutShort bool) (again bool, err error) {
	isOtherBackend := s.sawBackend && !s.pinned && result.Backend.IsValid() && result.Backend != s.failedBackend
	switch {
	case s.pinned && result.Worked: // the fault lies only on the way through the Service
		s.pinned = false
		return true, nil
	case isOtherBackend && s.failedBackend.IsValid() && !s.wasPinned && (result.Worked || len(result.Leads) > 0):
		s.pinned, s.wasPinned = true, true
		t.Console.Printf("%s has several backends: following %s, which failed", t.programName(), s.failedBackend)
		return true, nil
	case isOtherBackend && result.Worked && !t.HasKeptRound():
		return false, nil
	}
	if s.sawBackend = s.sawBackend || result.Backend.IsValid(); !result.Worked && !s.pinned {
		s.failedBackend = result.Backend
	}
	if added, err := t.addHosts(result.Leads); added || err != nil {
		return added, err
	}
	switch {
	case !s.isReported:
		return false, nil
	case result.Worked:
		s.retries++
		return t.HasKeptRound() && s.retries <= maxRetries, nil
	}
	s.patient = wasCutShort && !result.Explained
	return s.patient, nil
}

func (t *tracer) endSearch(s *search, last *discover.Result) error {
	switch {
	case !s.isReported:
		return nil
	case last.Worked && t.HasKeptRound():
		var names []string
		for _, h := range t.Hosts {
			names = append(names, h.Name)
		}
		return t.RestoreRound("a later probe worked, so this report is of the last run that failed; " +
			"to catch the fault on all hosts, repeat the trace with --count and --hosts " + strings.Join(names, ","))
	case s.pinned:
		t.Noticef("", "the target has several backends, so the one that failed was probed directly")
	}
	return t.nameUnknownHosts(last)
}

func (t *tracer) examine(ctx context.Context) (*discover.Result, error) {
	evidence, err := folder.Load(context.WithoutCancel(ctx), []string{AsInput(t.Dir)}, folder.Options{})
	if err != nil {
		return nil, err
	}
	return discover.Examine(evidence, t.Ranges), nil
}
