package diagnose

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/forward"
)

// wire builds flows between hosts whose captures have no state, interfaces or directions.
type wire struct {
	evidence capture.Evidence
	result   correlate.Result
	points   []*capture.Point
}

func newWire(hosts int) *wire {
	w := &wire{}
	for i := range hosts {
		h := &capture.Host{Name: fmt.Sprint("h", i), Index: i}
		h.Sources = []*capture.Source{{Host: h}}
		w.evidence.Hosts, w.points = append(w.evidence.Hosts, h), append(w.points, &capture.Point{Host: h})
	}
	return w
}

// send adds a path from one host, which reaches another from a new source with a new TTL, or fails if that is negative.
func (w *wire) send(from, to int, src, newSrc, dst capture.Endpoint, ttl uint8) *correlate.Path {
	p := &correlate.Path{Count: 1, Flow: correlate.Flow{Proto: correlate.TCP, Outcome: correlate.NoReply, Attempts: 1}}
	p.Origin.Src, p.Origin.Dst = src, dst
	p.Hops = []correlate.Hop{{Point: w.points[from], Src: src, Dst: dst, HasTTL: ttl > 0, TTL: 64, Seen: 1}}
	if to >= 0 {
		p.Outcome, p.Hops = correlate.OK, append(p.Hops,
			correlate.Hop{Point: w.points[to], Src: newSrc, Dst: dst, HasTTL: ttl > 0, TTL: ttl, Seen: 1})
	}
	if src != newSrc {
		p.Rewrites = []correlate.Rewrite{{Field: correlate.Src, From: src, To: newSrc, After: w.points[from].Host,
			Before: w.points[to].Host, Hop: 1}}
	}
	w.result.Paths = append(w.result.Paths, p)
	return p
}

func (w *wire) diagnose() *Diagnosis { return Diagnose(&w.evidence, &w.result, capture.Ranges{}) }

func TestBridgeSNATBetweenTwoCaptures(t *testing.T) {
	for _, c := range []struct {
		name, newSrc, dst string
		ttl               uint8 // 0 if the capture has none
		want              string
	}{
		{"bridged", "192.168.122.1:1024", "10.244.2.2:80", 64, "!bridge-snat"},
		{"routed", "192.168.122.1:1024", "10.244.2.2:80", 63, ""},
		{"a firewall that keeps the TTL", "203.0.113.9:1024", "198.51.100.1:80", 64, ""},
		{"the same, between private networks", "10.9.0.1:1024", "10.9.0.2:80", 64, ""},
		{"only the port", "192.168.122.9:1024", "10.244.2.2:80", 64, ""},
		{"no TTL, on one subnet", "192.168.122.1:1024", "192.168.122.66:80", 0, "!bridge-snat"},
		{"no TTL, to another subnet", "192.168.122.1:1024", "10.244.2.2:80", 0, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := newWire(2)
			w.send(0, 1, endpoint("192.168.122.9:40000"), endpoint(c.newSrc), endpoint(c.dst), c.ttl)
			expect(t, w.diagnose(), c.want)
		})
	}
}

func TestACaptureOnTheUplinkIsNotBlamedForTheInternet(t *testing.T) {
	client, public := endpoint("192.168.1.5:40000"), endpoint("203.0.113.9:40000")
	for replyTTL, want := range map[uint8]string{52: "lost-between-hosts h1", 116: "lost-between-hosts h1", 63: "lost-in-host h1",
		255: "lost-in-host h1"} {
		w := newWire(2)
		answered := w.send(0, 1, client, public, endpoint("198.51.100.1:443"), 63)
		answered.ReplyHops = []correlate.Hop{{Point: w.points[1], Src: endpoint("198.51.100.1:443"), Dst: public, HasTTL: true,
			TTL: replyTTL, Seen: 1}}
		w.send(0, 1, client, public, endpoint("198.51.100.2:443"), 63).Outcome = correlate.NoReply
		expect(t, w.diagnose(), want)
	}
}

func TestALowTTLBetweenTwoCapturesIsNoLoop(t *testing.T) {
	src := endpoint("10.1.0.2:40000")
	for ttl, want := range map[uint8]string{1: "low-ttl", 60: "routing-loop"} {
		w := newWire(2)
		p := w.send(0, 1, src, src, endpoint("10.2.0.2:80"), ttl)
		p.Outcome, p.ICMP = correlate.Rejected, &correlate.ICMP{At: w.points[1], From: ip("10.3.0.1"),
			Type: packet.ICMPTimeExceeded}
		expect(t, w.diagnose(), want)
	}
}

func TestALowTTLAtTheStartIsNamed(t *testing.T) {
	w, client := newWire(1), endpoint("10.0.0.1:40000")
	p := w.send(0, -1, client, client, endpoint("10.0.9.2:80"), 1)
	p.Outcome, p.Reply, p.Hops[0].TTL = correlate.Rejected, correlate.ICMPError, 2
	p.ICMP = &correlate.ICMP{Type: packet.ICMPTimeExceeded, From: ip("10.0.1.1"), At: w.points[0]}
	expect(t, w.diagnose(), "low-ttl h0", "a TTL of only 2")
}

