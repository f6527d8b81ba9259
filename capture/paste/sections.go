package paste

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// People paste two hosts' lines under any heading, or none. Read as one host's, they would be ordered by two different
// clocks, and a rewrite could come out backwards. So the first pass looks for sections of the text that show the same packet
// in a way that one host would not.

// section is a stretch of packets with nothing else between them, or all those that have one label in their margin.
type section struct {
	line        int
	label       string // what its heading or margin calls it
	inMargin    bool
	iface, host string
	// named means that a prompt or heading gave its host, and restarts that it does not just carry on from the last.
	named, restarts bool
	hasRequest      bool
	duplicates      []duplicate
}

// duplicate is a packet that an earlier section shows too.
type duplicate struct {
	earlier *section
	gap     time.Duration
	// certain means that it is not a retransmission.
	certain bool
}

// requestKey is what a request keeps from one capture to the next.
type requestKey struct {
	kind          packet.Kind
	number, stamp uint32
}

type occurrence struct {
	section  *section
	time     int64
	previous int // of the same packet, counting from 1
}

// sectionFinder follows the first pass's packets.
type sectionFinder struct {
	sections    []*section
	current     *section
	byMargin    map[string]*section
	occurrences []occurrence
	latest      map[requestKey]int // in showings, counting from 1
	lastTime    int64
	// heading is the last line since a packet that may be one, and interrupted says that there was any line.
	heading     string
	interrupted bool
}

func newSectionFinder() *sectionFinder {
	return &sectionFinder{byMargin: map[string]*section{}, latest: map[requestKey]int{}}
}

func (f *sectionFinder) skipLine(text string) {
	f.heading, f.interrupted = cmp.Or(headingLabel(text), f.heading), true
}

func (f *sectionFinder) add(s *Sighting, margin string) {
	const reordering = int64(10 * time.Millisecond) // between the processors of one host
	run, label := s.Run, marginLabel(margin)
	restarts := s.Time < f.lastTime-reordering || f.interrupted && s.Time < f.lastTime
	switch {
	case f.byMargin[label] != nil:
		f.current = f.byMargin[label]
	case label != "":
		f.begin(s, &section{label: label, inMargin: true, restarts: true})
		f.byMargin[label] = f.current
	case run.packets == 1:
		f.begin(s, &section{label: f.heading, iface: run.Source.Iface, named: run.named, restarts: true})
	case restarts || f.interrupted: // the banner above may be another capture's
		f.begin(s, &section{label: f.heading, restarts: restarts})
	}
	f.lastTime, f.heading, f.interrupted = s.Time, "", false
	if run.clock.kind == capture.DayClock || run.clock.kind == capture.UnixClock || run.list != nil {
		f.compare(s)
	}
}

func (f *sectionFinder) begin(s *Sighting, p *section) {
	p.line, p.host = s.Line, s.Run.command.host
	f.current, f.sections = p, append(f.sections, p)
}

func (f *sectionFinder) compare(s *Sighting) {
	const mostCompared = 16
	p := s.Packet
	key := requestKey{kind: p.Kind, stamp: cmp.Or(p.TSval, uint32(p.ID))}
	switch {
	case p.Kind == packet.TCP && p.Flags&(packet.SYN|packet.ACK) == packet.SYN && p.Known.Has(packet.HasSeq):
		key.number = p.Seq
	case p.Kind == packet.DNS && !p.DNSReply:
		key.number = uint32(p.DNSID)
	case p.Kind == packet.EchoRequest:
		key.number = uint32(p.EchoID)<<16 | uint32(p.EchoSeq)
	default:
		return
	}
	f.current.hasRequest = true
	for at, compared := f.latest[key], 0; at > 0 && compared < mostCompared; at = f.occurrences[at-1].previous {
		compared++
		earlier, later := f.occurrences[at-1].section, f.current
		if earlier.line > later.line {
			earlier, later = later, earlier
		}
		if earlier != later {
			gap := time.Duration(s.Time - f.occurrences[at-1].time)
			later.duplicates = append(later.duplicates, duplicate{earlier, gap.Abs(), key.stamp != 0 || gap < 0})
		}
	}
	f.occurrences = append(f.occurrences, occurrence{f.current, s.Time, f.latest[key]})
	f.latest[key] = len(f.occurrences)
}

