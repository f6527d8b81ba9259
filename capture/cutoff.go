package capture

import "synpath/capture/packet"

// Cutoff is a RST in the name of a side that has sent no data, to one that has completed the handshake and not yet closed.
type Cutoff struct {
	StreamKey
	Side  int // the StreamSide in whose name it was sent
	Time  int64
	Point uint32 // see Sightings.Point
	TTL   uint8  // 0 if unknown
}

func (r *Recorder) noteCutoff(time int64, p *packet.Packet) {
	if r.streams.used == 0 {
		return
	}
	key, side := r.streamKey(p)
	_, stream := r.streams.locate(key)
	if stream == nil {
		return
	}
	own, other := &stream.Sides[side], &stream.Sides[1-side]
	// Its sequence number gives away data that the capture missed. A FIN counts as one byte.
	hadSent := own.Largest > 0 || other.Absolute && p.Known.Has(packet.HasSeq) && p.Seq-other.FirstAck > 1
	if other.Seen && !other.sentFIN && !hadSent && !own.CutOff {
		own.CutOff = true
		r.cutoffs = append(r.cutoffs, Cutoff{StreamKey: key, Side: side, Time: time, Point: r.point(p), TTL: p.TTL})
	}
}
