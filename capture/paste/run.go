package paste

import (
	"cmp"
	"strings"

	"synpath/capture"
	"synpath/internal/phrase"
)

// Run is one run of tcpdump, one packet list, or one host's kernel log.
type Run struct {
	HostName string
	// Source has its Text, Iface, Filter and Clock by the first packet, and Dropped and Excerpt at the end.
	// The rest is the caller's.
	Source capture.Source

	command         command
	line            int // where it starts
	listening       bool
	named           bool // by its own prompt or heading, and not by those of the run before
	packets, unread int64
	// captured is tcpdump's own count, once counted is set.
	captured int64
	counted  bool

	clock     clock
	sequences sequences
	list      *packetList // nil unless it is Wireshark's or tshark's
}

// origin is where a run was made, as far as its text says.
type origin struct{ host, file string }

func (r *Run) origin() origin { return origin{r.command.host, r.command.file} }

// isEvidence is false for a run whose packets, if it had any, are not in the paste.
func (r *Run) isEvidence() bool {
	return r.packets > 0 || r.unread == 0 && r.captured == 0 && (r.counted || r.listening && !r.command.saves)
}

// remark says so if the paste is an excerpt of the run.
func (r *Run) remark() (phrase.Text, bool) {
	return phrase.F("the run at line %d shows %d of the %d packets that tcpdump captured, "+
		"so one that is missing may not be lost",
		r.line, r.packets, r.captured), r.counted && r.captured > r.packets+r.unread && r.packets > 0
}

func (r *reader) startRun(c command, line int) *Run {
	named := c.host != "" || c.file != "" || r.headed
	c.host, r.headed = cmp.Or(c.host, r.shellHost), false
	c.host, c.file, c.netns = strings.Clone(c.host), strings.Clone(c.file), strings.Clone(c.netns)
	run := &Run{command: c, line: line, named: named}
	run.Source = capture.Source{Text: true, Filter: strings.Clone(c.filter), Excerpt: c.filtered, Clock: capture.NoClock}
	run.clock.durations, run.clock.deltas = c.times == 3 || c.times >= 5, c.times == 3
	run.setIface(c.iface)
	r.runs = append(r.runs, run)
	return run
}

// setIface keeps a namespace's eth0 apart from its host's.
func (r *Run) setIface(name string) {
	if name == "pktap" || strings.HasPrefix(name, "pktap,") {
		name = "any"
	}
	if r.command.netns != "" && name != "" && name != "any" {
		name = r.command.netns + "/" + name
	}
	r.Source.Iface = strings.Clone(name)
}

// runFor returns the run that a packet with this stamp belongs to.
func (r *reader) runFor(s stamp, line int) *Run {
	if r.run == nil || r.run.counted || !r.run.clock.accepts(s) {
		r.run = r.startRun(command{}, line)
	}
	return r.run
}

// logFor returns the run of a kernel log line. A log server's file holds those of many hosts in turn.
func (r *reader) logFor(header *logHeader, line int) *Run {
	key := logKey{cmp.Or(header.host, r.shellHost), header.stamp.kind}
	run := r.logs[key]
	if run == nil {
		run = r.startRun(command{host: header.host, filtered: true}, line)
		key.host = run.command.host
		r.logs[key] = run
	}
	return run
}

type logKey struct {
	host  string
	clock stampKind
}

func isBanner(text string) bool {
	const longestCounter = 64
	mayBeCounter := len(text) <= longestCounter && strings.Contains(text, "packet")
	return strings.Contains(text, ", link-type") || mayBeCounter && containsAny(text, " captured", " by filter", " dropped by ")
}

// readContext reads a line that may be a command, or one of those that tcpdump prints around its packets.
func (r *reader) readContext(text string, line int) {
	if isBanner(text) {
		r.readBanner(text, line)
		return
	}
	if host := headingHost(text); host != "" {
		r.run, r.shellHost, r.headed = nil, host, true
		return
	}
	if !strings.ContainsAny(text, "$#%>❯➜»λ") && !containsAny(text, "tcpdump ", "tshark ") {
		return
	}
	c, found := readCommand(text)
	if !found {
		return
	}
	if c.captures {
		r.run = r.startRun(c, line)
	} else if c.host != "" && c.host != r.shellHost {
		r.run = nil
	}
	// After "ssh HOST tcpdump", the next command is typed where that one was.
	if !c.moved || !c.captures {
		r.shellHost = cmp.Or(strings.Clone(c.host), r.shellHost)
	}
}

func (r *reader) readBanner(text string, line int) {
	if before, linkType, found := strings.Cut(text, ", link-type"); found {
		if r.run == nil || r.run.listening || r.run.counted || r.run.packets > 0 {
			r.run = r.startRun(command{}, line)
		}
		r.run.listening = true
		if strings.Contains(before, "listening on ") {
			r.run.setIface(lastWord(before))
			return
		}
		if r.run.command.file = strings.Clone(lastWord(before)); strings.Contains(linkType, "LINUX_SLL") {
			r.run.setIface("any")
		}
		return
	}
	before, after, _ := strings.Cut(text, " packet")
	count, digits := leadingNumber(strings.TrimPrefix(lastWord(before), "^C"))
	switch {
	case digits == 0:
	case strings.HasSuffix(after, " captured"):
		run := r.runFor(stamp{}, line)
		run.captured, run.counted = count, true
	case strings.HasSuffix(after, " dropped by kernel") && r.run != nil:
		r.run.Source.Dropped = count
	}
}
