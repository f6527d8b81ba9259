package live

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/net/bpf"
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

// Ring captures on every interface of the network namespace, present and future, without promiscuous mode.
type Ring struct {
	fd       int
	memory   []byte
	next     int
	age      time.Duration
	plan     *stream.Plan
	stopping atomic.Bool
	dropped  atomic.Int64
}

// OpenRing sets a ring up. It receives nothing until Start.
func OpenRing(plan *stream.Plan) (*Ring, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	r := &Ring{fd: fd, plan: plan, age: blockAge}
	if plan.Follow {
		r.age = followBlockAge
	}
	if err := r.mapMemory(); err != nil {
		return nil, errors.Join(fmt.Errorf("set up the packet ring: %w", err), unix.Close(fd))
	}
	return r, nil
}

func (r *Ring) mapMemory() (err error) {
	if err := unix.SetsockoptInt(r.fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V3); err != nil {
		return err
	}
	request := unix.TpacketReq3{
		Block_size: blockSize, Block_nr: blockCount, Frame_size: blockSize, Frame_nr: blockCount,
		Retire_blk_tov: uint32(r.age.Milliseconds()),
	}
	if err := unix.SetsockoptTpacketReq3(r.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &request); err != nil {
		return err
	}
	r.memory, err = unix.Mmap(r.fd, 0, blockSize*blockCount, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return err
}

// Start attaches the filter, and only then lets packets in.
func (r *Ring) Start() error {
	if err := r.attach(append([]bpf.Instruction{bpf.LoadExtension{Num: bpf.ExtProto}}, kernelFilter(r.plan)...)); err != nil {
		return fmt.Errorf("attach the packet filter: %w", err)
	}
	if err := unix.Bind(r.fd, &unix.SockaddrLinklayer{Protocol: networkOrder(unix.ETH_P_ALL)}); err != nil {
		return fmt.Errorf("bind the packet socket: %w", err)
	}
	return nil
}

func (r *Ring) attach(program []bpf.Instruction) error {
	raw, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	filter := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	return unix.SetsockoptSockFprog(r.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &filter)
}

// Read calls visit for each packet, and idle whenever it has caught up. It returns once Stop was called and every
// packet from before that has been visited.
func (r *Ring) Read(visit func(*stream.Packet), idle func()) error {
	for {
		stopping := r.stopping.Load()
		block := r.memory[r.next*blockSize:][:blockSize]
		header := (*unix.TpacketHdrV1)(unsafe.Pointer(&block[8]))
		if atomic.LoadUint32(&header.Block_status)&unix.TP_STATUS_USER != 0 {
			walk(block, header, visit)
			header.Num_pkts = 0
			atomic.StoreUint32(&header.Block_status, unix.TP_STATUS_KERNEL)
			r.next = (r.next + 1) % blockCount
			continue
		}
		idle()
		if stopping && atomic.LoadUint32(&header.Num_pkts) == 0 {
			return nil
		}
		waitFor := []unix.PollFd{{Fd: int32(r.fd), Events: unix.POLLIN}}
		if _, err := unix.Poll(waitFor, int(r.age.Milliseconds())); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait for packets: %w", err)
		}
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
	if from.Hatype == unix.ARPHRD_LOOPBACK && from.Pkttype == outgoing {
		return false // it comes in again at once
	}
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
	return true
}

func networkOrder(value uint16) uint16 {
	if binary.NativeEndian.Uint16([]byte{1, 0}) == 1 {
		return bits.ReverseBytes16(value)
	}
	return value
}

// Stop lets no more packets in.
func (r *Ring) Stop() error {
	defer r.stopping.Store(true)
	return r.attach([]bpf.Instruction{bpf.RetConstant{}})
}

// Dropped counts the packets that passed the filter and found the ring full.
func (r *Ring) Dropped() int64 {
	if stats, err := unix.GetsockoptTpacketStatsV3(r.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS); err == nil {
		return r.dropped.Add(int64(stats.Drops))
	}
	return r.dropped.Load()
}

// LinkName returns "" for an interface that is gone.
func (r *Ring) LinkName(index uint32) string {
	request, _ := unix.NewIfreq("") // only a long name fails
	request.SetUint32(index)
	if unix.IoctlIfreq(r.fd, unix.SIOCGIFNAME, request) != nil {
		return ""
	}
	return request.Name()
}

// Close frees the ring. Read must have returned.
func (r *Ring) Close() error { return errors.Join(unix.Munmap(r.memory), unix.Close(r.fd)) }
