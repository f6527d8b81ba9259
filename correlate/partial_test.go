package correlate

import (
	"fmt"
	"testing"

	"synpath/capture/packet"
)

// thrice records a request and its two repeats.
func (r *recording) thrice(place string, millis float64, p packet.Packet) *recording {
	for _, later := range []float64{0, 1000, 3000} {
		r.at(place, millis+later, p)
		p.ID++
		p.EchoSeq++
	}
	return r
}

func TestHalves(t *testing.T) {
	const client, neighbour, public, server, skew = "10.0.0.1:4000", "10.0.0.3:4001", "192.0.2.1:5000", "192.0.2.9:80", 777_777
	const masqueraded, renumbered = "src 10.0.0.1 192.0.2.1 ", " seq 5000 900000 "
	inside, outside := syn(client, server, 64, 1), tcp(public, server, packet.SYN, 900_000, 0, 63, 4242)
	answer := func(to packet.Packet) packet.Packet {
		return tcp(server, fmt.Sprint(to.Src, ":", to.SrcPort), packet.SYN|packet.ACK, 123_456_789, to.Seq+1, 64, 0)
	}
	asks := func(src string, id uint16) packet.Packet {
		p := query(src, "192.0.2.9:53", "x.org")
		p.DNSID = id
		return p
	}
	scrubbed := func(p packet.Packet, ttl uint8, id uint16) packet.Packet {
		p.TTL, p.ID, p.Known = ttl, id, p.Known|packet.HasTTL|packet.HasID
		return p
	}
	ping := func(src string, ttl uint8, id uint16) packet.Packet {
		return echo(packet.EchoRequest, src, "192.0.2.9", ttl, id)
	}
	for name, test := range map[string]struct {
		*recording
		want []string
	}{
		"a SYN goes into a firewall, and another comes out": {
			newRecording().thrice("a l in", 0, inside).thrice("a r out", 0.3, outside),
			[]string{"no_reply [a] [" + masqueraded + "a>a" + renumbered + "a>a]"},
		},
		"so does a query": {
			newRecording().at("a l in", 0, scrubbed(asks(client, 2), 64, 1)).
				at("a r out", 0.3, scrubbed(asks(public, 2), 63, 99)),
			[]string{"unknown [a] [" + masqueraded + "a>a]"},
		},
		"and a ping": {
			newRecording().thrice("a l in", 0, ping("10.0.0.1", 64, 1)).thrice("a r out", 0.3, ping("192.0.2.1", 63, 99)),
			[]string{"no_reply [a] [" + masqueraded + "a>a]"},
		},
		"a host's own request has a new TTL": {
			newRecording().thrice("a l in", 0, inside).thrice("a r out", 0.05, scrubbed(outside, 64, 9)),
			[]string{"no_reply [a] []", "no_reply [a] [] lookalike"},
		},
		"a proxy answers first": {
			newRecording().at("a l in", 0, inside).at("a l out", 0.02, answer(inside)).at("a r out", 0.3, outside),
			[]string{"ok [a] []", "unknown [a] []"},
		},
		"two clients of one server are not halves": {
			newRecording().thrice("a", 0, inside).thrice("a", 0.02, tcp(neighbour, server, packet.SYN, 900_000, 0, 64, 4242)),
			[]string{"no_reply [a] []", "no_reply [a] []"},
		},
		"the timestamp outlives a new id and sequence number": {
			newRecording().at("a", 0, stamped(inside, 7_000_000)).at("b", skew, stamped(outside, 7_000_000)),
			[]string{"unknown [a b] [" + masqueraded + "a>b" + renumbered + "a>b]"},
		},
		"so may the server's sequence number": {
			newRecording().at("a", 0, inside).at("a", 9, answer(inside)).at("b", skew, outside).at("b", skew+1, answer(outside)),
			[]string{"ok [a b] [" + masqueraded + "a>b" + renumbered + "a>b]"},
		},
		"with neither, the first half is in doubt": {
			newRecording().thrice("a e out", 0, inside).thrice("b e in", skew, outside),
			[]string{"no_reply [a] [] lookalike", "no_reply [b] []"},
		},
		"but not if the second starts at its own sender": {
			newRecording().thrice("a e out", 0, inside).thrice("b e out", 0, scrubbed(outside, 64, 9)),
			[]string{"no_reply [a] []", "no_reply [b] []"},
		},
		"a match that is not the only one joins nothing": {
			newRecording().thrice("a l in", 0, inside).thrice("a l in", 0.1, tcp(neighbour, server, packet.SYN, 77, 0, 64, 9)).
				thrice("a r out", 0.3, outside),
			[]string{"no_reply [a] []", "no_reply [a] [] lookalike", "no_reply [a] [] lookalike"},
		},
		"a query is followed by its id in text": {
			newRecording().at("a e out", 0, asks(client, 31337)).at("b e in", skew, asks(public, 31337)),
			[]string{"unknown [a b] [" + masqueraded + "a>b]"},
		},
		"two clients may ask the same": {
			newRecording().at("a e out", 0, asks(client, 31337)).at("b e out", 0, asks(neighbour, 31337)),
			[]string{"unknown [a] []", "unknown [b] []"},
		},
		"and their server see both": {
			newRecording().at("a", 0, asks(client, 31337)).at("b", 1, asks(client, 31337)).at("b", 30, asks(neighbour, 31337)),
			[]string{"unknown [a b] []", "unknown [b] []"},
		},
	} {
		t.Run(name, func(t *testing.T) { test.expect(t, test.want...) })
	}
}

func TestFailedHalvesAreJoinedInALargeCapture(t *testing.T) {
	const flows, server = 4000, "192.0.2.9:80"
	r := newRecording()
	for i := range uint32(flows) {
		at := float64(i) * 7
		r.thrice("a l in", at, tcp(fmt.Sprint("10.0.0.1:", 2000+i), server, packet.SYN, 1e6+i, 0, 64, 1)).
			thrice("a r out", at+0.1, tcp(fmt.Sprint("192.0.2.1:", 9000+i), server, packet.SYN, 2e6+i, 0, 63, 9))
	}
	if got := r.result(); got.Flows != flows || got.Rewritten != flows {
		t.Errorf("%d flows, %d rewritten", got.Flows, got.Rewritten)
	}
}
