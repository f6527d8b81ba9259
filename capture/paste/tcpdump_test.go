package paste

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/capture"
	"synpath/capture/packet"
)

// shown returns what tcpdump prints of a packet under these flags.
func shown(p packet.Packet, link packet.LinkType, verbosity int, ether bool) packet.Packet {
	if p.HeaderLen = 0; !ether {
		if p.Kind == packet.Neighbour && p.Proto != 0 && verbosity == 0 {
			p.Neighbour.MAC = packet.MAC{}
		}
		p.Link = packet.Link{Dir: p.Dir}
		if link == packet.LinkCooked {
			p.Dir = packet.NoDirection
		}
	} else if p.Kind == packet.Neighbour && p.Proto != 0 && verbosity == 0 && p.Neighbour.Answer {
		p.Neighbour.MAC = p.SrcMAC
	}
	if p.Kind == packet.Neighbour && p.Proto == 0 && p.Neighbour.Answer {
		p.Dst = netip.Addr{}
	}
	if verbosity < 2 && p.DNSReply {
		p.Question, p.QuestionType = nil, 0
	}
	if verbosity == 0 || verbosity == 1 && p.Tunnel.Src.Is4() {
		p.Tunnel.BadChecksum = false
	}
	if p.Kind == packet.TCP && verbosity < 2 && p.Payload == 0 && p.Flags&(packet.SYN|packet.FIN|packet.RST) == 0 {
		p.Seq, p.Known = 0, p.Known&^packet.HasSeq
	}
	if verbosity == 0 {
		p.TTL, p.ID, p.Length, p.Tunnel.Length, p.DontFragment = 0, 0, 0, 0, p.Src.Is6()
		p.Known &^= packet.HasTTL | packet.HasID
	}
	if p.Kind == packet.ICMPError && (verbosity == 0 || p.Src.Is6()) {
		p.Quote = summarised(&p)
	}
	return p
}

// summarised returns what an ICMP error's own line says of the packet that it quotes.
func summarised(p *packet.Packet) packet.Header {
	quote := packet.Header{Src: p.Quote.Src, Dst: p.Quote.Dst}
	switch message := [3]uint8{p.Proto, p.ICMPType, p.ICMPCode}; message {
	case [3]uint8{packet.ProtoICMP, packet.ICMPUnreachable, 3}, [3]uint8{packet.ProtoICMPv6, packet.ICMP6Unreachable, 4}:
		quote.Proto, quote.DstPort, quote.Known = p.Quote.Proto, p.Quote.DstPort, packet.HasDstPort
	case [3]uint8{packet.ProtoICMP, packet.ICMPUnreachable, 2}:
		quote.Proto = p.Quote.Proto
	case [3]uint8{packet.ProtoICMP, packet.ICMPTimeExceeded}, [3]uint8{packet.ProtoICMPv6, packet.ICMP6TooBig},
		[3]uint8{packet.ProtoICMPv6, packet.ICMP6Unreachable, 5}:
		quote.Dst = netip.Addr{}
	}
	return quote
}

func TestAgreesWithTheDecoderOnWhatTcpdumpPrints(t *testing.T) {
	for seed := range uint64(48) {
		g := &traffic{Rand: rand.New(rand.NewPCG(seed, 1))}
		link := oneIn(g, packet.LinkEthernet, packet.LinkEthernet, packet.LinkCooked, packet.LinkCooked2, packet.LinkRaw)
		verbosity, ether := int(seed%4), seed/4%2 == 1
		flags := strings.Fields(strings.Join([]string{
			[]string{"", "-v", "-vv", "-vvv"}[verbosity], map[bool]string{true: "-e"}[ether], oneIn(g, "", "", "-S"),
			oneIn(g, "", "", "-#"),
			oneIn(g, "", "", "", "-X", "-xx", "-A"), oneIn(g, "", "", "-t", "-tt", "-ttt", "-tttt", "-ttttt", "--nano"),
		}, " "))
		t.Run(fmt.Sprint(seed, link, flags), func(t *testing.T) {
			s := newSample(g, link, 40)
			text := s.print(t, flags...)
			got, summary := readAll(t, "$ tcpdump "+strings.Join(flags, " ")+"\n"+text)
			if len(got) != len(s.packets) || len(summary.Remarks) > 0 {
				t.Fatalf("read %d of %d packets: %q\n%s", len(got), len(s.packets), summary.Remarks, text)
			}
			for i, seen := range got {
				if p := &seen.Packet; p.Kind == packet.UDP || p.Kind == packet.TCP && p.Flags&packet.SYN == 0 {
					p.Tunnel.BadChecksum = false // the decoder does not sum these
				}
				s.packets[i].Answer.Partial, s.packets[i].AnswersLen = false, 0 // text does not show these
				if want := shown(s.packets[i], link, verbosity, ether); !reflect.DeepEqual(want, seen.Packet) {
					t.Fatalf("packet %d (-pcap +text):\n%s\n%s", i+1, cmp.Diff(want, seen.Packet, byValue),
						linesAround(text, seen.Line))
				}
				elapsed, want := seen.Time-got[0].Time, s.times[i]-s.times[0]
				if elapsed != want && summary.Runs[0].Source.Clock != capture.NoClock {
					t.Fatalf("packet %d came after %d ns, want %d", i+1, elapsed, want)
				}
			}
		})
	}
}

func TestWrappingChangesNothing(t *testing.T) {
	for seed, flags := range []string{"", "-v", "-e", "-vv -e", "-t", "-tttt -vv", "-t -v -e"} {
		g := &traffic{Rand: rand.New(rand.NewPCG(uint64(seed), 2))}
		text := newSample(g, []packet.LinkType{packet.LinkEthernet, packet.LinkCooked2}[seed%2], 20).print(t,
			strings.Fields(flags)...)
		t.Run(flags, func(t *testing.T) { checkWrapped(t, text, 40, 5) })
	}
}

func BenchmarkRead(b *testing.B) {
	s := newSample(&traffic{Rand: rand.New(rand.NewPCG(1, 3))}, packet.LinkEthernet, 10_000)
	for _, flags := range []string{"-S", "-v", "-vve", "-X"} {
		text := s.print(b, flags)
		b.Run(flags, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				if _, err := Read(strings.NewReader(text), Options{}, func(*Sighting) error { return nil }); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
