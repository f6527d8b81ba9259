package correlate

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/packet"
)

// terse leaves of a packet what tcpdump prints without -v.
func terse(p packet.Packet) packet.Packet {
	p.TTL, p.ID, p.Known = 0, 0, p.Known&^(packet.HasTTL|packet.HasID)
	p.Quote = packet.Header{Src: p.Quote.Src, Dst: p.Quote.Dst}
	return p
}

func stamped(p packet.Packet, tsval uint32) packet.Packet {
	p.TSval, p.Known = tsval, p.Known|packet.HasTSval
	return p
}

func withID(ping packet.Packet, id uint16) packet.Packet {
	ping.EchoID = id
	return ping
}

func query(src, dst, name string) packet.Packet {
	p := terse(datagram(src, dst, 0))
	p.Kind, p.DNSID, p.Question, p.QuestionType, p.Known = packet.DNS, 77, []byte(name), 1, p.Known|packet.HasDNSID
	return p
}

func TestThinEvidence(t *testing.T) {
	const client, public, server, service = "10.0.0.1:4000", "192.0.2.1:5000", "10.0.0.2:80", "10.96.0.1:80"
	first, second := terse(syn(client, server, 0, 0)), terse(tcp("10.0.0.1:4001", "10.0.0.2:81", packet.SYN, 77, 0, 0, 0))
	rejection := terse(icmpError("10.0.0.2", packet.ICMPUnreachable, first))
	rejection.ICMPCode = 10
	tooBig := rejection
	tooBig.ICMPCode, tooBig.MTU = packet.ICMPNeedsFragmentation, 1400
	ping := func(src string) packet.Packet { return terse(echo(packet.EchoRequest, src, "192.0.2.9", 0, 0)) }
	const hourAndABit = 3_700_000
	for name, test := range map[string]struct {
		*recording
		want []string
	}{
		"an unquoted error is not about a request that was answered": {
			newRecording().at("a", 0, second).at("a", 1, first).at("a", 2, terse(synAck(server, client))).at("a", 3, rejection),
			[]string{"ok [a] []", "rejected [a] []"},
		},
		"each unquoted error is about another request": {
			newRecording().at("a", 0, first).at("a", 1, second).at("a", 2, rejection).at("a", 3, rejection),
			[]string{"rejected [a] []", "rejected [a] []"},
		},
		"a late error that neither stops the client nor comes again is about something else": {
			newRecording().at("a", 0, first).at("a", 1000, first).at("a", 1500, rejection).at("a", 3000, first),
			[]string{"no_reply [a] []"},
		},
		"one that stops it is not": {
			newRecording().at("a", 0, first).at("a", 1000, first).at("a", 1200, rejection), []string{"rejected [a] []"},
		},
		"nor are those that each attempt draws": {
			newRecording().at("a", 0, first).at("a", 200, rejection).at("a", 1000, first).at("a", 1200, rejection).
				at("a", 3000, first),
			[]string{"rejected [a] []"},
		},
		"a rule rejects at once": {newRecording().at("a", 0, first).at("a", 2000, rejection), []string{"no_reply [a] []"}},
		"a SYN is never too big": {newRecording().at("a", 0, first).at("a", 1, tooBig), []string{"unknown [a] []"}},
		"a filter for SYNs hides a reset": {
			newRecording().at("a", 0, second).at("a", 3000, first).at("a", 3001, synAck(server, client)),
			[]string{"ok [a] []", "unknown [a] []"},
		},
		"segments in one direction show that the filter hides a ping's answers": {
			newRecording().at("a", 0, ping("10.0.0.1")).at("a", 1000, ping("10.0.0.1")).
				at("a", 5, tcp(client, server, packet.ACK, 1, 1, 64, 1)),
			[]string{"unknown [a] []"},
		},
		"a bridge shows a hairpin from outside": {
			newRecording().at("br", 0, syn(client, service, 64, 1)).at("br", 1, syn(public, server, 63, 1)).
				at("a", 0, syn(client, service, 64, 1)).at("a", 0.1, syn(public, server, 63, 1)),
			[]string{"unknown [br a br] [dst 10.96.0.1 10.0.0.2 a>a src 10.0.0.1 192.0.2.1 a>a]"},
		},
		"a firewall may give a packet a new IP id": {
			newRecording().at("a l in", 0, syn(client, server, 64, 1)).at("a r out", 0.1, syn(public, server, 63, 999)),
			[]string{"unknown [a] [src 10.0.0.1 192.0.2.1 a>a]"},
		},
		"two captures may hold different attempts": {
			newRecording().at("a e out", 0, stamped(syn(client, server, 64, 1), 9000)).
				at("b e in", 0, stamped(syn(public, server, 63, 2), 10_000)),
			[]string{"unknown [a b] [src 10.0.0.1 192.0.2.1 a>b]"},
		},
		"a ping that leaves one host and reaches another is one": {
			newRecording().at("a e out", 0, ping("10.0.0.1")).at("b e in", hourAndABit, ping("192.0.2.1")),
			[]string{"unknown [a b] [src 10.0.0.1 192.0.2.1 a>b]"},
		},
		"so is a ping that two hosts see at one instant": {
			newRecording().at("a", 0, ping("10.0.0.1")).at("b", 1, ping("192.0.2.1")),
			[]string{"unknown [a b] [src 10.0.0.1 192.0.2.1 a>b]"},
		},
		"two clients' pings with a small id are two": {
			newRecording().at("a", 0, ping("10.0.0.1")).at("b", hourAndABit, ping("10.0.0.3")),
			[]string{"unknown [a] []", "unknown [b] []"},
		},
		"a ping whose sender is known is not another's": {
			newRecording().at("a e out", 0, ping("10.0.0.1")).at("b e in", 0, ping("10.0.0.1")).
				at("c e out", hourAndABit, ping("10.0.0.3")),
			[]string{"unknown [a b] []", "unknown [c] []"},
		},
		"a ping is followed through a NAT beside another": {
			newRecording().at("a l in", 0, ping("10.0.0.1")).at("a r out", 0.1, ping("192.0.2.1")).
				at("a l in", 500, terse(echo(packet.EchoRequest, "10.0.0.1", "192.0.2.8", 0, 0))),
			[]string{"unknown [a] []", "unknown [a] [src 10.0.0.1 192.0.2.1 a>a]"},
		},
		"a client may ask two resolvers at once": {
			newRecording().at("a", 0, query(client, "8.8.8.8:53", "x.org")).at("a", 0.02, query(client, "1.1.1.1:53", "x.org")),
			[]string{"unknown [a] []", "unknown [a] []"},
		},
		"a TTL that was set anew does not turn the path round": {
			newRecording().at("a e out", 0, syn(client, server, 64, 1)).at("b e in", 0, syn(public, server, 254, 1)),
			[]string{"unknown [a b] [src 10.0.0.1 192.0.2.1 a>b]"},
		},
		"nor does one that rises within a host": {
			newRecording().at("a l in", 0, syn(client, server, 50, 1)).at("a r out", 0.1, syn(public, server, 64, 1)).
				at("b e in", 0, syn(public, server, 64, 1)),
			[]string{"unknown [a b] [src 10.0.0.1 192.0.2.1 a>a]"},
		},
		"a file that was merged has two clocks": {
			newRecording().at("a", 0, syn(public, server, 63, 1)).at("a", 50, syn(client, server, 64, 1)),
			[]string{"unknown [a] [src 10.0.0.1 192.0.2.1 a>a]"},
		},
		"a NAT may change both ends of a ping": {
			newRecording().at("a l in", 0, ping("10.0.0.1")).
				at("a r out", 0.02, terse(echo(packet.EchoRequest, "192.0.2.1", "192.0.2.8", 0, 0))),
			[]string{"unknown [a] [dst 192.0.2.9 192.0.2.8 a>a src 10.0.0.1 192.0.2.1 a>a]"},
		},
		"a NAT is quicker than a resolver": {
			newRecording().at("a", 0, query(client, "10.0.0.2:53", "x.org")).
				at("a", 0.02, query(public, "192.0.2.9:53", "x.org")),
			[]string{"unknown [a] [dst 10.0.0.2 192.0.2.9 a>a src 10.0.0.1 192.0.2.1 a>a]"},
		},
		"a resolver may forward a query under its id": {
			newRecording().at("a", 0, query(client, "10.0.0.2:53", "x.org")).at("a", 0.5, query(public, "192.0.2.9:53", "x.org")),
			[]string{"unknown [a] []", "unknown [a] []"},
		},
		"but not one for a name of its cluster": {
			newRecording().at("a e out", 0, query(client, "10.96.0.10:53", "x.cluster.local")).
				at("b e in", 9, query(public, "10.1.0.2:53", "x.cluster.local")),
			[]string{"unknown [a b] [dst 10.96.0.10 10.1.0.2 a>b src 10.0.0.1 192.0.2.1 a>b]"},
		},
		"a node's cache forwards those too": {
			newRecording().at("a", 0, query(client, "169.254.20.10:53", "x.cluster.local")).
				at("a", 0.5, query(public, "10.96.0.10:53", "x.cluster.local")),
			[]string{"unknown [a] []", "unknown [a] []"},
		},
		"two devices may start with one sequence number and port": {
			newRecording().at("a", 0, first).at("b", 0, first).at("b", 3000, terse(syn("10.0.0.3:4000", server, 0, 0))),
			[]string{"unknown [a b] []", "unknown [b] []"},
		},
		"two clients' pings may have one large id": {
			newRecording().at("a e out", 0, withID(ping("10.0.0.1"), 1234)).at("b e out", 400, withID(ping("10.0.0.3"), 1234)),
			[]string{"unknown [a] []", "unknown [b] []"},
		},
		"names order hosts better than clocks": {
			newRecording().at("web-client", 5, first).at("server1", 0, first), []string{"unknown [web-client server1] []"},
		},
		"a time zone does not": {
			newRecording().at("b", 3_600_000, first).at("a", 1, first).inLocalTime(), []string{"unknown [b a] []"},
		},
		"nor does Nepal's": {
			newRecording().at("b", 20_700_000, first).at("a", 1, first).inLocalTime(), []string{"unknown [b a] []"},
		},
		"capture files have no zone, so pings an hour apart are two": {
			newRecording().at("a", 0, ping("10.0.0.1")).at("b", 3_600_001, ping("192.0.2.1")),
			[]string{"unknown [a] []", "unknown [b] []"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.expect(t, test.want...)
		})
	}
}

