//go:build libpcap

package live

import (
	"math/rand/v2"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcap"

	"synpath/capture/packet"
	"synpath/capture/stream"
)

func compileExpression(t *testing.T, plan *stream.Plan) (passes func(layer) bool) {
	t.Helper()
	filter, err := pcap.NewBPF(layers.LinkType(packet.LinkCooked2), TcpdumpSnapLen, TcpdumpFilter(plan, nil))
	if err != nil {
		t.Fatal(err)
	}
	return func(l layer) bool {
		frame := captured(l, 1).Data
		return filter.Matches(gopacket.CaptureInfo{CaptureLength: len(frame), Length: len(frame)}, frame)
	}
}

func TestExpressionPassesAllThatIsWanted(t *testing.T) {
	for _, follow := range []bool{false, true} {
		passes := compileExpression(t, &stream.Plan{Follow: follow, UDPPorts: []uint16{9}, VXLANPorts: []uint16{5000}})
		random := rand.New(rand.NewPCG(5, 6))
		for range 3000 {
			if l, wanted := randomPacket(random); (wanted || follow) && !passes(l) {
				t.Fatalf("following: %v: it stops %x", follow, l.bytes)
			}
		}
	}
}

func TestExpressionStopsWhatCannotBeAFlow(t *testing.T) {
	const sctp, lldp = 132, 0x88cc
	segment, fragment := ipv4(1, 2, 0, tcp(40000, 80, packet.ACK, 1, 1, secret)), ipv4(1, 2, 0, udp(53, 53, secret))
	fragment.bytes[7] = 1
	tunnelled := ipv4(1, 2, 0, udp(50000, 8472, words(0x0800, 0, 0, 0), make([]byte, 12), words(etherIPv4), segment.bytes))
	inCapture, inTrace := compileExpression(t, &stream.Plan{}), compileExpression(t, &stream.Plan{Follow: true})
	for _, l := range []layer{ipv4(1, 2, 0, layer{sctp, secret}), {lldp, secret}, fragment} {
		if inCapture(l) || inTrace(l) {
			t.Errorf("it passes %x", l.bytes)
		}
	}
	for _, l := range []layer{segment, tunnelled, ipv4(1, 2, 0, udp(40000, 443, secret))} {
		if inCapture(l) {
			t.Errorf("without following, it passes %x", l.bytes)
		}
	}
}
