package correlate

import (
	"cmp"
	"math/bits"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// Linking hand-offs means building every flow again. A large capture is spared that unless a sample of its connections
// shows a program that behaves like a proxy.

// program stands for whatever uses an address on a host; or, if that is 0, any of the host's own sockets.
type program struct {
	host uint32
	addr capture.Addr
}

func programOf(host uint32, addr capture.Addr, own bool) program {
	if own {
		addr = 0
	}
	return program{host, addr}
}

// suspect is a listener whose program also opens connections.
type suspect struct {
	program
	accepted []*connectionEnd
}

// windows cuts each program's time into pieces of 2^n nanoseconds. Programs whose hashes collide share the longer.
type windows [1 << windowsBits]uint8

const windowsBits = 14

func (p program) hash() uint64 { return (uint64(p.host)<<32 | uint64(p.addr)) * 0x9e3779b97f4a7c15 }

func (w *windows) allow(p program, window int64) {
	n := &w[p.hash()>>(64-windowsBits)]
	*n = max(*n, uint8(bits.Len64(uint64(window/2))))
}

// moment returns a hash of the program's window at a time, or of a later window.
func (w *windows) moment(p program, time, later int64) uint64 {
	return mix(p.hash(), uint64(time>>(w[p.hash()>>(64-windowsBits)]&63)+later))
}

// likelyProxies returns the programs that open a connection soon after most of those that they accept on some address.
func (r *Result) likelyProxies() map[program]bool {
	var w windows
	suspects, proxies := r.sampleSuspects(&w), map[program]bool{}
	if len(suspects) == 0 {
		return nil
	}
	asked := newBitset(16 * largeCapture)
	for _, s := range suspects {
		for _, in := range s.accepted {
			asked.add(w.moment(s.program, in.time, 0))
			asked.add(w.moment(s.program, in.time, 1))
		}
	}
	opening := r.momentsOfOpening(&w, asked)
	for _, s := range suspects {
		followed := 0
		for _, in := range s.accepted {
			followed += int(scoreIf(opening[w.moment(s.program, in.time, 0)] || opening[w.moment(s.program, in.time, 1)], 1))
		}
		if float64(followed) >= handoffShare*float64(len(s.accepted)) {
			proxies[s.program] = true
		}
	}
	return proxies
}

func (r *Result) sampleSuspects(w *windows) (suspects []suspect) {
	sampled := min(1+len(r.shards)*largeCapture/r.total, len(r.shards))
	for host, ends := range r.connectionEnds(sampled, nil) {
		slices.SortFunc(ends.opened, func(a, b *connectionEnd) int { return cmp.Compare(a.time, b.time) })
		opened := map[program][]*connectionEnd{}
		for _, out := range ends.opened {
			p := programOf(uint32(host), out.local.Addr, out.own)
			opened[p] = append(opened[p], out)
		}
		eachListener(ends.accepted, func(accepted []*connectionEnd) {
			if p := programOf(uint32(host), accepted[0].local.Addr, accepted[0].own); len(accepted) > minHandoffs && len(opened[p]) > 1 {
				w.allow(p, windowAmong(opened[p], float64(sampled)/float64(len(r.shards))))
				suspects = append(suspects, suspect{p, accepted})
			}
		})
	}
	return suspects
}

// momentsOfOpening returns those of the asked moments in which the program sent a SYN. It reads every sighting, so it
// makes the test that nearly all fail first.
func (r *Result) momentsOfOpening(w *windows, asked bitset) map[uint64]bool {
	found, syn := make([][]uint64, len(r.shards)), capture.KindOf(capture.TCP, capture.Request)
	r.inParallel(len(r.shards), func(_, i int) {
		for _, chunk := range r.shards[i].chunks {
			for j := range chunk {
				s := &chunk[j]
				at := &r.points[s.Point]
				if moment := w.moment(programOf(at.host, s.Src, at.dir == packet.Out), s.Time, 0); asked.has(moment) && s.Kind == syn && at.dir != packet.In {
					found[i] = append(found[i], moment)
				}
			}
		}
	})
	moments := map[uint64]bool{}
	for _, moment := range slices.Concat(found...) {
		moments[moment] = true
	}
	return moments
}
