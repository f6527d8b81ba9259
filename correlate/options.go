package correlate

import (
	"net/netip"
	"slices"

	"synpath/capture"
)

// Options select the flows to report, after matching. A flow must pass every option that is set.
type Options struct {
	Ranges     capture.Ranges // some hop is aimed at one of them
	Addrs      []netip.Prefix // some hop is from or to one of them
	Ports      []uint16       // some hop is from or to one of them
	FailedOnly bool
	// MaxPaths, unless it is 0, is the most paths that are built: see Result.ExcessPaths.
	MaxPaths int
	// Keep is a further test. It may be called from several goroutines, and must not retain the flow.
	Keep func(*Flow) bool
}

// selects reports whether the flow passes every option that is set.
func (o *Options) selects(f *Flow) bool {
	if o.FailedOnly && !f.Failed() {
		return false
	}
	ranges := &o.Ranges
	if len(ranges.Pod)+len(ranges.Service)+len(ranges.LB) > 0 && !f.anyEnds(func(_, dst capture.Endpoint) bool {
		return within(ranges.Pod, dst) || within(ranges.Service, dst) || within(ranges.LB, dst)
	}) {
		return false
	}
	hasAddr := func(src, dst capture.Endpoint) bool { return within(o.Addrs, src) || within(o.Addrs, dst) }
	if len(o.Addrs) > 0 && !f.anyEnds(hasAddr) {
		return false
	}
	if len(o.Ports) > 0 && !f.anyEnds(func(src, dst capture.Endpoint) bool {
		return slices.Contains(o.Ports, src.Port) || slices.Contains(o.Ports, dst.Port)
	}) {
		return false
	}
	return o.Keep == nil || o.Keep(f)
}

// anyEnds reports whether the request's source and destination pass a test anywhere on its way.
func (f *Flow) anyEnds(test func(src, dst capture.Endpoint) bool) bool {
	for i := range f.Hops {
		if test(f.Hops[i].Src, f.Hops[i].Dst) {
			return true
		}
	}
	return test(f.Origin.Src, f.Origin.Dst)
}

func within(prefixes []netip.Prefix, end capture.Endpoint) bool {
	ip := end.Addr.IP()
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(ip) })
}
