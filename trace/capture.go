package trace

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"synpath/capture/stream"
)

// captureFile is the name of a host's packets.
const captureFile = "any.pcapng"

// CaptureOptions say how long to capture.
type CaptureOptions struct {
	Options
	// Duration is 0 for no limit.
	Duration time.Duration
	// UntilFailure keeps only about the last Window, and stops soon after a flow has failed.
	UntilFailure bool
	Window       time.Duration
}

// Capture saves the hosts' handshakes and state in a folder.
func Capture(ctx context.Context, options *CaptureOptions) error {
	f, err := newFleet(&options.Options)
	if err != nil {
		return err
	}
	f.run.HandshakeOnly = true
	file, watch := captureFile, func() {}
	if options.UntilFailure {
		w := &window{fleet: f, length: options.Window}
		file, watch = w.fileName(), w.watch
	}
	if err = f.open(); err == nil {
		err = f.start(file)
	}
	if err != nil {
		return f.abandon(err)
	}
	f.Console.Printf("capturing on %s %s", f.describe(), options.until())
	if options.Duration > 0 {
		defer time.AfterFunc(options.Duration, func() { f.halt(nil) }).Stop()
	}
	f.attend(watch)
	f.finish(ctx)
	defer f.closing.Wait()
	err = f.saveLast()
	for _, notice := range f.summary().Notices {
		f.Console.Printf("note: %s", strings.TrimPrefix(notice.Host+": "+notice.Text, ": "))
	}
	f.Console.Printf("%s", f.counts())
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

// describe names the hosts that are alive, or counts them if they are many.
func (f *fleet) describe() string {
	const maxNamed = 8
	var names []string
	for _, p := range f.alive() {
		names = append(names, p.name)
	}
	text := strings.Join(names, ", ")
	if len(names) > maxNamed {
		text = fmt.Sprintf("%d hosts", len(names))
	}
	if len(names) < len(f.probes) {
		text += fmt.Sprintf(" (%d of %d)", len(names), len(f.probes))
	}
	return text
}

// attend shows progress until the capture should stop. It keeps the run's file fresh, so that after a crash the
// folder still says how long each host was captured.
func (f *fleet) attend(watch func()) {
	const refresh, logEvery = 250 * time.Millisecond, 5 * time.Second
	ticker := time.NewTicker(refresh)
	defer ticker.Stop()
	defer f.Console.showStatus("")
	told := map[*probe]bool{}
	for tick := time.Duration(0); f.running.Err() == nil; tick += refresh {
		for _, p := range f.probes {
			if err := p.failure(); err != nil && !told[p] {
				told[p] = true
				f.Console.Printf("going on without %s: %v", p.name, err)
			}
		}
		if len(told) == len(f.probes) {
			f.halt(errors.New("no host is left"))
		}
		if f.Console.showStatus(f.counts()); f.Console.Width == 0 && tick > 0 && tick%logEvery == 0 {
			f.Console.Printf("%s", f.counts())
		}
		if tick%stream.Heartbeat == 0 {
			if err := f.save(); err != nil {
				f.stopFor(err)
			}
		}
		watch()
		select {
		case <-ticker.C:
		case <-f.running.Done():
		}
	}
}

func (f *fleet) counts() string {
	var total int64
	var each []string
	for _, p := range f.probes {
		packets, _ := p.store.progress()
		text := fmt.Sprintf("%s %d", p.name, packets)
		if record := p.summary(); record.Failure != "" {
			text += " (failed)"
		} else if record.Dropped > 0 {
			text += fmt.Sprintf(" (%d dropped)", record.Dropped)
		}
		total, each = total+packets, append(each, text)
	}
	return fmt.Sprintf("%d packets, %s: %s", total, Size(f.MaxSize-f.room.Load()), strings.Join(each, ", "))
}
