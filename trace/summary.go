package trace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/remote"
)

func (f *fleet) noticef(host, format string, args ...any) {
	notice := capture.Notice{Host: host, Text: fmt.Sprintf(format, args...)}
	if !slices.Contains(f.run.Notices, notice) {
		f.run.Notices = append(f.run.Notices, notice)
	}
}

// summary returns the run as it stands, with what the hosts have had to say.
func (f *fleet) summary() *capture.Run {
	run := f.run
	run.Notices, run.Reach = slices.Clone(run.Notices), remote.Reach(f.targets, &f.Hosts.Dialer, f.Hosts.Kubectl)
	var texts []string
	hosts := map[string][]string{}
	for _, p := range f.probes {
		record := p.summary()
		run.Hosts = append(run.Hosts, record)
		for _, text := range append(p.noticesSoFar(), limitsOf(record, f.plan.StateOnly)...) {
			if hosts[text] == nil {
				texts = append(texts, text)
			}
			hosts[text] = append(hosts[text], p.name)
		}
	}
	for _, text := range texts {
		notice := capture.Notice{Host: hosts[text][0], Text: text}
		if count := len(hosts[text]); count == len(f.probes) && count > 1 {
			notice = capture.Notice{Text: "on every host: " + text}
		} else if count > 1 {
			notice = capture.Notice{Text: strings.Join(hosts[text], ", ") + ": " + text}
		}
		run.Notices = append(run.Notices, notice)
	}
	if errors.Is(context.Cause(f.running), errSizeCap) {
		run.Notices = append(run.Notices, capture.Notice{Text: fmt.Sprintf(
			"the capture stopped at its size cap of %s: raise --max-size, or narrow it with ranges or --filter", Size(f.MaxSize))})
	}
	return &run
}

// limitsOf says how a host's troubles limit the conclusions.
func limitsOf(record capture.RunHost, stateOnly bool) (texts []string) {
	switch {
	case record.Failure == "":
	case stateOnly:
		texts = append(texts, "not read, so faults in its settings cannot show: "+record.Failure)
	case record.Start == 0:
		texts = append(texts, "not captured, so what it drops or rewrites shows only as a gap between its neighbours: "+record.Failure)
	default:
		texts = append(texts, "its capture ended early, so its later packets are missing, and its rules and routes may be: "+record.Failure)
	}
	if record.Dropped > 0 {
		texts = append(texts, fmt.Sprintf("the kernel dropped %d packets that came faster than they could be saved, "+
			"so a packet missing there may have passed", record.Dropped))
	}
	return texts
}

func (f *fleet) save() error { return onDisk(saveRun(f.Dir, f.summary())) }

// saveLast writes the finished run. The packets stand even if the disk has failed, so the error says where they are.
func (f *fleet) saveLast() error {
	if err := f.diskErr.Load(); err != nil {
		f.noticef("", "the capture stopped early and may lack state: %v", err)
	}
	if err := f.save(); err != nil {
		f.stopFor(err)
	}
	if err := f.diskErr.Load(); err != nil {
		return fmt.Errorf("the capture stopped: %w\nwhat was saved until then is in %s", err, f.Dir)
	}
	return nil
}
