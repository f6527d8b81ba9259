package correlate

import (
	"synpath/capture"
	"synpath/capture/packet"
)

// A client tries a name's IPv6 address first, and goes on to IPv4 as soon as that fails, or when its timer runs out. That is
// how dual stack is meant to work.
const (
	refusalFallback = 50e6  // nanoseconds
	silenceFallback = 350e6 // clients wait 200 to 300 ms
)

// mayFallBack reports whether a flow is an IPv6 connection that failed, and that its client did not wait for.
func mayFallBack(f *Flow) bool {
	givenUp := f.Outcome != OK && f.Attempts == 1 && f.Reply != Answer
	return givenUp && f.Proto == TCP && !f.MidStream && f.Origin.Dst.Addr.IP().Is6()
}

// findFallbacks returns those of the IPv6 flows after which the same client opened one that worked to the same port.
func (r *Result) findFallbacks(refs []flowRef) map[flowRef]bool {
	type slot struct {
		stack uint32
		port  uint16
		time  int64 // in steps of silenceFallback
	}
	type attempt struct {
		ref         flowRef
		from, until int64
		Hop
		name string
	}
	if len(refs) == 0 {
		return nil
	}
	b, waiting := r.newBuilder(), map[slot][]attempt{}
	for _, ref := range refs {
		f := b.build(ref)
		first := &b.request[0]
		a := attempt{ref, first.Time, first.Time + silenceFallback, f.Hops[0], f.Lookup.name()}
		if len(b.reply) > 0 && b.reply[len(b.reply)-1].host == first.host {
			a.until = max(a.until, b.reply[len(b.reply)-1].Time+refusalFallback)
		}
		for step := a.from / silenceFallback; step <= min(a.until, a.from+arpPatience)/silenceFallback; step++ {
			if key := (slot{first.stack, f.Origin.Dst.Port, step}); len(waiting[key]) < maxCompared {
				waiting[key] = append(waiting[key], a)
			}
		}
	}
	found := map[flowRef]bool{}
	r.eachFlowWith(func(s *capture.Sighting, ref flowRef) bool {
		attempts := waiting[slot{r.points[s.Point].stack, s.DstPort, s.Time / silenceFallback}]
		if attempts == nil || s.Kind.Class() != capture.TCP || !s.Dst.IP().Is4() {
			return false
		}
		f := b.build(ref)
		for _, a := range attempts {
			if f == nil || f.Outcome != OK || s.Time < a.from || s.Time > a.until {
				continue
			}
			first, name := &f.Hops[0], f.Lookup.name()
			sameClient := first.Host == a.Host && first.Dir == a.Dir && (first.SrcMAC == a.SrcMAC || a.Dir == packet.Out)
			sameServer := first.Dst.Addr.IP().IsLoopback() == a.Dst.Addr.IP().IsLoopback() && (name == a.name || a.name == "")
			if sameClient && sameServer {
				found[a.ref] = true
			}
		}
		return true
	})
	return found
}