// expect compares the flows' summaries, sorted.
func (r *recording) expect(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, f := range flowsOf(r.result()) {
		got = append(got, summary(f))
	}
	slices.Sort(got)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// musl, dnsmasq and Android ask several servers at once, from one socket and under one id.
func TestAQueryToSeveralServersIsNoDNAT(t *testing.T) {
	ask := func(server string) packet.Packet {
		p := query("10.0.0.1:4000", server, "example.test")
		p.TTL, p.Known = 64, p.Known|packet.HasTTL|packet.HasID
		return p
	}
	newRecording().at("a - out", 0, ask("10.8.1.1:53")).at("a - out", 0.2, ask("10.8.9.1:53")).
		expect(t, "unknown [a] []", "unknown [a] []")
	newRecording().at("a", 0, ask("192.0.2.1:53")).at("a", 0.2, ask("198.51.100.1:53")).
		expect(t, "unknown [a] []", "unknown [a] []")
}

func TestInTextTwoServersAnswersShowThatThereWasNoDNAT(t *testing.T) {
	const client, first, second = "10.0.0.1:4000", "10.8.1.1:53", "10.8.9.1:53"
	exchange := func(laterAnswer float64) *recording {
		answer := func(server string) packet.Packet {
			p := query(server, client, "example.test")
			p.DNSReply = true
			return p
		}
		return newRecording().at("a", 0, query(client, first, "example.test")).
			at("a", 0.05, query(client, second, "example.test")).
			at("a", 30, answer(second)).at("a", laterAnswer, answer(first))
	}
	exchange(34).expect(t, "ok [a] []", "ok [a] []")
	exchange(30.05).expect(t, "ok [a] [dst 10.8.1.1 10.8.9.1 a>a]")
}

func TestProbesWhoseIPIdsCollideAreNoDNAT(t *testing.T) {
	probe := func(server string, ttl uint8) packet.Packet {
		p := syn("10.0.0.1:4000", server, ttl, 4242)
		p.SrcMAC, p.DstMAC = packet.MAC{2, 1}, packet.MAC{2, 2}
		return p
	}
	newRecording().at("a", 0, probe("10.0.0.2:22", 52)).at("a", 1, probe("10.0.0.2:23", 51)).
		expect(t, "unknown [a] []", "unknown [a] []")
}

func TestASYNProxySendsNoSecondAttempt(t *testing.T) {
	const client, server = "10.0.0.1:4000", "10.0.0.2:80"
	own, proxied := stamped(syn(client, server, 50, 1), 70_000), stamped(syn(client, server, 64, 0), 70_030)
	cookie, answer := tcp(server, client, packet.SYN|packet.ACK, 123, 5001, 64, 0), synAck(server, client)
	both := newRecording().at("a", 0, own).at("a", 0.1, cookie).at("a", 30, proxied).at("a", 31, answer)
	if f := both.result().Paths[0]; f.Attempts != 1 || f.Outcome != OK {
		t.Errorf("on the proxy: %v after %d attempts", f.Outcome, f.Attempts)
	}
	newRecording().at("b", 9000, own).at("b", 9000.1, cookie).at("a", 0, proxied).at("a", 1, answer).expect(t, "ok [b a] []")
}

func TestKnownServiceRangesReplaceTheDefaults(t *testing.T) {
	const client = "10.0.0.1:4000"
	services := []netip.Prefix{netip.MustParsePrefix("172.20.0.0/16")}
	for name, tell := range map[string]func(*capture.Evidence, *Options){
		"flag": func(_ *capture.Evidence, o *Options) {
			o.Ranges = capture.Ranges{Service: services, Pod: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}}
		},
		"saved flag": func(e *capture.Evidence, _ *Options) { e.Run = &capture.Run{Ranges: capture.Ranges{Service: services}} },
		"cluster": func(e *capture.Evidence, _ *Options) {
			e.Cluster = &cluster.State{Ranges: []cluster.Range{cluster.RangeOf(cluster.ServiceRange, services[0], "")}}
		},
	} {
		for from, want := range map[string]Outcome{"172.20.0.10:80": Unknown, "10.96.0.1:80": ReplyLost} {
			evidence, options := newRecording().at("a br0 in", 0, syn(client, "10.0.0.2:80", 64, 1)).
				at("a br0 out", 1, synAck(from, client)).evidence(), Options{}
			tell(evidence, &options)
			if got := Correlate(evidence, options).Paths[0].Outcome; got != want {
				t.Errorf("by the %s, a reply from %s: %v, want %v", name, from, got, want)
			}
		}
	}
}

func TestAQueryIsFollowedThroughNAT64(t *testing.T) {
	for target, want := range map[string]int{"192.0.2.9": 1, "192.0.2.8": 2} {
		r := newRecording().at("a e out", 0, query("[fd00::1]:4000", "[64:ff9b::c000:209]:53", "x.org")).
			at("b e in", 9, query("192.0.2.1:5000", target+":53", "x.org"))
		if got := r.result().Flows; got != want {
			t.Errorf("to %s: %d flows, want %d", target, got, want)
		}
	}
}
