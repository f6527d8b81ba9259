// Package paste reads the text that people paste in the place of a capture: tcpdump's output with the prompts and
// banners around it, Wireshark's and tshark's packet lists, and the kernel's LOG and TRACE lines.
package paste

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/phrase"
)

// Options says how to name hosts.
type Options struct {
	// Host is the host of every run, unless the text names more than one.
	Host string
	// PreferPrompt lets even a single prompt name the host, for input that has no name of its own.
	PreferPrompt bool
}

// Sighting is one packet of a paste. It is valid only until the next.
type Sighting struct {
	Run    *Run
	Line   int
	Time   int64 // nanoseconds on the run's clock
	Packet *packet.Packet
	Log    *capture.KernelLog // nil unless the line is the kernel's
}

// Summary is what a paste held besides its packets.
type Summary struct {
	// Runs includes those that saw nothing. There is none if the text is no capture.
	Runs []*Run
	// Remarks name the lines that could not be read, and what to run instead.
	Remarks []phrase.Text
	// HasUnread means that some lines describe packets, in a form that cannot be read.
	HasUnread bool
}

const maxRuns = 10_000

// firstPassLen is how much of a text is read twice, since its first run's host depends on whether there is a second.
const firstPassLen = 4 << 20

// Read calls each for every packet, in order, and stops at its first error.
func Read(input io.Reader, options Options, each func(*Sighting) error) (Summary, error) {
	start, err := io.ReadAll(io.LimitReader(input, firstPassLen))
	if err != nil {
		return Summary{}, err
	}
	names := &hostNamer{Options: options}
	finder := newSectionFinder()
	firstPass, _ := read(bytes.NewReader(start), names, finder, func(*Sighting) error { return nil })
	names.firstPass(firstPass.Runs)
	names.assignHosts(finder.sections)
	return read(io.MultiReader(bytes.NewReader(start), input), names, nil, each)
}

// reader tells packets from the lines around them, and follows the runs.
type reader struct {
	parser parser
	names  *hostNamer
	unread unread
	days   calendar
	// stateLines holds the first line of each kind of state that was pasted.
	stateLines map[int]int

	runs        []*Run
	run         *Run // tcpdump's latest
	logs        map[logKey]*Run
	shellHost   string
	headed      bool            // a heading has named the next run's host
	finder      *sectionFinder  // nil after the first pass
	sectionRuns map[string]*Run // by host: see enterSection
	// knownLogs holds copies of the strings that callers may keep.
	knownLogs map[capture.KernelLog]*capture.KernelLog
	sighting  Sighting
}

func read(input io.Reader, names *hostNamer, finder *sectionFinder, each func(*Sighting) error) (Summary, error) {
	r := &reader{names: names, finder: finder, sectionRuns: map[string]*Run{}, logs: map[logKey]*Run{}}
	r.knownLogs, r.parser.names = map[capture.KernelLog]*capture.KernelLog{}, namedAddresses{}
	r.stateLines = map[int]int{}
	queue := newLineQueue(input)
	for lines := queue.window(); len(lines) > 0; lines = queue.window() {
		if len(r.runs) > maxRuns {
			return Summary{}, fmt.Errorf("line %d: the text holds more than %d runs of tcpdump, or hosts' logs: give a "+
				"part of it",
				lines[0].number, maxRuns)
		}
		if !r.readLogged(lines) && !r.readListed(lines) && !r.readPrinted(lines) {
			queue.next += r.readNonPacket(lines)
			continue
		}
		queue.next += r.parser.used
		if err := each(&r.sighting); err != nil {
			return Summary{}, err
		}
	}
	return r.summary(), queue.failure()
}

func (r *reader) readLogged(lines []line) bool {
	first, p := &lines[0], &r.parser
	if !isLogLine(first.whole) && !mayStartLogLine(lines) || p.read(lines, first.whole, (*parser).logged) < partial {
		return false
	}
	log := r.knownLogs[p.log]
	if log == nil {
		log = &capture.KernelLog{
			Prefix: strings.Clone(p.log.Prefix), In: strings.Clone(p.log.In), Out: strings.Clone(p.log.Out),
			Verdict: p.log.Verdict,
		}
		r.knownLogs[*log] = log
	}
	run := r.logFor(&p.logHeader, first.number)
	before := run.clock.last
	r.setSighting(run, p.logHeader.stamp, log)
	// Syslog's times are whole seconds, which would lose the order of the lines.
	if behind := before - r.sighting.Time; run.packets > 1 && behind >= 0 && behind < 1e9 {
		r.sighting.Time, run.clock.last = before+1, before+1
	}
	return true
}

