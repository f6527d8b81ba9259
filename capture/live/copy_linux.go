package live

import (
	"math"
	"time"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"synpath/capture/stream"
)

// prepareCopying sets up a socket that has no ring. It works without these options, only less well.
func (s *Socket) prepareCopying() {
	s.copy = make([]byte, stream.CookedLen+SnapLen)
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, s.shape.size())
	_ = unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_TIMESTAMP, 1)
}

// keepWhole stops a filter from cutting packets short, which without a ring would hide their length.
func keepWhole(program []bpf.Instruction) {
	for i, instruction := range program {
		if ret, ok := instruction.(bpf.RetConstant); ok && ret.Val > 0 {
			program[i] = bpf.RetConstant{Val: math.MaxInt32}
		}
	}
}

func (s *Socket) drainCopies(visit func(*stream.Packet)) (pending bool) {
	control := make([]byte, 64)
	for {
		const flags = unix.MSG_DONTWAIT | unix.MSG_TRUNC
		size, controlSize, _, address, err := unix.Recvmsg(s.fd, s.copy[stream.CookedLen:], control, flags)
		from, ok := address.(*unix.SockaddrLinklayer)
		if err != nil || !ok {
			return false
		}
		header := sll2Header{
			etherType: networkOrder(from.Protocol), hardware: from.Hatype, ifIndex: uint32(from.Ifindex),
			packetType: from.Pkttype, source: from.Addr, sourceLen: from.Halen,
		}
		if header.put(s.copy); !header.isLoopbackCopy() {
			size += stream.CookedLen
			visit(&stream.Packet{Time: timeOf(control[:controlSize]), WireLen: size, Data: s.copy[:min(size, len(s.copy))]})
		}
	}
}

func timeOf(control []byte) int64 {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, message := range messages {
		if message.Header.Type == unix.SCM_TIMESTAMP && len(message.Data) == int(unsafe.Sizeof(unix.Timeval{})) {
			return (*unix.Timeval)(unsafe.Pointer(&message.Data[0])).Nano()
		}
	}
	return time.Now().UnixNano()
}