// isOfAnotherHost reports whether the section was captured on another host than the earlier sections of its own. A text that is
// named after a host needs the stronger evidence.
func (p *section) isOfAnotherHost(nameless bool, lastHostLabel string) bool {
	const longestInHost = netfacts.LongestARPWait // nothing else holds a packet inside a host
	const closeEnough = 100 * time.Millisecond    // shorter than any retransmission timeout
	if p.named || slices.ContainsFunc(p.duplicates, func(t duplicate) bool { return t.gap == 0 && t.earlier.host == p.host }) {
		return false
	}
	// Without a request, "Server:" may only mark the replies in the client's capture.
	if lastHostLabel != "" && p.label != lastHostLabel && looksLikeHostName(p.label) && (p.hasRequest || p.restarts) {
		return true
	}
	return slices.ContainsFunc(p.duplicates, func(t duplicate) bool {
		switch other := t.earlier; {
		case other.host != p.host || !t.certain && t.gap > closeEnough:
			return false
		case t.gap > longestInHost:
			return true
		case p.iface != "" && other.iface != "":
			return p.iface == other.iface
		case !p.restarts || isNoHost(p.label):
			return false
		default:
			return nameless || p.label != "" && other.label != "" && p.label != other.label
		}
	})
}

// assignHosts gives a host of its own to each section that needs one.
func (n *hostNamer) assignHosts(sections []*section) {
	given := make([]string, len(sections))
	movedTo, count, lastHostLabel := map[string]string{}, 1, ""
	for i, p := range sections {
		if given[i] = p.host; p.named {
			delete(movedTo, p.host)
		}
		if !n.PreferPrompt && looksLikeHostName(n.Host) && !p.inMargin {
			p.label = "" // in a host's own file, "pod:" and "node:" are places on it
		}
		p.host = cmp.Or(movedTo[given[i]], given[i])
		elsewhere := p.isOfAnotherHost(n.PreferPrompt, lastHostLabel) || p.inMargin && count > 1
		if looksLikeHostName(p.label) {
			lastHostLabel = p.label
		}
		if !elsewhere {
			continue
		}
		count++
		nameByLabel(sections[:i])
		taken := slices.ContainsFunc(p.duplicates, func(t duplicate) bool { return t.earlier.host == p.label })
		if p.host = p.label; p.host == "" || isNoHost(p.host) || taken {
			p.host = fmt.Sprintf("%s-%d", n.Host, count)
			n.remarks = append(n.remarks, phrase.F("from line %d it shows the same packets again at other times, "+
				"so that part is read as another host, %s. To name it, put a line such as \"On node-1:\" above it",
				p.line, p.host))
		}
		movedTo[given[i]] = p.host
	}
	n.hostFromLine, n.hostOfMargin = map[int]string{}, map[string]string{}
	for i, p := range sections {
		switch {
		case p.host == given[i]:
		case p.inMargin:
			n.hostOfMargin[p.label], n.several = p.host, true
		default:
			n.hostFromLine[p.line], n.several = p.host, true
		}
	}
}

// nameByLabel names the sections that have no host after the label of the first.
func nameByLabel(sections []*section) {
	first := slices.IndexFunc(sections, func(p *section) bool { return p.host == "" })
	if first < 0 || isNoHost(sections[first].label) {
		return
	}
	for _, p := range sections[first:] {
		if p.inMargin {
			p.host = cmp.Or(p.host, p.label)
		}
		p.host = cmp.Or(p.host, sections[first].label)
	}
}

// enterSection moves to the run of a section that the first pass gave a host of its own.
func (r *reader) enterSection(first *line) {
	host := r.names.hostFromLine[first.number]
	if len(r.names.hostOfMargin) > 0 && host == "" {
		host = r.names.hostOfMargin[marginLabel(first.margin)]
	}
	switch {
	case host == "" || r.run != nil && r.run.command.host == host:
		return
	case r.run != nil && r.run.packets == 0:
		r.run.command.host = host
	case r.sectionRuns[host] != nil:
		r.run = r.sectionRuns[host]
	default:
		r.run = r.startRun(command{host: host}, first.number)
	}
	r.sectionRuns[host] = r.run
}
