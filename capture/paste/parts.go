package paste

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
)

// People paste two hosts' lines under any heading, or none. Read as one host's, they would be ordered by two different
// clocks, and a rewrite could come out backwards. So the survey looks for parts of the text that show the same packet
// in a way that one host would not.

// part is a stretch of packets with nothing else between them, or all those that have one label in their margin.
type part struct {
	line        int
	label       string // what its heading or margin calls it
	inMargin    bool
	iface, host string
	// named means that a prompt or heading gave its host, and restarts that it does not just carry on from the last.
	named, restarts bool
	hasRequest      bool
	twins           []twin
}

// twin is a packet that an earlier part shows too.
type twin struct {
	earlier *part
	gap     time.Duration
	// certain means that it is not a retransmission.
	certain bool
}

// fingerprint is what a request keeps from one capture to the next.
type fingerprint struct {
	kind          packet.Kind
	number, stamp uint32
}

type showing struct {
	part     *part
	time     int64
	previous int // of the same packet, counting from 1
}

// partFinder follows the survey's packets.
type partFinder struct {
	parts    []*part
	current  *part
	byMargin map[string]*part
	showings []showing
	latest   map[fingerprint]int // in showings, counting from 1
	lastTime int64
	// heading is the last line since a packet that may be one, and interrupted says that there was any line.
	heading     string
	interrupted bool
}

func newPartFinder() *partFinder {
	return &partFinder{byMargin: map[string]*part{}, latest: map[fingerprint]int{}}
}

func (f *partFinder) passOver(text string) {
	f.heading, f.interrupted = cmp.Or(headingLabel(text), f.heading), true
}

func (f *partFinder) add(s *Sighting, margin string) {
	const reordering = int64(10 * time.Millisecond) // between the processors of one host
	run, label := s.Run, marginLabel(margin)
	restarts := s.Time < f.lastTime-reordering || f.interrupted && s.Time < f.lastTime
	switch {
	case f.byMargin[label] != nil:
		f.current = f.byMargin[label]
	case label != "":
		f.begin(s, &part{label: label, inMargin: true, restarts: true})
		f.byMargin[label] = f.current
	case run.packets == 1:
		f.begin(s, &part{label: f.heading, iface: run.Source.Iface, named: run.named, restarts: true})
	case restarts || f.interrupted: // the banner above may be another capture's
		f.begin(s, &part{label: f.heading, restarts: restarts})
	}
	f.lastTime, f.heading, f.interrupted = s.Time, "", false
	if run.clock.kind == capture.DayClock || run.clock.kind == capture.UnixClock {
		f.compare(s)
	}
}

func (f *partFinder) begin(s *Sighting, p *part) {
	p.line, p.host = s.Line, s.Run.command.host
	f.current, f.parts = p, append(f.parts, p)
}

func (f *partFinder) compare(s *Sighting) {
	const mostCompared = 16
	p := s.Packet
	key := fingerprint{kind: p.Kind, stamp: cmp.Or(p.TSval, uint32(p.ID))}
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
	for at, compared := f.latest[key], 0; at > 0 && compared < mostCompared; at, compared = f.showings[at-1].previous, compared+1 {
		earlier, later := f.showings[at-1].part, f.current
		if earlier.line > later.line {
			earlier, later = later, earlier
		}
		if earlier != later {
			gap := time.Duration(s.Time - f.showings[at-1].time)
			later.twins = append(later.twins, twin{earlier, gap.Abs(), key.stamp != 0 || gap < 0})
		}
	}
	f.showings = append(f.showings, showing{f.current, s.Time, f.latest[key]})
	f.latest[key] = len(f.showings)
}

// isElsewhere reports whether the part was captured on another host than the earlier parts of its own. A text that is
// named after a host needs the stronger evidence.
func (p *part) isElsewhere(nameless bool, lastHostLabel string) bool {
	const longestInHost, closeEnough = 4 * time.Second, 100 * time.Millisecond // a packet waits at most for ARP
	if p.named || slices.ContainsFunc(p.twins, func(t twin) bool { return t.gap == 0 && t.earlier.host == p.host }) {
		return false
	}
	// Without a request, "Server:" may only mark the replies in the client's capture.
	if lastHostLabel != "" && p.label != lastHostLabel && soundsLikeHost(p.label) && (p.hasRequest || p.restarts) {
		return true
	}
	return slices.ContainsFunc(p.twins, func(t twin) bool {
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

// separate gives a host of its own to each part that needs one.
func (n *naming) separate(parts []*part) {
	given := make([]string, len(parts))
	movedTo, count, lastHostLabel := map[string]string{}, 1, ""
	for i, p := range parts {
		if given[i] = p.host; p.named {
			delete(movedTo, p.host)
		}
		if !n.PreferPrompt && soundsLikeHost(n.Host) && !p.inMargin {
			p.label = "" // in a host's own file, "pod:" and "node:" are places on it
		}
		p.host = cmp.Or(movedTo[given[i]], given[i])
		elsewhere := p.isElsewhere(n.PreferPrompt, lastHostLabel) || p.inMargin && count > 1
		if soundsLikeHost(p.label) {
			lastHostLabel = p.label
		}
		if !elsewhere {
			continue
		}
		count++
		nameByLabel(parts[:i])
		if p.host = p.label; p.host == "" || isNoHost(p.host) || slices.ContainsFunc(p.twins, func(t twin) bool { return t.earlier.host == p.host }) {
			p.host = fmt.Sprintf("%s-%d", n.Host, count)
			n.remarks = append(n.remarks, fmt.Sprintf("from line %d it shows the same packets again at other times, so that part is read "+
				"as another host, %s. To name it, put a line such as \"On node-1:\" above it", p.line, p.host))
		}
		movedTo[given[i]] = p.host
	}
	n.hostFromLine, n.hostOfMargin = map[int]string{}, map[string]string{}
	for i, p := range parts {
		switch {
		case p.host == given[i]:
		case p.inMargin:
			n.hostOfMargin[p.label], n.several = p.host, true
		default:
			n.hostFromLine[p.line], n.several = p.host, true
		}
	}
}

// nameByLabel names the parts that have no host after the label of the first.
func nameByLabel(parts []*part) {
	first := slices.IndexFunc(parts, func(p *part) bool { return p.host == "" })
	if first < 0 || isNoHost(parts[first].label) {
		return
	}
	for _, p := range parts[first:] {
		if p.inMargin {
			p.host = cmp.Or(p.host, p.label)
		}
		p.host = cmp.Or(p.host, parts[first].label)
	}
}

// enterPart moves to the run of a part that the survey gave a host of its own.
func (r *reader) enterPart(first *line) {
	host := r.names.hostFromLine[first.number]
	if len(r.names.hostOfMargin) > 0 && host == "" {
		host = r.names.hostOfMargin[marginLabel(first.margin)]
	}
	switch {
	case host == "" || r.run != nil && r.run.command.host == host:
		return
	case r.run != nil && r.run.packets == 0:
		r.run.command.host = host
	case r.parted[host] != nil:
		r.run = r.parted[host]
	default:
		r.run = r.startRun(command{host: host}, first.number)
	}
	r.parted[host] = r.run
}
