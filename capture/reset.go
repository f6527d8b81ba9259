package capture

import "synpath/capture/packet"

// ResetSighting is a RST that is not the refusal of a SYN, at one place.
type ResetSighting struct {
	Time     int64
	Src, Dst Endpoint
	Point    uint32 // see Sightings.Point
	Seq      uint32
	HasSeq   bool
	TTL      uint8 // 0 if unknown
}

func (r *Recorder) addReset(time int64, p *packet.Packet) {
	if refusal := p.Seq == 0 && p.Flags&packet.ACK != 0; refusal {
		return
	}
	r.kept++
	src, dst := Endpoint{r.addrs.of(p.Src), p.SrcPort}, Endpoint{r.addrs.of(p.Dst), p.DstPort}
	r.resets = append(r.resets, ResetSighting{time, src, dst, r.point(p), p.Seq, p.Known.Has(packet.HasSeq), p.TTL})
}
