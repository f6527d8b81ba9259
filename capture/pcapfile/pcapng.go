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

	byteOrderMagic  = 0x1a2b3c4d
	blockFraming    = 12 // type, length, and the length again
	packetHeaderLen = 28

	optionComment    = 1
	optionProgram    = 4 // of a section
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

// nextBlocks reads one packet, and those of the same interface after it that are in the buffer already.
func (r *Reader) nextBlocks() (int, error) {
	for r.Offset() < r.stop {
		kind, block, err := r.block()
		if err != nil {
			return 0, err
		}
		body := block[8 : len(block)-4]
		switch kind {
		case blockPacket, blockOldPacket:
			return r.packetBlocks(kind, block)
		case blockSimple:
			return r.simpleBlock(block)
		case blockSection:
			r.section = nil
		case blockInterface:
			if len(body) < 8 {
				return 0, r.damaged("an interface block of %d bytes", len(body))
			}
			r.interfaceBlock(body)
		case blockStatistics:
			r.statisticsBlock(body)
		}
		r.unread = r.unread[len(block):]
	}
	return 0, io.EOF
}

// block returns the next block, which it leaves unread.
func (r *Reader) block() (kind uint32, block []byte, err error) {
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
	return kind, r.unread[:size], nil
}

func (r *Reader) packetBlocks(kind uint32, block []byte) (int, error) {
	if len(block) < packetHeaderLen+4 {
		return 0, r.damaged("a packet block of %d bytes", len(block))
	}
	index := r.uint32(block[8:])
	if kind == blockOldPacket {
		index = uint32(r.uint16(block[8:]))
	}
	if uint64(index) >= uint64(len(r.section)) {
		return 0, r.damaged("a packet on interface %d, which the file does not describe", index)
	}
	r.batch.Interface = r.section[index]
	count, size := r.walkBlocks(r.unread[:r.batchBytes(len(block))])
	if count == 0 {
		return 0, r.damaged("a packet longer than its block")
	}
	r.batch.Buffer, r.unread = r.unread, r.unread[size:]
	return count, nil
}

// walkBlocks puts in frames the packet blocks that have the first one's type and interface, and returns their number and size.
func (r *Reader) walkBlocks(b []byte) (count, at int) {
	kind, index := le.Uint32(b), le.Uint32(b[8:])
	for ; count < BatchLen && at+packetHeaderLen <= len(b); count++ {
		header := (*[packetHeaderLen]byte)(b[at : at+packetHeaderLen])
		size, captured := uint64(r.uint32(header[4:])), uint64(r.uint32(header[20:]))
		sameKind := le.Uint32(header[:]) == kind && le.Uint32(header[8:]) == index
		if !sameKind || size > uint64(len(b)-at) || packetHeaderLen+captured+4 > size {
			break
		}
		frame, start := &r.frames[count&(BatchLen-1)], at+packetHeaderLen
		frame.Start, frame.End = uint32(start), uint32(start)+uint32(captured)
		frame.WireLen, frame.Dir = r.uint32(header[24:]), packet.NoDirection
		frame.Time = r.batch.Interface.time(r.uint32(header[12:]), r.uint32(header[16:]))
		if at += int(size); start+padded(int(captured)) < at-4 {
			frame.Dir = r.direction(b[start+padded(int(captured)) : at-4])
		}
	}
	return count, at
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
func (r *Reader) simpleBlock(block []byte) (int, error) {
	const headerLen = 12
	if len(block) < headerLen+4 || len(r.section) == 0 {
		return 0, r.damaged("a simple packet block without a length or an interface")
	}
	wire, time := r.uint32(block[8:]), r.frames[max(len(r.batch.Frames)-1, 0)].Time
	captured := min(wire, uint32(len(block)-headerLen-4))
	if snap := r.section[0].SnapLen; snap != 0 {
		captured = min(captured, snap)
	}
	r.frames[0] = packet.Frame{Time: time, Start: headerLen, End: headerLen + captured, WireLen: wire}
	r.batch.Interface, r.batch.Buffer, r.unread = r.section[0], block, r.unread[len(block):]
	return 1, nil
}

func (r *Reader) interfaceBlock(body []byte) {
	iface := &Interface{Link: packet.LinkType(r.uint16(body)), Index: len(r.section), SnapLen: r.uint32(body[4:])}
	iface.ticksPerSecond = 1e6
	r.lateInterface = r.batch.Interface != nil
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
			iface.offset = (int64(high)<<32 | int64(low)) * 1e9
		}
	}
	if 1e9%iface.ticksPerSecond == 0 {
		iface.nanosPerTick = 1e9 / iface.ticksPerSecond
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
			iface.Start = iface.time(r.uint32(value), r.uint32(value[4:]))
		case code == optionStop:
			iface.Stop = iface.time(r.uint32(value), r.uint32(value[4:]))
		case code == optionDropped && r.swapped:
			iface.Dropped = int64(r.uint32(value[4:]))
		case code == optionDropped:
			iface.Dropped = int64(r.uint32(value))
		}
	}
}

func (iface *Interface) time(high, low uint32) int64 {
	ticks := uint64(high)<<32 | uint64(low)
	if iface.nanosPerTick == 0 {
		return iface.fractionalTime(ticks)
	}
	return int64(ticks*iface.nanosPerTick) + iface.offset
}

// fractionalTime is for ticks that are no whole number of nanoseconds.
func (iface *Interface) fractionalTime(ticks uint64) int64 {
	high, low := bits.Mul64(ticks%iface.ticksPerSecond, 1e9)
	nanos, _ := bits.Div64(high, low, iface.ticksPerSecond)
	return int64(ticks/iface.ticksPerSecond*1e9+nanos) + iface.offset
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
