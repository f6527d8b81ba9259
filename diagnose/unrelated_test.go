package diagnose

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
)

func TestUnrelatedTrafficChangesNoFinding(t *testing.T) {
	const flows = 50_000
	unrelated := healthyTraffic(flows)
	for _, r := range recordings {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			evidence := load(t, recordingDir(t, r.name))
			want, before := findingsOf(evidence)
			addTraffic(evidence, unrelated)
			got, after := findingsOf(evidence)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-alone +with other traffic):\n%s", diff)
			}
			if added := after.Flows - before.Flows; added != flows {
				t.Errorf("%d flows were added, want %d", added, flows)
			}
		})
	}
}

func findingsOf(evidence *capture.Evidence) (findings []string, result *correlate.Result) {
	result = correlate.Correlate(evidence, correlate.Options{})
	for _, f := range Diagnose(evidence, result, capture.Ranges{}).Findings {
		findings = append(findings, fmt.Sprint(f.Severity, " ", f.Code, " ", f.Host))
	}
	slices.Sort(findings)
	return findings, result
}

// healthyTraffic returns requests from many clients to twenty servers, each with its answer.
func healthyTraffic(flows int) (exchanges [][2]capture.Sighting) {
	random := rand.New(rand.NewPCG(1, 1))
	address := func(network, host int) capture.Addr {
		return capture.AddrOf(netip.AddrFrom4([4]byte{198, byte(network), byte(host >> 8), byte(host)}))
	}
	for i := range flows {
		request := capture.Sighting{
			Src: address(18, i%1000), Dst: address(19, i%20), SrcPort: uint16(10_000 + i), DstPort: 8443,
			Key: random.Uint32(), Stamp: random.Uint32(), ID: uint16(random.Uint32()), Length: 60, TTL: 64,
			Known: packet.HasTTL | packet.HasID | packet.HasPorts | packet.HasSeq | packet.HasTSval,
			Kind:  capture.KindOf(capture.TCP, capture.Request),
		}
		answer := request
		answer.Src, answer.Dst, answer.SrcPort, answer.DstPort = request.Dst, request.Src, request.DstPort, request.SrcPort
		answer.Kind, answer.Serial = capture.KindOf(capture.TCP, capture.Answer), random.Uint32()
		exchanges = append(exchanges, [2]capture.Sighting{request, answer})
	}
	return exchanges
}

// addTraffic spreads the exchanges over the hosts, and over the time of their captures. Each is seen where one of the
// host's own requests was, and answered on the same interface.
func addTraffic(evidence *capture.Evidence, exchanges [][2]capture.Sighting) {
	all := evidence.Sightings
	var places [][2]uint32
	for asked := range uint32(all.Points()) {
		for answered := range uint32(all.Points()) {
			out, back := all.Point(asked), all.Point(answered)
			plain := out.Tunnel.Kind == packet.NoTunnel && back.Tunnel.Kind == packet.NoTunnel &&
				out.Log == nil && back.Log == nil
			opposite := out.Dir == packet.Out && back.Dir == packet.In || out.Dir == packet.NoDirection && back.Dir == out.Dir
			if out.Tap == back.Tap && plain && opposite {
				places = append(places, [2]uint32{asked, answered})
				break
			}
		}
	}
	for id := uint32(0); len(places) == 0; id++ { // nothing came back in this recording
		if all.Point(id).Dir != packet.Out {
			places = append(places, [2]uint32{id, id})
		}
	}
	for i, exchange := range exchanges {
		points := places[i%len(places)]
		source := all.Point(points[0]).Tap.Sources[0]
		for role, s := range exchange {
			s.Point = points[role]
			s.Time = source.First + (source.Last-source.First)/int64(len(exchanges))*int64(i) + int64(role)*1000
			all.Shards[capture.ShardOf(s.Key)].Add(s)
		}
	}
}
