package packet

// DecodePayload is Decode for a frame whose link layer the caller has read. Its payload starts at an offset, and is
// what the EtherType says. An EtherType of 0 gives the Kind Other.
func (d *Decoder) DecodePayload(link Link, etherType uint16, frame []byte, at, wireLen int) *Packet {
	d.Kind, d.Link, d.HeaderLen, d.Tunnel = Other, link, 0, Tunnel{}
	d.frame, d.missing, d.depth = frame, max(wireLen-len(frame), 0), 0
	d.network(etherType, at)
	return &d.Packet
}
