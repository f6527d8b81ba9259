package topology

import (
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
)

// CapturesAllIfaces reports whether a capture was taken on "any".
func (ns *Namespace) CapturesAllIfaces() bool {
	return slices.ContainsFunc(ns.Sources, func(s *capture.Source) bool { return s.Iface == "any" })
}

// SeesEverything reports whether a packet that the captures lack is unlikely to have been in the namespace.
func (ns *Namespace) SeesEverything() bool {
	if ns.seesAll == nil {
		missed := func(link *host.Link) bool { return !link.Down && !link.Loopback && !ns.WouldSee(link.Name) }
		ns.seesAll = new(ns.WouldSee("any") || ns.HasLinks() && ns.WouldSee("") && ns.FindLink(missed) == nil)
	}
	return *ns.seesAll
}

// WouldSee reports whether a packet on an interface would be in one of the captures. "" stands for any one.
func (ns *Namespace) WouldSee(iface string) bool {
	return slices.ContainsFunc(ns.Sources, func(s *capture.Source) bool {
		return (s.Iface == "any" || iface == "" || s.Iface == iface) && s.Dropped == 0
	})
}

// SeesTunnels reports whether a capture would show a packet both wrapped and unwrapped. One that is filtered by port shows
// only one of the two, and no ARP.
func (n *Network) SeesTunnels(ns *Namespace) bool {
	return ns.SeesEverything() && (n.Run != nil || n.neighbours().heard[ns.Index])
}

// CoverageGap is why a capture may lack a packet that was there.
type CoverageGap struct {
	Kind    GapKind
	Source  *capture.Source // for PacketsLost, NotRunning and Filtered
	Failure string          // for CaptureFailed
}

// GapKind is a kind of CoverageGap.
type GapKind uint8

// The kinds of gap.
const (
	NotCaptured GapKind = iota
	CaptureFailed
	PacketsLost
	NotRunning
	Filtered
)

// CoverageGap returns why the captures of a namespace may lack a packet, or nil if no reason is known. The hop, if it is
// not nil, is a sighting of the packet elsewhere.
func (n *Network) CoverageGap(ns *Namespace, near *correlate.Hop) *CoverageGap {
	for _, h := range n.FailedHosts() {
		if h.Name == ns.Host.Name {
			return &CoverageGap{Kind: CaptureFailed, Failure: h.Failure}
		}
	}
	gap, elsewhere := CoverageGap{Kind: NotCaptured}, near != nil && near.Host != ns.Host
	for _, gap.Source = range ns.Sources {
		switch {
		case gap.Source.Dropped > 0:
			gap.Kind = PacketsLost
		case elsewhere && !n.wasRunning(gap.Source, near):
			gap.Kind = NotRunning
		case elsewhere && gap.Source.Filter != "" && gap.Source.Text:
			gap.Kind = Filtered
		default:
			return nil
		}
	}
	return new(gap)
}

// FailedHosts returns the hosts of a live run whose evidence is missing or ends early.
func (n *Network) FailedHosts() (failed []capture.RunHost) {
	if n.Run != nil {
		for _, h := range n.Run.Hosts {
			if h.Failure != "" {
				failed = append(failed, h)
			}
		}
	}
	return failed
}

// Command returns the traced command, or nil.
func (n *Network) Command() *capture.Command {
	if n.Run == nil {
		return nil
	}
	return n.Run.Command
}

// quietTail is how long a capture may have run after its last packet. A file's bounds are its first and last packet, so
// a quiet host's capture seems shorter than it was.
const quietTail = 10 * time.Second

// wasRunning reports whether a capture spans the time of another host's sighting.
func (n *Network) wasRunning(source *capture.Source, near *correlate.Hop) bool {
	if source.Packets == 0 || n.Command() != nil {
		return true
	}
	at := near.Time
	if clocks := n.Result.Clocks; len(clocks) > max(source.Host.Index, near.Host.Index) {
		here, there := clocks[source.Host.Index], clocks[near.Host.Index]
		if here.Known && there.Known && here.Reference == there.Reference {
			at += int64(here.Offset - there.Offset)
		}
	}
	retrying := int64(time.Duration(near.Seen) * time.Second)
	return source.First <= at+retrying && at <= source.Last+int64(quietTail)
}
