package redact

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

func commonBits(a, b netip.Addr) (n int) {
	for n < a.BitLen() && netip.PrefixFrom(a, n+1).Contains(b) {
		n++
	}
	return n
}

func TestAddrPreservesPrefixes(t *testing.T) {
	r, random := New(), rand.New(rand.NewPCG(1, 2))
	for i := range 2000 {
		octets := make([]byte, []int{4, 16}[i%2])
		for at := range octets {
			octets[at] = byte(random.Uint32())
		}
		a, _ := netip.AddrFromSlice(octets)
		bit := random.IntN(a.BitLen())
		octets[bit/8] ^= 0x80 >> (bit % 8)
		b, _ := netip.AddrFromSlice(octets)
		if got := commonBits(r.Addr(a), r.Addr(b)); got != bit {
			t.Fatalf("%s and %s share %d bits, but %s and %s share %d", a, b, bit, r.Addr(a), r.Addr(b), got)
		}
		if mapped := r.Addr(a); classOf(mapped) != classOf(a) {
			t.Fatalf("%s became %s, which has another meaning", a, mapped)
		}
	}
}

func classOf(a netip.Addr) [6]bool {
	return [...]bool{
		a.IsLoopback(), a.IsMulticast(), a.IsPrivate(), a.IsLinkLocalUnicast(), netfacts.IsPublic(a),
		netfacts.SharedRange.Contains(a),
	}
}

func TestAddrDependsOnTheKeyAndKeepsOnlyItsClass(t *testing.T) {
	// The number is how many leading bits the stand-in may have in common with the address.
	for text, mostBits := range map[string]int{
		"10.244.2.2": 15, "192.168.122.9": 23, "172.17.0.1": 15, "100.64.1.2": 15, "169.254.20.10": 23, "93.184.216.34": 7,
		"172.32.0.1": 15, "fd00:10:244::2": 15, "2a00:1450::1": 7,
	} {
		addr, seen := netip.MustParseAddr(text), map[netip.Addr]bool{}
		for range 20 {
			mapped := New().Addr(addr)
			if seen[mapped] = true; commonBits(addr, mapped) > mostBits || classOf(mapped) != classOf(addr) {
				t.Errorf("%s became %s", addr, mapped)
			}
		}
		if len(seen) < 17 {
			t.Errorf("20 keys gave %s only %d stand-ins", addr, len(seen))
		}
	}
}

func TestLinkLocalAddrLosesItsMAC(t *testing.T) {
	addr := netip.MustParseAddr("fe80::5054:ff:fe12:3456")
	if mapped := New().Addr(addr); !mapped.IsLinkLocalUnicast() || commonBits(addr, mapped) > 100 {
		t.Errorf("%s became %s", addr, mapped)
	}
}

func TestMAC(t *testing.T) {
	r := New()
	mac, broadcast := packet.MAC{0x52, 0x54, 0, 1, 2, 3}, packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	if got := r.MAC(mac); got == mac || got[0]&3 != 2 || got == New().MAC(mac) {
		t.Errorf("%s became %s", mac, got)
	}
	if r.MAC(broadcast) != broadcast || r.MAC(packet.MAC{}) != (packet.MAC{}) {
		t.Error("the broadcast or unknown address changed")
	}
}
