package pcapfile

import (
	"io"
	"iter"
	"math/bits"
	"strings"

	"synpath/capture/packet"
)

const (
	blockInterface  = 1
	blockOldPacket  = 2
	blockSimple     = 3
	blockNames      = 4
	blockStatistics = 5
	blockPacket     = 6

	byteOrderMagic = 0x1a2b3c4d
	blockFraming   = 12 // type, length, and the length again
	packetFixedLen = 20

	optionComment    = 1
	optionName       = 2 // of an interface
	optionResolution = 9
	optionFilter     = 11
	optionOffset     = 14
	optionFlags      = 2 // of a packet
	optionStart      = 2 // of statistics
	optionStop       = 3
	optionDropped    = 5

	flagInbound     = 1
	flagOutbound    = 2
	flagPromiscuous = 4 << 2
)

func (r *Reader) nextBlock() (*Frame, error) {
	for r.Offset() < r.stop {
		kind, body, err := r.block()
		if err != nil {
			return nil, err
		}
		switch kind {
		case blockPacket, blockOldPacket:
			return r.packetBlock(kind, body)
		case blockSimple:
			return r.simpleBlock(body)
		case blockSection:
			r.section = nil
		case blockInterface:
			if len(body) < 8 {
				return nil, r.damaged("an interface block of %d bytes", len(body))
			}
			r.interfaceBlock(body)
		case blockStatistics:
			r.statisticsBlock(body)
		}
	}
	return nil, io.EOF
}

func (r *Reader) block() (kind uint32, body []byte, err error) {
	if err := r.fill(blockFraming); err != nil {
		return 0, nil, err
	}
	if kind = r.uint32(r.unread); kind == blockSection && r.uint32(r.unread[8:]) != byteOrderMagic {
		if r.swapped = !r.swapped; r.uint32(r.unread[8:]) != byteOrderMagic {
			return 0, nil, r.damaged("a section without its byte-order mark")
		}
	}
	size := r.uint32(r.unread[4:])
	if size < blockFraming || size > maxRecord {
		return 0, nil, r.damaged("a block of %d bytes", size)
	}
	if err := r.fill(int(size)); err != nil {
		return 0, nil, err
	}
	body, r.unread = r.unread[8:size-4], r.unread[size:]
	return kind, body, nil
}

func (r *Reader) packetBlock(kind uint32, body []byte) (*Frame, error) {
	if len(body) < packetFixedLen {
		return nil, r.damaged("a packet block of %d bytes", len(body))
	}
	index, captured := r.uint32(body), uint64(r.uint32(body[12:]))
	if kind == blockOldPacket {
		index = uint32(r.uint16(body))
	}
	if uint64(index) >= uint64(len(r.section)) {
		return nil, r.damaged("a packet on interface %d, which the file does not describe", index)
	}
	if captured > uint64(len(body)-packetFixedLen) {
		return nil, r.damaged("a packet longer than its block")
	}
	frame := &r.frame
	frame.Interface, frame.Dir = r.section[index], packet.NoDirection
	frame.Time, frame.WireLen = r.time(frame.Interface, body[4:]), int(r.uint32(body[16:]))
	frame.Data = body[packetFixedLen : packetFixedLen+captured]
	if options := packetFixedLen + padded(int(captured)); options < len(body) {
		frame.Dir = r.direction(body[options:])
	}
	return frame, nil
}

func (r *Reader) direction(options []byte) packet.Direction {
	const directionBits, receptionBits = 3, 7 << 2
	for code, value := range r.options(options) {
		if code != optionFlags || len(value) != 4 {
			continue
		}
		switch flags := r.uint32(value); {
		case flags&directionBits == flagOutbound:
			return packet.Out
		case flags&directionBits == flagInbound && flags&receptionBits == flagPromiscuous:
			return packet.Transit
		case flags&directionBits == flagInbound:
			return packet.In
		}
	}
	return packet.NoDirection
}

// simpleBlock reads a packet that has no time. It gets the last packet's.
func (r *Reader) simpleBlock(body []byte) (*Frame, error) {
	if len(body) < 4 || len(r.section) == 0 {
		return nil, r.damaged("a simple packet block without a length or an interface")
	}
	frame, wire := &r.frame, r.uint32(body)
	frame.Interface, frame.Dir, frame.WireLen = r.section[0], packet.NoDirection, int(wire)
	captured := min(wire, uint32(len(body)-4))
	if snap := frame.Interface.snapLen; snap != 0 {
		captured = min(captured, snap)
	}
	frame.Data = body[4 : 4+captured]
	return frame, nil
}

func (r *Reader) interfaceBlock(body []byte) {
	iface := &Interface{Link: packet.LinkType(r.uint16(body)), Index: len(r.section), snapLen: r.uint32(body[4:]), ticksPerSecond: 1e6}
	r.lateInterface = r.frame.Interface != nil
	for code, value := range r.options(body[8:]) {
		switch {
		case code == optionName:
			iface.Name = strings.TrimRight(string(value), "\x00")
		case code == optionFilter && len(value) > 1 && value[0] == 0:
			iface.Filter = strings.TrimRight(string(value[1:]), "\x00")
		case code == optionResolution && len(value) == 1:
			iface.ticksPerSecond = ticksPerSecond(value[0])
		case code == optionOffset && len(value) == 8:
			high, low := r.uint32(value[4:]), r.uint32(value)
			if r.swapped {
				high, low = low, high
			}
			iface.offsetSeconds = int64(high)<<32 | int64(low)
		}
	}
	r.section, r.Interfaces = append(r.section, iface), append(r.Interfaces, iface)
}

func ticksPerSecond(resolution byte) uint64 {
	const binary = 0x80
	if resolution&binary != 0 {
		return 1 << min(resolution&^binary, 63)
	}
	ticks := uint64(1)
	for range min(resolution, 19) {
		ticks *= 10
	}
	return ticks
}

func (r *Reader) statisticsBlock(body []byte) {
	if len(body) < 12 || uint64(r.uint32(body)) >= uint64(len(r.section)) {
		return
	}
	iface := r.section[r.uint32(body)]
	for code, value := range r.options(body[12:]) {
		switch {
		case len(value) != 8:
		case code == optionStart:
			iface.Start = r.time(iface, value)
		case code == optionStop:
			iface.Stop = r.time(iface, value)
		case code == optionDropped && r.swapped:
			iface.Dropped = int64(r.uint32(value[4:]))
		case code == optionDropped:
			iface.Dropped = int64(r.uint32(value))
		}
	}
}

func (r *Reader) time(iface *Interface, b []byte) int64 {
	ticks, offset := uint64(r.uint32(b))<<32|uint64(r.uint32(b[4:])), iface.offsetSeconds*1e9
	switch iface.ticksPerSecond {
	case 1e9:
		return int64(ticks) + offset
	case 1e6:
		return int64(ticks)*1e3 + offset
	}
	high, low := bits.Mul64(ticks%iface.ticksPerSecond, 1e9)
	nanos, _ := bits.Div64(high, low, iface.ticksPerSecond)
	return int64(ticks/iface.ticksPerSecond*1e9+nanos) + offset
}

func (r *Reader) options(b []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(b) >= 4 {
			code, size := r.uint16(b), int(r.uint16(b[2:]))
			if code == 0 || 4+size > len(b) || !yield(code, b[4:4+size]) {
				return
			}
			b = b[min(4+padded(size), len(b)):]
		}
	}
}

func padded(size int) int { return (size + 3) &^ 3 }
