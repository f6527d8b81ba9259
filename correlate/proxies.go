package correlate

import (
	"cmp"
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

// suspect is a program that both accepts and opens connections.
type suspect struct {
	accepted []*connectionEnd
	window   int64
}

// likelyProxies returns the programs that open a connection soon after most of those that they accept on some address.
func (r *Result) likelyProxies() map[program]bool {
	suspects, proxies := r.sampleSuspects(), map[program]bool{}
	if len(suspects) == 0 {
		return nil
	}
	opening := r.momentsOfOpening(suspects)
	for p, s := range suspects {
		eachListener(s.accepted, func(accepted []*connectionEnd) {
			followed := 0
			for _, in := range accepted {
				moment := in.time / s.window
				followed += int(points(opening.has(p.at(moment)) || opening.has(p.at(moment+1)), 1))
			}
			if len(accepted) > convincing && float64(followed) >= handoffShare*float64(len(accepted)) {
				proxies[p] = true
			}
		})
	}
	return proxies
}

func (p program) at(moment int64) uint64 {
	return mix(mix(uint64(p.host)<<32|uint64(p.addr), 0), uint64(moment))
}

func (r *Result) sampleSuspects() map[program]*suspect {
	sampled := min(1+len(r.shards)*largeCapture/r.total, len(r.shards))
	suspects := map[program]*suspect{}
	for host, ends := range r.connectionEnds(sampled, nil) {
		opened := map[program][]*connectionEnd{}
		for _, out := range ends.opened {
			p := programOf(uint32(host), out.local.Addr, out.own)
			opened[p] = append(opened[p], out)
		}
		for _, in := range ends.accepted {
			p := programOf(uint32(host), in.local.Addr, in.own)
			if suspects[p] == nil && len(opened[p]) > 1 {
				slices.SortFunc(opened[p], func(a, b *connectionEnd) int { return cmp.Compare(a.time, b.time) })
				suspects[p] = &suspect{window: max(windowAmong(opened[p], float64(sampled)/float64(len(r.shards))), 1)}
			}
			if s := suspects[p]; s != nil {
				s.accepted = append(s.accepted, in)
			}
		}
	}
	return suspects
}

// momentsOfOpening notes, for each suspect, the windows of time in which it sent a SYN.
func (r *Result) momentsOfOpening(suspects map[program]*suspect) bitset {
	moments, syn := newBitset(8*r.total), capture.KindOf(capture.TCP, capture.Request)
	for i := range r.shards {
		for _, chunk := range r.shards[i].chunks {
			for j := range chunk {
				if s := &chunk[j]; s.Kind == syn && r.spots[s.Point].dir != packet.In {
					p := programOf(r.spots[s.Point].host, s.Src, r.spots[s.Point].dir == packet.Out)
					if sender := suspects[p]; sender != nil {
						moments.add(p.at(s.Time / sender.window))
					}
				}
			}
		}
	}
	return moments
}
