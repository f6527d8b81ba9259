package capture

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"synpath/capture/packet"
)

func segment(port uint16, fromServer bool, seq, ack, payload uint32) *packet.Packet {
	p := &packet.Packet{Kind: packet.TCP}
	p.Src, p.Dst, p.SrcPort, p.DstPort = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("2001:db8::2"), port, 80
	if fromServer {
		p.Src, p.Dst, p.SrcPort, p.DstPort = p.Dst, p.Src, p.DstPort, p.SrcPort
	}
	p.Flags, p.Seq, p.Ack, p.Payload, p.Known = packet.ACK, seq, ack, payload, packet.HasSeq|packet.HasAck
	return p
}

func startRecording() (*Collector, *Recorder, *Source) {
	collector := NewCollector()
	recorder, source := collector.NewRecorder(), &Source{Host: collector.Host("a")}
	recorder.Use(source)
	return collector, recorder, source
}

// The slow, obvious way is a map from each connection to its highest byte.
func TestStreamTableAgreesWithAMap(t *testing.T) {
	collector, recorder, _ := startRecording()
	random, ends := rand.New(rand.NewPCG(1, 1)), map[uint16]uint32{}
	for i := range int64(50_000) {
		port, size := uint16(1000+random.IntN(5000)), 1+random.Uint32N(1400)
		recorder.Add(i, segment(port, false, ends[port], 1, size))
		ends[port] += size
	}
	recorder.Close()
	want := map[StreamKey]uint32{}
	for port, end := range ends {
		p := segment(port, false, 0, 0, 0)
		key, _ := StreamKeyOf(0, Endpoint{AddrOf(p.Src), port}, Endpoint{AddrOf(p.Dst), 80})
		want[key] = end
	}
	for _, chunk := range collector.Evidence().Sightings.Streams {
		for _, stream := range chunk {
			if stream.Sides[0].End != want[stream.StreamKey] {
				t.Fatalf("%+v should end at %d", stream, want[stream.StreamKey])
			}
			delete(want, stream.StreamKey)
		}
	}
	if len(want) > 0 {
		t.Errorf("%d connections have no stream", len(want))
	}
}

func TestResendsAreCountedWhereverTheFileIsRotated(t *testing.T) {
	for rotateAt := range 5 {
		collector, recorder, source := startRecording()
		for i := range 5 {
			if i == rotateAt {
				recorder.Break()
				recorder.Use(source)
			}
			for sighting := range int64(2) { // a second sighting of a segment is no resend
				recorder.Add(int64(i)*300e6+sighting*1e3, segment(4000, true, 501, 101, 1448))
			}
		}
		recorder.Close()
		streams := collector.Evidence().Sightings.Streams[0]
		if len(streams) == 2 && !streams[0].Extend(&streams[1]) {
			t.Fatalf("rotated at %d: the second file's stream does not continue the first's", rotateAt)
		}
		if got := streams[0].Sides[1]; got.Resends != 4 || got.ResentSeq != 501 || got.ResentSize != 1448 {
			t.Errorf("rotated at %d: %+v", rotateAt, got)
		}
	}
}

func TestLargestAckedNeedsNoPauseInTheData(t *testing.T) {
	type sent struct {
		byServer          bool
		seq, ack, payload uint32
	}
	for name, test := range map[string]struct {
		segments []sent
		want     uint16
	}{
		"acknowledged with more in flight": {[]sent{{false, 1, 1, 1440}, {false, 1441, 1, 1440}, {true, 1, 1441, 0}}, 1440},
		"only the small one":               {[]sent{{false, 1, 1, 5}, {true, 1, 6, 0}, {false, 6, 1, 1440}, {true, 1, 6, 0}}, 5},
		"a larger one follows":             {[]sent{{false, 1, 1, 2896}, {true, 1, 1449, 0}, {false, 2897, 1, 5792}}, 2896},
		"resent with more":                 {[]sent{{false, 1, 1, 100}, {false, 1, 1, 1440}, {true, 1, 101, 0}}, 0},
		"no answer":                        {[]sent{{false, 1 << 31, 1, 1440}}, 0},
	} {
		for rotateAt := range test.segments {
			collector, recorder, source := startRecording()
			for i, s := range test.segments {
				if i == rotateAt {
					recorder.Break()
					recorder.Use(source)
				}
				recorder.Add(int64(i), segment(4000, s.byServer, s.seq, s.ack, s.payload))
			}
			recorder.Close()
			streams := collector.Evidence().Sightings.Streams[0]
			if len(streams) == 2 {
				streams[0].Extend(&streams[1])
			}
			if got := streams[0].Sides[0].LargestAcked(&streams[0].Sides[1]); got > test.want ||
				rotateAt == 0 && got != test.want {
				t.Errorf("%s, rotated at %d: %d bytes got through, want %d", name, rotateAt, got, test.want)
			}
		}
	}
}

func TestSegmentsDoNotAllocate(t *testing.T) {
	_, recorder, _ := startRecording()
	p := segment(4000, false, 1, 1, 100)
	if allocations := testing.AllocsPerRun(100, func() { recorder.Add(0, p) }); allocations != 0 {
		t.Errorf("%v allocations for a segment", allocations)
	}
}

func TestBytesAreCountedPastFourGigabytes(t *testing.T) {
	collector, recorder, _ := startRecording()
	const seconds, step = 12, 1 << 30
	for i := range uint32(seconds) { // as thinning leaves a fast transfer
		recorder.Add(int64(i)*2e9, segment(4000, false, 7+i*step, 1, 1000))
	}
	recorder.Close()
	if got, want := collector.Evidence().Sightings.Streams[0][0].Sides[0].Bytes(), int64((seconds-1)*step+1000); got != want {
		t.Errorf("%d bytes, want %d", got, want)
	}
}
