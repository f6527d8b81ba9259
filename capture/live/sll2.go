package live

import (
	"bytes"
	"encoding/binary"
	"math"
	"net"

	"synpath/capture/packet"
	"synpath/capture/stream"
)

var be = binary.BigEndian

// Values of a cooked header.
const (
	toThisHost       = 0
	toOtherHost      = 3
	outgoing         = 4
	hardwareEthernet = 1
	hardwareNone     = 0xfffe
)

// sll2Header is a Linux cooked v2 header.
type sll2Header struct {
	etherType, hardware   uint16
	ifIndex               uint32
	packetType, sourceLen uint8
	source                [8]byte // holds anything past sourceLen
}

func (c *sll2Header) put(b []byte) {
	size := min(c.sourceLen, 8)
	be.PutUint64(b[12:], be.Uint64(c.source[:])&^(math.MaxUint64>>(8*size)))
	be.PutUint32(b[8:], uint32(c.hardware)<<16|uint32(c.packetType)<<8|uint32(size))
	be.PutUint64(b, uint64(c.etherType)<<48|uint64(c.ifIndex))
}

// SLL2Encoder gives frames from tcpdump or libpcap the cooked v2 header that the stream carries.
type SLL2Encoder struct {
	// Interface is where the frames were captured. Its MAC tells their direction.
	Interface net.Interface
	packet    stream.Packet
}

// Encode returns nil for a frame that it cannot read. The packet is valid until the next call.
func (c *SLL2Encoder) Encode(link packet.LinkType, frame []byte, wireLen int, time int64) *stream.Packet {
	p := &c.packet
	p.Time, p.WireLen = time, max(wireLen, len(frame))
	if link == packet.LinkCooked2 && len(frame) >= stream.CookedLen {
		p.Data = append(p.Data[:0], frame...)
		return p
	}
	header, size := c.read(link, frame)
	if header.etherType == 0 {
		return nil
	}
	header.ifIndex = uint32(c.Interface.Index)
	p.Data = append(append(p.Data[:0], make([]byte, stream.CookedLen)...), frame[size:]...)
	header.put(p.Data)
	p.WireLen += stream.CookedLen - size
	return p
}

// read returns what a frame's link header says, and its length.
func (c *SLL2Encoder) read(link packet.LinkType, b []byte) (sll2Header, int) {
	if len(b) < 20 {
		return sll2Header{}, 0
	}
	switch link {
	case packet.LinkCooked:
		return sll2Header{
			etherType: be.Uint16(b[14:]), hardware: be.Uint16(b[2:]), packetType: b[1], source: [8]byte(b[6:]), sourceLen: b[5],
		}, 16
	case packet.LinkEthernet:
		header := sll2Header{etherType: be.Uint16(b[12:]), hardware: hardwareEthernet, source: [8]byte(b[6:]), sourceLen: 6}
		if own := c.Interface.HardwareAddr; bytes.Equal(b[6:12], own) {
			header.packetType = outgoing
		} else if unicast := b[0]&1 == 0; unicast && own != nil && !bytes.Equal(b[:6], own) {
			header.packetType = toOtherHost
		}
		return header, 14
	case packet.LinkNull, packet.LinkLoop:
		return c.bare(b[4:]), 4
	case packet.LinkRaw, packet.LinkRawLegacy, packet.LinkRawOpenBSD:
		return c.bare(b), 0
	}
	return sll2Header{}, 0
}

func (c *SLL2Encoder) bare(ip []byte) sll2Header {
	header := sll2Header{etherType: etherIPv4, hardware: hardwareNone, packetType: toThisHost}
	if ip[0]>>4 == 6 {
		header.etherType = etherIPv6
	}
	return header
}
