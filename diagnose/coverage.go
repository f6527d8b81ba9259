package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
)

func (m *machine) capturesAllIfaces() bool {
	return slices.ContainsFunc(m.Sources, func(s *capture.Source) bool { return s.Iface == "any" })
}

// seesEverything reports whether a packet that the host's capture lacks is unlikely to have been there.
func (m *machine) seesEverything() bool {
	if m.seesAll == nil {
		missed := func(link host.Link) bool { return !link.Down && !link.Loopback && !m.wouldSee(link.Name) }
		m.seesAll = new(m.wouldSee("any") || m.hasLinks() && m.wouldSee("") && !slices.ContainsFunc(m.links(), missed))
	}
	return *m.seesAll
}

// wouldSee reports whether a packet on an interface would be in one of the host's captures. "" stands for any one.
func (m *machine) wouldSee(iface string) bool {
	return slices.ContainsFunc(m.Sources, func(s *capture.Source) bool {
		return (s.Iface == "any" || iface == "" || s.Iface == iface) && s.Dropped == 0
	})
}

// blindness says why a host's capture may lack a packet that was there, at about the time of a sighting elsewhere. It
// returns "" if no reason is known.
func (q *inquiry) blindness(m *machine, near *correlate.Hop) string {
	if failure := q.captureFailure(m.Name); failure != "" {
		return fmt.Sprintf("the capture on %s failed (%s)", m.Name, failure)
	}
	reason := fmt.Sprintf("nothing was captured on %s", m.Name)
	for _, source := range m.Sources {
		switch {
		case source.Dropped > 0:
			reason = fmt.Sprintf("the capture on %s lost %s", m.Name, plural(int(source.Dropped), "packet"))
		case near != nil && near.Host != m.Host && !q.wasRunning(source, near):
			reason = fmt.Sprintf("the capture on %s may not have been running at the time", m.Name)
		case source.Filter != "" && source.Text && near != nil && near.Host != m.Host:
			reason = fmt.Sprintf("the capture on %s has the filter %q", m.Name, source.Filter)
		default:
			return ""
		}
	}
	return reason
}

func (q *inquiry) captureFailure(name string) string {
	if q.Run != nil {
		for _, h := range q.Run.Hosts {
			if h.Name == name {
				return h.Failure
			}
		}
	}
	return ""
}

// wasRunning reports whether a capture spans the time of another host's sighting.
func (q *inquiry) wasRunning(source *capture.Source, near *correlate.Hop) bool {
	if source.Packets == 0 || q.Run != nil && q.Run.Command != nil {
		return true
	}
	at := near.Time
	if clocks := q.result.Clocks; len(clocks) == len(q.Hosts) {
		if here, there := clocks[source.Host.Index], clocks[near.Host.Index]; here.Known && there.Known && here.Reference == there.Reference {
			at += int64(here.Offset - there.Offset)
		}
	}
	// A file's bounds are its first and last packet, so a quiet host's capture seems shorter than it was.
	const quiet = int64(10 * time.Second)
	retrying := int64(time.Duration(near.Seen) * time.Second)
	return source.First <= at+retrying && at <= source.Last+quiet
}

// observeNarrowCapture says so if the host's own capture could have missed the packet on its way out.
func (l *leg) observeNarrowCapture(d *draft) {
	if why := l.story.blindness(l.machine, nil); why != "" {
		d.observe("It may have gone further unseen: %s.", why)
		return
	}
	for _, source := range l.Sources {
		if source.Iface == "any" && source.Filter == "" {
			return
		}
	}
	if l.seesEverything() {
		d.observe("A filter on the capture of %s may hide the packet once it is rewritten or wrapped.", l.Name)
	} else {
		d.observe("The capture on %s is not known to cover all its interfaces, so the packet may have gone further unseen.", l.Name)
	}
}

// captureNext advises a new capture with a further host, or with only the state of the same ones if that is "".
func (s *story) captureNext(d *draft, further, format string, args ...any) {
	var hosts []string
	add := func(name string) {
		if name != "" && !slices.Contains(hosts, name) {
			hosts = append(hosts, name)
		}
	}
	if s.path != nil {
		for _, hop := range slices.Concat(s.path.Hops, s.path.ReplyHops) {
			add(hop.Host.Name)
		}
	} else {
		add(s.start.Name)
	}
	add(further)
	if s.path != nil && (s.path.Stall != nil || s.path.Cutoff != nil) && (s.Run == nil || s.Run.Command == nil) {
		// capture keeps nothing after the handshake.
		d.prescribe(nil, shell("synpath trace --hosts", strings.Join(hosts, ","), "--from", hosts[0], "COMMAND"), format+" COMMAND stands for the client.", args...)
		return
	}
	d.prescribe(nil, s.rerun(hosts), format, args...)
}

// captureAt advises a new capture with the host at an address, if that can be one of the user's.
func (s *story) captureAt(d *draft, addr capture.Addr) {
	ip := addr.IP()
	switch node := cmp.Or(s.nodeOfPod(ip), s.cluster.NodeAt(ip)); {
	case node != nil:
		s.captureNext(d, node.Name, "Capture on %s next.", node.Name)
	case s.isPod(addr):
		s.captureNext(d, "", "Add the node that runs %s to --hosts, and capture again.", addr)
	case isPublic(ip) || s.isClusterIP(ip):
		s.captureNext(d, "", "Add the last host of yours before %s to --hosts, and capture again.", addr)
	default:
		s.captureNext(d, addr.String(), "Capture on %s next, or on the last host before it that is yours.", s.label(addr))
	}
}

func (q *inquiry) observeFailedCaptures(d *draft) {
	var failed []string
	if q.Run != nil {
		for _, h := range q.Run.Hosts {
			if h.Failure != "" {
				failed = append(failed, h.Name)
			}
		}
	}
	if len(failed) > 0 {
		d.observe("The capture failed on %s, where it may have gone.", some(failed, maxNamedHosts))
	}
}
