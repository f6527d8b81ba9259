package live

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"synpath/capture/stream"
)

const (
	blockSize  = 128 << 10
	blockCount = 64
	// The kernel hands a block over when it is full, or this old. A trace waits for the last one, so its are younger.
	blockAge       = 100 * time.Millisecond
	followBlockAge = 16 * time.Millisecond
)

func (s *Socket) mapRing() (err error) {
	if err := unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V3); err != nil {
		return err
	}
	request := unix.TpacketReq3{
		Block_size: blockSize, Block_nr: blockCount, Frame_size: blockSize, Frame_nr: blockCount,
		Retire_blk_tov: uint32(s.age.Milliseconds()),
	}
	if err := unix.SetsockoptTpacketReq3(s.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &request); err != nil {
		return err
	}
	s.ring, err = unix.Mmap(s.fd, 0, blockSize*blockCount, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil { // a ring that is not read would swallow the packets
		_ = unix.SetsockoptTpacketReq3(s.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq3{})
	}
	return err
}

// drainRing reads the blocks that the kernel has handed over, and reports whether it holds packets in another.
func (s *Socket) drainRing(visit func(*stream.Packet)) (pending bool) {
	for ; ; s.next = (s.next + 1) % blockCount {
		block := s.ring[s.next*blockSize:][:blockSize]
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
	at := header.Offset_to_first_pkt
	for range header.Num_pkts {
		record := (*unix.Tpacket3Hdr)(unsafe.Pointer(&block[at]))
		if cook(block[at:], record, &p) {
			visit(&p)
		}
		at += record.Next_offset
	}
}

// cook writes the cooked header, and the VLAN tag that the driver took off, into the gap ahead of the packet.
func cook(b []byte, record *unix.Tpacket3Hdr, p *stream.Packet) bool {
	from := *(*unix.RawSockaddrLinklayer)(unsafe.Pointer(&b[unix.SizeofTpacket3Hdr]))
	header := cooked{
		etherType: networkOrder(from.Protocol), hardware: from.Hatype, ifIndex: uint32(from.Ifindex),
		packetType: from.Pkttype, source: from.Addr[:min(from.Halen, 8)],
	}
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
	return !header.isEcho()
}
