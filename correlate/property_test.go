package correlate

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"synpath/capture/packet"
)

func randomNetwork(random *rand.Rand) *network {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	n := newNetwork(random, 2+random.IntN(5))
	for i, host := range n.hosts {
		host.undirected = oneIn(4)
		if i > 0 && i < len(n.hosts)-1 {
			// Bridges in a row, with nothing coming back, are told apart by no field of the packet.
			host.bridges = oneIn(3) && !n.hosts[i-1].bridges && !n.hosts[i-1].blind
			host.snats, host.dnats, host.randomPorts, host.renumbers = oneIn(3), oneIn(3), oneIn(2), oneIn(8)
			host.blind = oneIn(5) && !n.hosts[i-1].bridges
		}
	}
	return n
}

func randomFlow(n *network, usedKeys []uint32) simFlow {
	random, last := n.random, len(n.hosts)-1
	f := simFlow{kind: []packet.Kind{packet.TCP, packet.TCP, packet.DNS, packet.EchoRequest}[random.IntN(4)],
		key: random.Uint32(), ids: true, stamps: true}
	renumbered := false
	for _, host := range n.hosts {
		renumbered = renumbered || host.renumbers
	}
	if f.kind == packet.TCP && !renumbered {
		f.stamps = random.IntN(4) > 0
		f.ids = random.IntN(4) > 0 || !f.stamps
	}
	if len(usedKeys) > 0 && random.IntN(3) == 0 {
		f.key = usedKeys[random.IntN(len(usedKeys))]
	}
	at := 1 + random.IntN(last)
	switch fate := random.IntN(8); {
	case fate == 0:
		f.dropAt = at
	case fate == 1:
		f.rejectAt = at
	case fate == 2 && at < last:
		f.dropReplyAt = at
	case fate == 3:
		f.refused = f.kind == packet.TCP
	case fate == 4:
		f.ackedAndStalls = f.kind == packet.TCP
	}
	return f
}

func TestRandomNetworksGiveBackTheirTruth(t *testing.T) {
	guessed, total := 0, 0
	for seed := range uint64(1500) {
		n := randomNetwork(rand.New(rand.NewPCG(seed, 1)))
		var wanted []truth
		var keys []uint32
		for range 1 + n.random.IntN(8) {
			f := randomFlow(n, keys)
			wanted, keys = append(wanted, n.send(f)), append(keys, f.key)
		}
		flows := flowsOf(Correlate(n.evidence(), Options{}))
		if len(flows) != len(wanted) {
			t.Fatalf("seed %d: %d flows, want %d", seed, len(flows), len(wanted))
		}
		for i, want := range wanted {
			// The client numbers its ports, and its pings, from firstPort.
			at := slices.IndexFunc(flows, func(f *Flow) bool {
				return f.Proto == ICMPEcho && int(f.ID) == firstPort+i ||
					slices.ContainsFunc(f.Hops, func(hop Hop) bool { return int(hop.Src.Port) == firstPort+i })
			})
			if total++; at < 0 {
				t.Fatalf("seed %d: flow %d is missing", seed, i)
			} else if flows[at].Guessed {
				guessed++
			} else if diff := cmp.Diff(want, truthOf(flows[at])); diff != "" {
				t.Fatalf("seed %d, %v flow %d (-want +got):\n%s", seed, flows[at].Proto, i, diff)
			}
		}
	}
	t.Logf("the order of %d flows in %d was guessed", guessed, total)
	if guessed > total/25 {
		t.Error("that is too many")
	}
}

func TestClockOffsetsAreRecovered(t *testing.T) {
	for seed := range uint64(100) {
		n := randomNetwork(rand.New(rand.NewPCG(seed, 2)))
		n.send(simFlow{kind: packet.TCP, key: 12345, ids: true, stamps: true})
		evidence := n.evidence()
		result := Correlate(evidence, Options{})
		offsets := map[string]time.Duration{}
		for _, host := range n.hosts {
			offsets[host.name] = time.Duration(host.offset)
		}
		for _, host := range evidence.Hosts {
			clock := result.Clocks[host.Index]
			if !clock.Known {
				t.Fatalf("seed %d: %s has no offset", seed, host.Name)
			}
			if want := offsets[host.Name] - offsets[clock.Reference.Name]; (clock.Offset - want).Abs() > clock.Margin+5 {
				t.Fatalf("seed %d: %s is ahead by %v ± %v, want %v", seed, host.Name, clock.Offset, clock.Margin, want)
			}
		}
		hops := result.Paths[0].Hops
		for i := 1; i < len(hops); i++ {
			if delay, known := result.Delay(&hops[i-1], &hops[i]); !known || delay > time.Millisecond {
				t.Fatalf("seed %d: hop %d took %v, known %v; the simulation takes under a millisecond", seed, i, delay, known)
			}
		}
	}
}
