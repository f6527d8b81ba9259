package cluster

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/host"
)

// Range is a run of addresses that the cluster hands out. One run appears once for each place that names it.
type Range struct {
	Kind        RangeKind
	First, Last netip.Addr
	// Source says where it was learnt: "kubeadm-config", "ServiceCIDR kubernetes", "podCIDR of node-1", "MetalLB pool lan".
	Source string
	// Node is set for one node's share of the pod range.
	Node string
}

// RangeKind says what a Range is for.
type RangeKind string

// The kinds of range.
const (
	PodRange     RangeKind = "pod"
	ServiceRange RangeKind = "service"
	LBRange      RangeKind = "load-balancer"
)

// RangeOf returns a prefix as a Range.
func RangeOf(kind RangeKind, prefix netip.Prefix, source string) Range {
	return Range{Kind: kind, First: prefix.Masked().Addr(), Last: host.LastAddr(prefix), Source: source}
}

// ParseRange reads a CIDR or first-last, and sets only First and Last.
func ParseRange(text string) (Range, bool) {
	if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
		return RangeOf("", prefix, ""), true
	}
	from, to, _ := strings.Cut(text, "-")
	first, _ := netip.ParseAddr(strings.TrimSpace(from))
	last, _ := netip.ParseAddr(strings.TrimSpace(to))
	r := Range{First: first.WithZone(""), Last: last.WithZone("")}
	return r, first.IsValid() && first.BitLen() == last.BitLen() && !r.Last.Less(r.First)
}

// Contains reports whether the address is in the range.
func (r Range) Contains(addr netip.Addr) bool { return !addr.Less(r.First) && !r.Last.Less(addr) }

// Overlaps reports whether the ranges share an address.
func (r Range) Overlaps(other Range) bool {
	return !r.Last.Less(other.First) && !other.Last.Less(r.First)
}

// Prefixes returns the fewest prefixes that make up the range.
func (r Range) Prefixes() []netip.Prefix {
	var prefixes []netip.Prefix
	for next := r.First; next.IsValid() && !r.Last.Less(next); {
		prefix := netip.PrefixFrom(next, next.BitLen())
		for prefix.Bits() > 0 {
			wider := netip.PrefixFrom(next, prefix.Bits()-1)
			if wider.Masked() != wider || r.Last.Less(host.LastAddr(wider)) {
				break
			}
			prefix = wider
		}
		prefixes, next = append(prefixes, prefix), host.LastAddr(prefix).Next()
	}
	return prefixes
}

// String returns the range as a CIDR if it is one, else as first-last.
func (r Range) String() string {
	if prefixes := r.Prefixes(); len(prefixes) == 1 {
		return prefixes[0].String()
	}
	return r.First.String() + "-" + r.Last.String()
}

// Prefixes returns all ranges of a kind, sorted, without those that lie inside another.
func (s *State) Prefixes(kind RangeKind) []netip.Prefix {
	if s == nil {
		return nil
	}
	var all, outer []netip.Prefix
	for _, r := range s.Ranges {
		if r.Kind == kind {
			all = append(all, r.Prefixes()...)
		}
	}
	slices.SortFunc(all, netip.Prefix.Compare)
	for _, prefix := range all {
		if len(outer) == 0 || !outer[len(outer)-1].Overlaps(prefix) {
			outer = append(outer, prefix)
		}
	}
	return outer
}

// KubeadmServices is the Service range that kubeadm gives a cluster unless it is told another.
var KubeadmServices = netip.MustParsePrefix("10.96.0.0/12")
