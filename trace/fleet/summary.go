package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/remote"
	"synpath/internal/phrase"
)

// Noticef adds a notice to the report. The host may be "".
func (f *Fleet) Noticef(host, format string, args ...any) {
	notice := capture.NewNotice(host, phrase.F(format, args...))
	if !slices.Contains(f.Run.Notices, notice) {
		f.Run.Notices = append(f.Run.Notices, notice)
	}
}

// Summary returns the run so far. A notice that several hosts gave stands once.
func (f *Fleet) Summary() *capture.Run {
	run := f.Run
	run.Notices, run.Reach = slices.Clone(run.Notices), remote.Reach(targetsOf(f.added), &f.Inventory.Dialer, f.Inventory.Kubectl)
	var texts []string
	hosts := map[string][]string{}
	for _, h := range f.Hosts {
		record := h.Record()
		run.Hosts = append(run.Hosts, record)
		for _, text := range append(h.noticesSoFar(), limitsOf(record, f.Plan.StateOnly)...) {
			if hosts[text] == nil {
				texts = append(texts, text)
			}
			hosts[text] = append(hosts[text], h.Name)
		}
	}
	for _, text := range texts {
		notice := capture.Notice{Host: hosts[text][0], Text: text}
		if count := len(hosts[text]); count == len(f.Hosts) && count > 1 {
			notice = capture.Notice{Text: "on every host: " + text}
		} else if count > 1 {
			notice = capture.Notice{Text: strings.Join(hosts[text], ", ") + ": " + text}
		}
		run.Notices = append(run.Notices, notice)
	}
	if errors.Is(context.Cause(f.Running), errSizeCap) {
		run.Notices = append(run.Notices, capture.NewNotice("", phrase.F(
			"the capture stopped at its size cap of %s: raise --max-size, "+
				"or narrow it with ranges or --filter", Size(f.MaxSize))))
	}
	return &run
}

// limitsOf says what cannot be concluded because a host failed or lost packets.
func limitsOf(record capture.RunHost, stateOnly bool) (texts []string) {
	switch {
	case record.Failure == "":
	case stateOnly:
		texts = append(texts, "not read, so faults in its settings cannot show: "+record.Failure)
	case record.Start == 0:
		texts = append(texts,
			"not captured, so what it drops or rewrites shows only as a gap between its neighbours: "+record.Failure)
	default:
		texts = append(texts,
			"its capture ended early, so its later packets are missing, and its rules and routes may be: "+record.Failure)
	}
	if record.Dropped > 0 {
		texts = append(texts, fmt.Sprintf("the kernel dropped %d packets that came faster than they could be saved, "+
			"so a packet missing there may have passed", record.Dropped))
	}
	return texts
}

// Save writes the run's file.
func (f *Fleet) Save() error {
	run := f.Summary()
	run.HideSecrets()
	return asDiskError(saveRun(f.Dir, run))
}

// SaveLast writes the finished run. If the disk has failed, the packets so far are still valid, and the error says
// where they are.
func (f *Fleet) SaveLast() error {
	if err := f.diskErr.Load(); err != nil {
		f.Noticef("", "the capture stopped early and may lack state: %v", err)
	}
	if err := f.Save(); err != nil {
		f.StopFor(err)
	}
	if err := f.diskErr.Load(); err != nil {
		return fmt.Errorf("the capture stopped: %w\nwhat was saved until then is in %s", err, f.Dir)
	}
	return nil
}

// Describe names the hosts that are alive, or counts them if they are many.
func (f *Fleet) Describe() string {
	const maxNamed = 8
	var names []string
	for _, h := range f.Alive() {
		names = append(names, h.Name)
	}
	text := strings.Join(names, ", ")
	if len(names) > maxNamed {
		text = fmt.Sprintf("%d hosts", len(names))
	}
	if len(names) < len(f.Hosts) {
		text += fmt.Sprintf(" (%d of %d)", len(names), len(f.Hosts))
	}
	return text
}

// Counts says how many packets each host has sent.
func (f *Fleet) Counts() string {
	var total int64
	var each []string
	for _, h := range f.Hosts {
		packets, _ := h.store.progress()
		text := fmt.Sprintf("%s %d", h.Name, packets)
		if record := h.Record(); record.Failure != "" {
			text += " (failed)"
		} else if record.Dropped > 0 {
			text += fmt.Sprintf(" (%d dropped)", record.Dropped)
		}
		total, each = total+packets, append(each, text)
	}
	return fmt.Sprintf("%d packets, %s: %s", total, Size(f.BytesSaved()), strings.Join(each, ", "))
}
