package correlate

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/capture"
	"synpath/capture/packet"
)

// recording builds evidence packet by packet.
type recording struct {
	collector *capture.Collector
	recorder  *capture.Recorder
	sources   map[string]*capture.Source
}

func newRecording(udpPorts ...uint16) *recording {
	collector := capture.NewCollector()
	collector.UDPPorts = udpPorts
	return &recording{collector, collector.NewRecorder(), map[string]*capture.Source{}}
}

// at records a packet at "host", or at "host iface in|out|transit", at a time in milliseconds. An
// interface of "-" has no name.
func (r *recording) at(place string, millis float64, p packet.Packet) *recording {
	words := strings.Fields(place)
	if len(words) == 3 {
		p.IfName, p.Dir = []byte(strings.Trim(words[1], "-")),
			map[string]packet.Direction{"in": packet.In, "out": packet.Out, "transit": packet.Transit}[words[2]]
	}
	if r.sources[words[0]] == nil {
		r.sources[words[0]] = r.collector.AddSource(&capture.Source{Host: r.collector.Host(words[0])})
	}
	r.recorder.Use(r.sources[words[0]])
	r.recorder.Add(int64(millis*1e6), &p)
	return r
}

// inLocalTime gives the hosts recorded so far the clock of a text.
func (r *recording) inLocalTime() *recording {
	for _, source := range r.sources {
		source.Clock = capture.DayClock
	}
	return r
}

func (r *recording) evidence() *capture.Evidence {
	r.recorder.Close()
	return r.collector.Evidence()
}

func (r *recording) result() *Result { return Correlate(r.evidence(), Options{}) }

func header(src, dst string, ttl uint8, id uint16) packet.Header {
	from, to := netip.MustParseAddrPort(src), netip.MustParseAddrPort(dst)
	return packet.Header{
		Src: from.Addr(), Dst: to.Addr(), SrcPort: from.Port(), DstPort: to.Port(), TTL: ttl, ID: id,
		Known: packet.HasPorts | packet.HasTTL | packet.HasID,
	}
}

func tcp(src, dst string, flags packet.TCPFlags, seq, ack uint32, ttl uint8, id uint16) packet.Packet {
	p := packet.Packet{Kind: packet.TCP, Header: header(src, dst, ttl, id)}
	p.Proto, p.Flags, p.Seq, p.Ack, p.Known = packet.ProtoTCP, flags, seq, ack, p.Known|packet.HasSeq|packet.HasFlags
	if flags&packet.ACK != 0 {
		p.Known |= packet.HasAck
	}
	return p
}

func syn(src, dst string, ttl uint8, id uint16) packet.Packet {
	return tcp(src, dst, packet.SYN, 5000, 0, ttl, id)
}

func synAck(src, dst string) packet.Packet {
	return tcp(src, dst, packet.SYN|packet.ACK, 9000, 5001, 64, 0)
}

func datagram(src, dst string, id uint16) packet.Packet {
	p := packet.Packet{Kind: packet.UDP, Header: header(src, dst, 64, id)}
	p.Proto = packet.ProtoUDP
	return p
}

func echo(kind packet.Kind, src, dst string, ttl uint8, id uint16) packet.Packet {
	p := packet.Packet{Kind: kind, Header: header(src+":0", dst+":0", ttl, id)}
	p.Proto, p.EchoID, p.EchoSeq, p.Known = packet.ProtoICMP, 7, 1, p.Known|packet.HasEcho
	return p
}

func icmpError(from string, icmpType uint8, about packet.Packet) packet.Packet {
	p := packet.Packet{Kind: packet.ICMPError, Quote: about.Header}
	p.Src, p.Dst, p.Proto, p.ICMPType = netip.MustParseAddr(from), about.Src, packet.ProtoICMP, icmpType
	return p
}

func summary(f *Flow) string {
	got := truthOf(f)
	text := fmt.Sprint(got.Outcome, " ", got.Hosts, got.Rewrites)
	for name, set := range map[string]bool{" loops": f.Loops, " wrong-reply": f.WrongReply, " unsent": f.Unsent,
		" lookalike": f.Lookalike != nil} {
		if set {
			text += name
		}
	}
	return text
}

