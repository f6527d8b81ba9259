package folder

import (
	"cmp"
	"io"
	"slices"

	"synpath/capture/paste"
	"synpath/internal/phrase"
)

// unreadText is a file that gave no packets, with the remarks that say what it holds instead.
type unreadText paste.Summary

func (u unreadText) Error() string { return phrase.Join("; ", u.Remarks...).String() }

// Is lets a folder hold state under another name, but not packets that are then passed over.
func (u unreadText) Is(target error) bool { return target == errNotCapture && !u.HasUnread }

// logNames are the names of files that say what they hold, and not whose they are.
var logNames = []string{"dmesg", "journal", "kern", "kernel", "messages", "syslog", "ufw"}

// readText reads a file that is not pcap or pcapng.
func (w *worker) readText(f *file, in io.Reader) error {
	const checkEvery = 1 << 13
	count := 0
	options := paste.Options{Host: f.host, PreferPrompt: !f.hostGiven && (f.path == Stdin || slices.Contains(logNames, f.host))}
	var runs []*paste.Run
	summary, err := paste.Read(in, options, func(s *paste.Sighting) error {
		if s.Run.Source.Host == nil {
			w.addRun(f, s.Run)
			runs = append(runs, s.Run)
		}
		if w.recorder.Use(&s.Run.Source); s.Log != nil {
			w.recorder.AddLogged(s.Time, s.Packet, s.Log)
		} else {
			w.recorder.Add(s.Time, s.Packet)
		}
		if count++; count%checkEvery == 0 {
			return w.interrupted()
		}
		return nil
	})
	switch {
	case err != nil:
		for _, run := range runs {
			run.Source.Excerpt = true
		}
		return err
	case len(summary.Runs) == 0 && len(summary.Remarks) == 0:
		return errNotCapture
	case len(summary.Runs) == 0:
		return unreadText(summary)
	}
	for _, run := range summary.Runs {
		if w.addRun(f, run); run.Source.Dropped > 0 {
			w.collector.Notice(run.HostName, "the kernel dropped %d packets before tcpdump could print them to %s",
				run.Source.Dropped, displayPath(f.path))
		}
	}
	for _, remark := range summary.Remarks {
		w.collector.Notice("", "%s: %s", displayPath(f.path), remark)
	}
	return nil
}

// addRun makes a run one of its host's sources, if it is not yet.
func (w *worker) addRun(f *file, run *paste.Run) {
	if source := &run.Source; source.Host == nil {
		w.recorder.Break()
		source.Host, source.Path, source.Iface = w.collector.Host(run.HostName), f.path, cmp.Or(source.Iface, f.iface)
		w.collector.AddSource(source)
	}
}
