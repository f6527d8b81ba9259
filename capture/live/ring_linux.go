package live

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"synpath/capture/stream"
)

const fetchLen = 16 << 10

// ringShape is the ring's blocks. The kernel hands one over when it is full, or this old.
type ringShape struct {
	blockSize, blocks int
	age               time.Duration
}

var (
	// Each block costs a wake-up.
	captureRing = ringShape{1 << 20, 16, 100 * time.Millisecond}
	// A trace waits for its last block, so they are younger, and it takes more of them to outlast a delay.
	followRing = ringShape{128 << 10, 64, 16 * time.Millisecond}
)

func (r ringShape) size() int { return r.blockSize * r.blocks }

func (s *Socket) mapRing() (err error) {
	if err := unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V3); err != nil {
		return err
	}
	size, count := uint32(s.shape.blockSize), uint32(s.shape.blocks)
	request := unix.TpacketReq3{
		Block_size: size, Block_nr: count, Frame_size: size, Frame_nr: count, Retire_blk_tov: uint32(s.shape.age.Milliseconds()),
	}
	if err := unix.SetsockoptTpacketReq3(s.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &request); err != nil {
		return err
	}
	s.ring, err = unix.Mmap(s.fd, 0, s.shape.size(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil { // a ring that is not read would swallow the packets
		_ = unix.SetsockoptTpacketReq3(s.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq3{})
	}
	return err
}

// drainRing reads the blocks that the kernel has handed over, and reports whether it holds packets in another.
func (s *Socket) drainRing(visit func(*stream.Packet)) (pending bool) {
	for ; ; s.next = (s.next + s.shape.blockSize) % len(s.ring) {
		block := s.ring[s.next:][:s.shape.blockSize]
		header := (*unix.TpacketHdrV1)(unsafe.Pointer(&block[8]))
		if atomic.LoadUint32(&header.Block_status)&unix.TP_STATUS_USER == 0 {
			return atomic.LoadUint32(&header.Num_pkts) > 0
		}
		walk(block, header, visit)
		header.Num_pkts = 0
		atomic.StoreUint32(&header.Block_status, unix.TP_STATUS_KERNEL)
	}
}

func walk(block []byte, header *unix.TpacketHdrV1, visit func(*stream.Packet)) {
	var p stream.Packet
	at, fetched := header.Offset_to_first_pkt, uint32(0)
	for range header.Num_pkts {
		if at >= fetched {
			fetched = min(at+fetchLen, header.Blk_len)
			fetch(block[at:fetched])
		}
		record := (*unix.Tpacket3Hdr)(unsafe.Pointer(&block[at]))
		if cook(block[at:], record, &p) {
			visit(&p)
		}
		at += record.Next_offset
	}
}

// fetch brings memory into the cache. Each record tells where the next is, so a walk alone would miss one at a time.
func fetch(b []byte) {
	const cacheLine = 64
	for at := 0; at < len(b); at += cacheLine {
		atomic.LoadUint32((*uint32)(unsafe.Pointer(&b[at])))
	}
}

// cook writes the cooked header, and the VLAN tag that the driver took off, into the gap ahead of the packet.
func cook(b []byte, record *unix.Tpacket3Hdr, p *stream.Packet) bool {
	from := (*unix.RawSockaddrLinklayer)(unsafe.Pointer(&b[unix.SizeofTpacket3Hdr]))
	var header sll2Header
	header.etherType, header.hardware, header.ifIndex = networkOrder(from.Protocol), from.Hatype, uint32(from.Ifindex)
	header.packetType, header.source, header.sourceLen = from.Pkttype, from.Addr, from.Halen
	start := uint32(record.Net)
	if tag := record.Hv1.Vlan_tci; record.Status&unix.TP_STATUS_VLAN_VALID != 0 || tag != 0 {
		start -= 4
		be.PutUint32(b[start:], tag<<16|uint32(header.etherType))
		header.etherType = etherVLAN
	}
	start -= stream.CookedLen
	header.put(b[start:])
	p.Data = b[start : uint32(record.Net)+record.Snaplen]
	p.Time, p.WireLen = int64(record.Sec)*1e9+int64(record.Nsec), len(p.Data)+int(record.Len-record.Snaplen)
	return !header.isLoopbackCopy()
}