func TestBadChecksumCountsOnlyOnTheReceiver(t *testing.T) {
	for at, want := range []string{"", "!tunnel-checksum h1"} {
		w := newWire(2)
		for _, point := range w.points {
			point.Tunnel = capture.Tunnel{Kind: packet.VXLAN, Port: 4789, Src: ip("172.16.0.1"), Dst: ip("172.16.0.2")}
		}
		src := endpoint("10.244.1.5:40000")
		p := w.send(0, 1, src, src, endpoint("10.244.2.7:80"), 64)
		p.Attempts, p.Hops[0].Seen, p.Hops[1].Seen, p.Hops[at].BadChecksums = 7, 7, 7, 6
		expect(t, w.diagnose(), want)
	}
}

func TestAnAddressThatMovedIsNoConflict(t *testing.T) {
	for later, want := range map[time.Duration]string{time.Millisecond: "!arp-conflict h0", time.Minute: ""} {
		w := newWire(1)
		out, in := &capture.Point{Host: w.points[0].Host, Dir: packet.Out}, &capture.Point{Host: w.points[0].Host, Dir: packet.In}
		shared, at := ip("fd00::50"), int64(later)
		w.evidence.Neighbours = []capture.Neighbour{
			{Point: out, Sender: ip("fd00::2"), Target: shared, Count: 1},
			{Point: in, Answer: true, Sender: shared, Target: shared, MAC: packet.MAC{2, 1}, Count: 1},
			{Point: in, Answer: true, Sender: shared, Target: shared, MAC: packet.MAC{2, 2}, Count: 1, First: at, Last: at},
		}
		expect(t, w.diagnose(), want)
	}
}

// busyCluster has 200 hosts. A third of its paths are rewritten by a router, and one in twenty fails.
func busyCluster(paths int) *wire {
	w, random := newWire(200), rand.New(rand.NewPCG(1, 2))
	pod := func(node int) capture.Endpoint {
		return capture.Endpoint{Addr: ip("10.128.0.2") + capture.Addr(node<<8+random.IntN(30)), Port: 80}
	}
	for i := range paths {
		from := random.IntN(200)
		to := (from + 1 + random.IntN(199)) % 200
		switch src, dst := pod(from), pod(to); {
		case i < paths/20:
			w.send(from, -1, src, src, dst, 63)
		case i%3 == 0:
			w.send(from, to, src, endpoint("192.168.122.1:1024"), dst, 63)
		default:
			w.send(from, to, src, src, dst, 63)
		}
	}
	return w
}

func TestManyFailuresMakeFewFindings(t *testing.T) {
	d, explained := busyCluster(20_000).diagnose(), 0
	for _, f := range d.Findings {
		explained += len(f.Paths)
		if len(f.Evidence) > 8 {
			t.Errorf("%d lines of evidence", len(f.Evidence))
		}
	}
	if len(d.Findings) != maxMinorPlaces+1 || explained != 1000 {
		t.Errorf("%d findings for %d paths:\n%s", len(d.Findings), explained, words(d))
	}
	if last := forward.Last(d.Findings); last.Host != "" || !strings.Contains(last.Summary.String(), "more of this kind") {
		t.Errorf("the last finding should stand for the other hosts: %+v", last.Summary)
	}
}

func BenchmarkDiagnose(b *testing.B) {
	w := busyCluster(100_000)
	for b.Loop() {
		w.diagnose()
	}
}

// BenchmarkDiagnoseWithState walks 10,000 distinct paths that firewalld rejects.
func BenchmarkDiagnoseWithState(b *testing.B) {
	evidence := load(b, recordingDir(b, "firewalld-nftables"))
	result := correlate.Correlate(evidence, correlate.Options{})
	for port := range uint16(10_000) {
		path := *result.Paths[0]
		path.Hops, path.Origin.Dst.Port = slices.Clone(path.Hops), 20_000+port
		for i := range path.Hops {
			path.Hops[i].Dst.Port = path.Origin.Dst.Port
		}
		result.Paths = append(result.Paths, &path)
	}
	for b.Loop() {
		Diagnose(evidence, result, capture.Ranges{})
	}
}

func TestATunnelsSNATIsPointedOut(t *testing.T) {
	w, src := newWire(2), endpoint("10.244.1.5:40000")
	for i, outer := range []string{"172.16.0.9", "172.16.0.1"} {
		w.points[i].Tunnel = capture.Tunnel{Kind: packet.VXLAN, Port: 4789, Src: ip(outer), Dst: ip("172.16.0.2")}
	}
	w.send(0, 1, src, src, endpoint("10.244.2.7:80"), 64).Outcome = correlate.NoReply
	if got := words(w.diagnose()); !strings.Contains(got,
		"outer source is rewritten from 172.16.0.9 to 172.16.0.1 between h0 and h1") {
		t.Error(got)
	}
}

func TestOfTwoDNATsTheOneNotUndoneIsBlamed(t *testing.T) {
	w, client := newWire(2), endpoint("10.1.0.2:40000")
	front, middle, server := endpoint("10.1.0.1:80"), endpoint("10.2.0.2:80"), endpoint("10.3.0.2:80")
	p := w.send(0, 1, client, client, front, 63)
	first, second := w.points[0].Host, w.points[1].Host
	p.Rewrites = []correlate.Rewrite{{From: front, To: middle, After: first, Before: first, Hop: 1},
		{From: middle, To: server, After: second, Before: second, Hop: 2}}
	p.Outcome, p.WrongReply, p.ReplyHops = correlate.ReplyLost, true, []correlate.Hop{{Point: w.points[0], Src: server,
		Dst: client}}
	expect(t, w.diagnose(), "reply-not-translated h1")
	p.Rewrites = p.Rewrites[:1]
	expect(t, w.diagnose(), "reply-not-translated", "If a NAT lies between")
}