func TestWhatRealCapturesDo(t *testing.T) {
	const client, server, service, other = "10.0.0.1:4000", "10.0.0.2:80", "10.96.0.1:80", "10.0.0.3:80"
	lastProbe := datagram(client, "10.0.0.2:33440", 1)
	portClosed := icmpError("10.0.0.2", packet.ICMPUnreachable, lastProbe)
	portClosed.ICMPCode = 3
	loop := newRecording()
	for ttl := uint8(64); ttl > 50; ttl -= 2 {
		at := float64(64 - ttl)
		loop.at("a e in", at, syn(client, server, ttl, 1)).at("a e out", at+.1, syn(client, server, ttl-1, 1)).
			at("b e in", at, syn(client, server, ttl-1, 1)).at("b e out", at+.1, syn(client, server, ttl-2, 1))
	}
	pings := newRecording()
	for i, pod := range []string{"10.1.0.5", "10.1.0.6"} {
		const node, target = "10.0.0.1", "10.0.0.2"
		at, id, link := float64(60_000*i), uint16(100+i), fmt.Sprint("a veth", i)
		pings.at(link+" in", at, echo(packet.EchoRequest, pod, target, 64, id)).
			at("a e out", at+.1, echo(packet.EchoRequest, node, target, 63, id)).
			at("b e in", at, echo(packet.EchoRequest, node, target, 63, id)).
			at("b e out", at+.1, echo(packet.EchoReply, target, node, 64, id+50)).
			at("a e in", at+1, echo(packet.EchoReply, target, node, 64, id+50)).
			at(link+" out", at+1.1, echo(packet.EchoReply, target, pod, 63, id+50))
	}
	for name, test := range map[string]struct {
		*recording
		want []string
	}{
		"two clients' pings with one id stay apart behind a NAT": {
			pings, []string{"ok [a b] [src 10.1.0.5 10.0.0.1 a>a]", "ok [a b] [src 10.1.0.6 10.0.0.1 a>a]"},
		},
		"a pod bridge shows the request after its DNAT, and the reply with that undone": {
			newRecording().at("a cni0 in", 0, syn(client, server, 64, 1)).
				at("a cni0 out", 1, synAck("172.20.0.10:80", client)), []string{"unknown [a] []"},
		},
		"a reply from a Service's address was restored, wherever it was captured": {
			newRecording().at("a", 0, syn(client, server, 64, 1)).at("a", 1, synAck(service, client)), []string{"unknown [a] []"},
		},
		"a reply from any other address may have been restored too, if the client took it": {
			newRecording().at("a", 0, syn(client, server, 64, 1)).at("a", 1, synAck(other, client)), []string{"unknown [a] []"},
		},
		"it is wrong if the client asks again": {
			newRecording().at("a", 0, syn(client, server, 64, 1)).at("a", 1, synAck(other, client)).
				at("a", 1000, syn(client, server, 64, 2)),
			[]string{"reply_lost [a] [] wrong-reply"},
		},
		"a lone request at the end of a capture decides nothing": {
			newRecording().at("a", 0, syn(client, server, 64, 1)), []string{"unknown [a] []"},
		},
		"a filter that keeps only requests hides the reply": {
			newRecording().at("a", 0, syn(client, server, 64, 1)).at("a", 5000, tcp(client, other, packet.SYN, 77, 0, 64, 2)),
			[]string{"unknown [a] []", "unknown [a] []"},
		},
		"a capture that ran on and shows other traffic makes silence a failure": {
			newRecording().at("a", 0, syn(client, server, 64, 1)).at("a", 5000, packet.Packet{}), []string{"no_reply [a] []"},
		},
		"a reply from the backend's own address is no usable reply": {
			newRecording().at("a e out", 0, syn(client, service, 64, 1)).at("b e in", 0, syn(client, server, 63, 1)).
				at("b e out", 1, synAck(server, client)).at("a e in", 2, synAck(server, client)),
			[]string{"reply_lost [a b] [dst 10.96.0.1 10.0.0.2 a>b] wrong-reply"},
		},
		"without directions, the client's reset shows that it got the untranslated reply": {
			newRecording().at("a", 0, syn(client, service, 64, 1)).at("a", 0.1, syn(client, server, 63, 1)).
				at("a", 1, synAck(server, client)).at("a", 2, tcp(client, server, packet.RST, 5001, 0, 64, 0)),
			[]string{"reply_lost [a] [dst 10.96.0.1 10.0.0.2 a>a] wrong-reply"},
		},
		"a client that repeats its SYN never got the SYN-ACK that its own capture shows": {
			newRecording().at("a e out", 0, syn(client, server, 64, 1)).at("a e in", 1, synAck(server, client)).
				at("a e out", 1000, syn(client, server, 64, 2)).at("a e out", 3000, syn(client, server, 64, 3)),
			[]string{"reply_lost [a] []"},
		},
		"the client's ACK proves a reply that took another way": {
			newRecording().at("a", 0, syn(client, server, 64, 1)).at("a", 2, tcp(client, server, packet.ACK, 5001, 9001, 64, 2)),
			[]string{"ok [a] []"},
		},
		"a host that overhears a flooded frame is not on the path": {
			newRecording().at("a e out", 0, syn(client, server, 64, 1)).at("b e transit", 0, syn(client, server, 64, 1)).
				at("c e in", 0, syn(client, server, 64, 1)),
			[]string{"unknown [a c] []"},
		},
		"each attempt may go to another backend, and the answered one counts": {
			newRecording().at("a p in", 0, syn(client, service, 64, 1)).at("a e out", 0.1, syn(client, other, 63, 1)).
				at("a p in", 1000, syn(client, service, 64, 2)).at("a e out", 1000.1, syn(client, server, 63, 2)).
				at("a e in", 1001, synAck(server, client)).at("a p out", 1001.1, synAck(service, client)),
			[]string{"ok [a] [dst 10.96.0.1 10.0.0.2 a>a]"},
		},
		"a packet that comes round again loops": {loop, []string{"no_reply [a b] [] loops"}},
		"a traceroute's probe is meant to expire": {
			newRecording().at("a e out", 0, syn(client, server, 2, 1)).
				at("a e in", 1, icmpError("10.0.0.9", packet.ICMPTimeExceeded, syn(client, server, 1, 1))).
				at("a e out", 2, tcp("10.0.0.1:4001", server, packet.SYN, 77, 0, 3, 2)),
			[]string{"unknown [a] []", "unknown [a] []"},
		},
		"a low TTL that never counts up is a fault": {
			newRecording().at("a e out", 0, syn(client, server, 2, 1)).
				at("a e in", 1, icmpError("10.0.0.9", packet.ICMPTimeExceeded, syn(client, server, 1, 1))),
			[]string{"rejected [a] []"},
		},
		"a traceroute's last probe is meant to find its port closed": {
			newRecording().at("a e out", 0, lastProbe).at("a e in", 1, portClosed),
			[]string{"unknown [a] []"},
		},
		"a request rejected before it left shows in the error's quote": {
			newRecording().at("a lo in", 0, icmpError("10.0.0.1", packet.ICMPUnreachable, syn(client, service, 64, 1))),
			[]string{"rejected [a] [] unsent"},
		},
		"plain UDP counts where it drew an error": {
			newRecording().at("a e out", 0, datagram(client, server, 1)).at("a e out", 0, datagram(client, other, 2)).
				at("a e in", 1, icmpError("10.0.0.2", packet.ICMPUnreachable, datagram(client, server, 1))),
			[]string{"rejected [a] []"},
		},
		"plain UDP on a named port is followed through a NAT and back": {
			newRecording(80).at("a l in", 0, datagram(client, server, 1)).at("a r out", 0.1, datagram("10.9.9.9:7", server, 1)).
				at("a r in", 1, datagram(server, "10.9.9.9:7", 8)).at("a l out", 1.1, datagram(server, client, 8)),
			[]string{"ok [a] [src 10.0.0.1 10.9.9.9 a>a]"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, f := range flowsOf(test.result()) {
				got = append(got, summary(f))
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestScanWithOneSequenceNumberThroughNAT(t *testing.T) {
	for _, ports := range []int{3, 20, 30000} {
		r := newRecording()
		for port := 1; port <= ports; port++ {
			target, at := fmt.Sprint("10.0.0.2:", port), float64(port)
			r.at("a e out", at, syn("10.0.0.1:4000", target, 64, 54321)).
				at("b e in", at, syn("10.9.9.9:4000", target, 63, 54321)).
				at("b e out", at+.1, tcp(target, "10.9.9.9:4000", packet.RST|packet.ACK, 0, 5001, 64, 0))
		}
		if got := r.result(); got.Flows != ports || got.Rewritten != ports || got.Outcomes[Refused] != ports {
			t.Errorf("%d ports: %d flows, %d rewritten, %d refused", ports, got.Flows, got.Rewritten, got.Outcomes[Refused])
		}
	}
}

func TestProxyHandoffIsLinkedAndNeverMerged(t *testing.T) {
	const client, front, back, server = "10.0.0.1:4000", "10.0.0.2:443", "10.0.0.2:5000", "10.0.0.3:80"
	for _, closedFirst := range []bool{false, true} {
		r := newRecording().at("lb e in", 0, syn(client, front, 64, 1)).at("lb e out", 1, synAck(front, client))
		if closedFirst {
			r.at("lb e in", 2, tcp(client, front, packet.FIN|packet.ACK, 5001, 9001, 64, 2)).
				at("lb e out", 3, tcp(front, client, packet.FIN|packet.ACK, 9001, 5002, 64, 1))
		}
		matches := r.at("lb e out", 5, tcp(back, server, packet.SYN, 777, 0, 64, 9)).result().Index().Matches
		if len(matches) != 2 || (matches[0].Next == matches[1]) == closedFirst || (matches[0].Path.Next != nil) == closedFirst {
			t.Errorf("closed first %v: %d flows, the first handed to %v", closedFirst, len(matches), matches[0].Next)
		}
	}
}

func TestHandoffsAreFoundInALargeCapture(t *testing.T) {
	const connections, front = 8000, "10.0.0.2:443"
	r := newRecording()
	for i := range uint32(connections) {
		client, at, seq := fmt.Sprint("10.0.0.1:", 2000+i), float64(i)*50, 1e6+i
		r.at("lb", at, tcp(client, front, packet.SYN, seq, 0, 64, 1)).
			at("lb", at+0.1, tcp(front, client, packet.SYN|packet.ACK, 9, seq+1, 64, 0)).
			at("lb", at+1, tcp(fmt.Sprint("10.0.0.2:", 2000+i), "10.0.0.3:80", packet.SYN, 2e6+i, 0, 64, 1))
	}
	if got := r.result(); len(got.handoffs) != connections {
		t.Errorf("%d hand-offs", len(got.handoffs))
	}
}

func TestIndexTellsApartConnectionsOnTheSamePorts(t *testing.T) {
	const client, server = "10.0.0.1:4000", "10.0.0.2:80"
	result := newRecording().at("a", 0, syn(client, server, 64, 1)).
		at("a", 9000, tcp(client, server, packet.SYN, 777, 0, 64, 9)).result()
	index, segment := result.Index(), tcp(server, client, packet.ACK, 1, 1, 64, 0)
	for millis, want := range map[int64]*Match{-1: nil, 10: index.Matches[0], 9010: index.Matches[1]} {
		if got, back := index.Find(result.Hosts[0], millis*1e6, &segment); got != want || back != (want != nil) {
			t.Errorf("at %d ms: flow %v, back %v; want %v", millis, got, back, want)
		}
	}
}

func TestLargeCaptureGroupsHealthyFlowsAndKeepsItsTotals(t *testing.T) {
	const flows = 6000
	n := newNetwork(rand.New(rand.NewPCG(1, 3)), 3)
	n.hosts[1].snats = true
	var keys []uint32
	for i := range flows {
		keys = append(keys, n.random.Uint32())
		n.send(simFlow{kind: packet.TCP, key: keys[i-i%2], ids: true, stamps: true, dropAt: 2 * int(scoreIf(i%100 == 0, 1))})
	}
	got, visited := Correlate(n.evidence(), Options{}), 0
	if got.Flows != flows || got.Rewritten != flows || got.Outcomes[NoReply] != flows/100 {
		t.Errorf("%d flows, %d rewritten, %d without reply", got.Flows, got.Rewritten, got.Outcomes[NoReply])
	}
	if last := got.Paths[len(got.Paths)-1]; len(got.Paths) != 4 || !last.Mixed || last.Count != flows-flows/100 {
		t.Errorf("%d paths, the last of %d flows; want one for each failing client, then all the rest", len(got.Paths),
			last.Count)
	}
	err := got.EachFlow(func(f *Flow, path *Path) error {
		if want := firstPort + visited; int(f.Hops[0].Src.Port) != want || path.Outcome != f.Outcome {
			return fmt.Errorf("flow %d is from port %d, on a path that is %v", visited, f.Hops[0].Src.Port, path.Outcome)
		}
		visited++
		return nil
	})
	if err != nil || visited != flows {
		t.Errorf("visited %d flows: %v", visited, err)
	}
}

func TestAPathSaysWhetherItsQuestionsDiffer(t *testing.T) {
	for second, want := range map[string]bool{"a.example": false, "b.example": true} {
		r := newRecording()
		for i, name := range []string{"a.example", second} {
			query := datagram("10.0.0.1:4000", "10.0.0.2:53", uint16(i))
			query.Kind, query.DNSID, query.Question, query.QuestionType = packet.DNS, uint16(i), []byte(name), 1
			r.at("a e out", float64(i), query)
		}
		if paths := r.result().Paths; len(paths) != 1 || paths[0].Count != 2 || paths[0].OtherQuestions != want {
			t.Errorf("a.example and %s give %+v", second, paths[0])
		}
	}
}

func TestFilesOfOneHostAreOrderedWhicheverIsReadFirst(t *testing.T) {
	seen := map[string]packet.Packet{"veth1": syn("10.1.0.5:4000", "10.96.0.1:80", 64, 1),
		"cni0": syn("10.1.0.5:4000", "10.1.1.7:80", 64, 1)}
	for _, files := range [][]string{{"veth1", "cni0"}, {"cni0", "veth1"}} {
		r := newRecording()
		for _, iface := range files {
			r.at("a "+iface+" in", 0, seen[iface])
			delete(r.sources, "a")
		}
		if got := r.result().Paths[0].Hops[0].Iface; got != "veth1" {
			t.Errorf("read as %v, the path starts at %s", files, got)
		}
	}
}