// mayStartLogLine reports whether the first line is the start of a LOG line that was wrapped before its fields.
func mayStartLogLine(lines []line) bool {
	if text := lines[0].whole; lines[0].stamp.kind != noStamp && lines[0].margin == "" || !containsAny(text, "kernel: ", "] ") {
		return false
	}
	hasFields := func(l line) bool { return strings.Contains(l.whole, "SRC=") }
	return slices.ContainsFunc(lines[1:min(maxLogHeaderLines, len(lines))], hasFields) && hasLogHeader(lines[0].whole)
}

func (r *reader) readPrinted(lines []line) bool {
	first, p := &lines[0], &r.parser
	p.form, p.isToolOutput = unknownForm, false
	text := first.text
	if first.stamp.kind == noStamp {
		if !startsPacket(text) {
			return false
		}
		text = strings.TrimPrefix(text[len(marginOf(first)):], "^C")
	}
	if p.read(lines, text, (*parser).frame) < partial || !p.isToolOutput && first.stamp.kind == noStamp {
		return false
	}
	if strings.Contains(first.margin, " ") && len(first.margin) > len("tcpdump -i any") {
		r.readContext(first.margin, first.number)
	}
	if p.form != unknownForm {
		r.unread.add(p.form, first.number)
	}
	r.enterSection(first)
	run := r.runFor(first.stamp, first.number)
	if run.packets == 0 && run.Source.Iface == "" && len(p.IfName) > 0 {
		run.setIface("any") // only then does tcpdump name each packet's interface
	}
	if run.sequences == nil {
		run.sequences = sequences{}
	}
	run.sequences.restore(&p.Header)
	run.sequences.restore(&p.Quote)
	if netns := run.command.netns; netns != "" && len(p.IfName) > 0 {
		p.ifaceName = slices.Insert(slices.Insert(p.ifaceName, 0, '/'), 0, []byte(netns)...)
		p.IfName = p.ifaceName
	}
	if r.setSighting(run, first.stamp, nil); r.finder != nil {
		r.finder.add(&r.sighting, first.margin)
	}
	return true
}

func (r *reader) setSighting(run *Run, at stamp, log *capture.KernelLog) {
	when := run.clock.time(at, &r.days)
	r.sighting = Sighting{Run: run, Line: r.parser.lines[0].number, Time: when, Packet: &r.parser.Packet, Log: log}
	if run.packets++; run.packets == 1 {
		run.HostName, run.Source.Clock = r.names.name(run.origin()), run.clock.kind
	}
}

// readNonPacket reads a line that gave no packet, and returns how many lines that took.
func (r *reader) readNonPacket(lines []line) (used int) {
	first, p := &lines[0], &r.parser
	text := first.whole
	if kind := stateKindOf(text); kind >= 0 {
		r.stateLines[kind] = cmp.Or(r.stateLines[kind], first.number)
		return 1
	}
	f, isPacket := foreignForm(text)
	switch timed := first.stamp.kind != noStamp; {
	case p.form != unknownForm:
		f, isPacket = p.form, true
	case timed && (p.isToolOutput || strings.Contains(first.text, " > ")), p.isToolOutput && strings.Contains(text, " > "):
		isPacket = true
	}
	if isPacket {
		r.unread.add(f, first.number)
		if r.run != nil && f != ciliumForm && f != nftTraceForm {
			r.run.unread++
		}
		return 1
	}
	for used = 1; used < len(lines) && strings.HasSuffix(text, ` \`); used++ {
		text = text[:len(text)-1] + lines[used].whole
	}
	if r.readContext(text, first.number); r.finder != nil {
		r.finder.skipLine(text)
	}
	return used
}

func (r *reader) summary() Summary {
	unread := r.unread.remarks()
	s := Summary{Remarks: append(unread, r.names.remarks...), HasUnread: len(unread) > 0}
	for _, kind := range slices.Sorted(maps.Keys(r.stateLines)) {
		s.Remarks = append(s.Remarks, stateKinds()[kind].remark(r.stateLines[kind]))
	}
	for _, run := range r.runs {
		if !run.isEvidence() {
			continue
		}
		if remark, ok := run.remark(); ok {
			s.Remarks = append(s.Remarks, remark)
		}
		if list := run.list; list != nil {
			s.Remarks, run.list = append(s.Remarks, list.remarks(run.line)...), nil
			run.Source.Excerpt = run.Source.Excerpt || list.withoutTimestamp > 0 || list.hidesData
		}
		run.Source.Excerpt = run.Source.Excerpt || run.unread > 0 || run.captured > run.packets
		run.HostName, run.sequences = r.names.name(run.origin()), nil
		s.Runs = append(s.Runs, run)
	}
	return s
}
