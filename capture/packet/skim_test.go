package packet

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

// checkSkim reports whether Skim took the frame, and requires that it read what Decode does.
func checkSkim(t *testing.T, link LinkType, frame []byte) bool {
	t.Helper()
	const margin = 64
	buffer := slices.Concat(make([]byte, margin), frame, make([]byte, margin))
	var decoder Decoder
	segments := []Segment{{IfIndex: 99, V6At: 99}}
	if decoder.Skim(link, buffer, []Frame{{Time: 7, Start: margin, End: uint32(margin + len(frame))}}, segments) == 0 {
		return false
	}
	s, p := segments[0], decoder.Decode(link, frame, len(frame))
	v4 := func(end uint64) netip.Addr {
		return netip.AddrFrom4([4]byte{byte(end >> 40), byte(end >> 32), byte(end >> 24), byte(end >> 16)})
	}
	src, dst := v4(s.Src), v4(s.Dst)
	if s.Src&IsV6 != 0 {
		src, dst = netip.AddrFrom16([16]byte(buffer[s.V6At:])), netip.AddrFrom16([16]byte(buffer[s.V6At+16:]))
	}
	if p.Kind != TCP || p.Flags&(SYN|RST|ACK) != ACK || s.Time != 7 || s.IfIndex != p.IfIndex || s.Flags != p.Flags ||
		src != p.Src || dst != p.Dst || uint16(s.Src) != p.SrcPort || uint16(s.Dst) != p.DstPort ||
		s.Seq != p.Seq || s.Ack != p.Ack || s.Payload != p.Payload || uint32(s.Overhead) != p.Length-p.Payload {
		t.Fatalf("link type %d, frame %x:\nskimmed %+v\ndecoded %+v", link, frame, s, p)
	}
	return true
}

func TestSkimAgreesWithDecode(t *testing.T) {
	m := maker{rand.New(rand.NewPCG(3, 3))}
	skimmed := map[TunnelKind]int{}
	for range 5000 {
		frame, tunnel := m.frame(t)
		var decoder Decoder
		if p := decoder.Decode(LinkEthernet, frame, len(frame)); p.Kind == TCP {
			frame[decoder.transportAt+13] = byte([]TCPFlags{ACK, ACK | PSH, ACK | FIN, ACK | RST, ACK | SYN, FIN}[m.IntN(6)])
		}
		if checkSkim(t, LinkEthernet, frame) {
			skimmed[tunnel]++
		}
		checkSkim(t, LinkCooked, slices.Concat([]byte{0, 4, 3, byte(3 + m.IntN(2))}, frame[2:]))
		checkSkim(t, LinkCooked2, slices.Concat(frame[12:14], m.bytes(18), frame[14:]))
		checkSkim(t, LinkEthernet, frame[:m.IntN(len(frame))])
		frame[m.IntN(len(frame))] = byte(m.Uint32())
		checkSkim(t, LinkEthernet, frame)
	}
	if skimmed[NoTunnel] == 0 || skimmed[VXLAN] == 0 || skimmed[IPIP] == 0 {
		t.Errorf("frames skimmed, by tunnel: %v", skimmed)
	}
}
