package trace

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"synpath/capture/stream"
	"synpath/trace/fleet"
)

// captureFile is the name of a host's packets.
const captureFile = "any.pcapng"

// CaptureOptions say how long to capture.
type CaptureOptions struct {
	fleet.Options
	// Duration is 0 for no limit.
	Duration time.Duration
	// UntilFailure keeps only about the last Window, and stops soon after a flow has failed.
	UntilFailure bool
	Window       time.Duration
	// HandshakeOnly leaves out the later segments of connections.
	HandshakeOnly bool
}

// Capture saves the hosts' packet headers and state in a folder.
func Capture(ctx context.Context, options *CaptureOptions) error {
	f, err := fleet.New(&options.Options)
	if err != nil {
		return err
	}
	f.Run.HandshakeOnly, f.Plan.HandshakeOnly = options.HandshakeOnly, options.HandshakeOnly
	file, watch := captureFile, func() {}
	if options.UntilFailure {
		w := &window{Fleet: f, length: options.Window}
		file, watch = w.fileName(), w.watch
	}
	if err = f.Open(); err == nil {
		err = f.Start(file)
	}
	if err != nil {
		return f.Abandon(err)
	}
	f.Console.Printf("capturing on %s %s", f.Describe(), options.until())
	if options.Duration > 0 {
		defer time.AfterFunc(options.Duration, func() { f.Halt(nil) }).Stop()
	}
	waitForEnd(f, watch)
	f.Finish(ctx)
	defer f.Close()
	f.Inspect(ctx, func(*fleet.Host) *stream.Inspect { return &stream.Inspect{Seen: true} })
	err = f.SaveLast()
	for _, notice := range f.Summary().Notices {
		f.Console.Printf("note: %s", strings.TrimPrefix(notice.Host+": "+notice.Text, ": "))
	}
	f.Console.Printf("%s", f.Counts())
	return err
}

func (o *CaptureOptions) until() string {
	switch {
	case o.UntilFailure && o.Duration > 0:
		return fmt.Sprintf("until a flow fails, for %v at most; Ctrl-C stops sooner", o.Duration)
	case o.UntilFailure:
		return "until a flow fails; Ctrl-C stops sooner"
	case o.Duration > 0:
		return fmt.Sprintf("for %v; Ctrl-C stops sooner", o.Duration)
	}
	return "until Ctrl-C"
}

// waitForEnd shows progress until the capture should stop. It keeps the run's file fresh, so that after a crash the
// folder still says how long each host was captured.
func waitForEnd(f *fleet.Fleet, watch func()) {
	const refresh, logEvery = 250 * time.Millisecond, 5 * time.Second
	ticker := time.NewTicker(refresh)
	defer ticker.Stop()
	defer f.Console.ShowStatus("")
	reported := map[*fleet.Host]bool{}
	for tick := time.Duration(0); f.Running.Err() == nil; tick += refresh {
		for _, h := range f.Hosts {
			if err := h.Failure(); err != nil && !reported[h] {
				reported[h] = true
				f.Console.Printf("going on without %s: %v", h.Name, err)
			}
		}
		if len(reported) == len(f.Hosts) {
			f.Halt(errors.New("no host is left"))
		}
		if f.Console.ShowStatus(f.Counts()); f.Console.Width == 0 && tick > 0 && tick%logEvery == 0 {
			f.Console.Printf("%s", f.Counts())
		}
		if tick%stream.Heartbeat == 0 {
			if err := f.Save(); err != nil {
				f.StopFor(err)
			}
		}
		watch()
		select {
		case <-ticker.C:
		case <-f.Running.Done():
		}
	}
}
