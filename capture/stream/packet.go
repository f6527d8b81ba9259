package stream

import (
	"encoding/binary"
	"errors"
)

// CookedLen is the length of the Linux cooked v2 header that every Packet starts with.
const CookedLen = 20

// Packet is one captured frame.
type Packet struct {
	Time    int64 // Unix nanoseconds on the host's clock
	WireLen int
	Data    []byte
}

// IfIndex returns the index of the interface that the packet was seen on, or 0.
func (p *Packet) IfIndex() uint32 { return binary.BigEndian.Uint32(p.Data[4:]) }

// AppendTo adds the packet to the body of a KindPackets frame.
func (p *Packet) AppendTo(body []byte) []byte {
	body = le.AppendUint64(body, uint64(p.Time))
	body = le.AppendUint32(body, uint32(p.WireLen))
	body = le.AppendUint16(body, uint16(len(p.Data)))
	return append(body, p.Data...)
}

// SendPackets writes a batch of packets. The host's own namespace is 0.
func (w *Writer) SendPackets(namespace uint32, batch []byte) error {
	if namespace == 0 {
		return w.Send(KindPackets, batch)
	}
	return w.Send(KindInnerPackets, le.AppendUint32(nil, namespace), batch)
}

// SplitInner splits the body of a KindInnerPackets frame.
func SplitInner(body []byte) (namespace uint32, batch []byte, err error) {
	if len(body) < 4 {
		return 0, nil, errBadPacket
	}
	return le.Uint32(body), body[4:], nil
}

var errBadPacket = errors.New("the stream holds a malformed packet record")

// EachPacket calls visit for each packet in the body of a KindPackets frame.
func EachPacket(body []byte, visit func(*Packet) error) error {
	const recordLen = 14
	var p Packet
	for len(body) > 0 {
		if len(body) < recordLen {
			return errBadPacket
		}
		size := int(le.Uint16(body[12:]))
		p.Time, p.WireLen = int64(le.Uint64(body)), int(int32(le.Uint32(body[8:])))
		if size < CookedLen || recordLen+size > len(body) || p.WireLen < size || p.Time < 0 {
			return errBadPacket
		}
		p.Data, body = body[recordLen:recordLen+size], body[recordLen+size:]
		if err := visit(&p); err != nil {
			return err
		}
	}
	return nil
}
