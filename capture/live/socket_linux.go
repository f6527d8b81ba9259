package live

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"synpath/capture/stream"
)

// Socket captures on every interface of the network namespace, present and future, without promiscuous mode.
type Socket struct {
	fd               int
	file             *os.File // of fd
	ring             []byte   // nil if the kernel gave none
	copy             []byte
	next             int // offset of the ring's next block
	shape            ringShape
	plan             *stream.Plan
	stopping, closed atomic.Bool
	dropped          atomic.Int64
}

// Open sets a socket up in the calling thread's namespace. It receives nothing until Start.
func Open(plan *stream.Plan) (*Socket, error) { return open(plan, true) }

// OpenWithoutRing is for a pod or container, where a command waits meanwhile. Setting a ring up takes some 20 ms.
func OpenWithoutRing(plan *stream.Plan) (*Socket, error) { return open(plan, false) }

func open(plan *stream.Plan, wantsRing bool) (*Socket, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	s := &Socket{fd: fd, file: os.NewFile(uintptr(fd), "packet socket"), plan: plan, shape: captureRing}
	if plan.Follow {
		s.shape = followRing
	}
	if !wantsRing || s.mapRing() != nil { // It fails under an emulator or a sandbox, or short of memory
		s.prepareCopying()
	}
	return s, nil
}

// Start attaches the filter, and only then lets packets in.
func (s *Socket) Start() error {
	program := append([]bpf.Instruction{bpf.LoadExtension{Num: bpf.ExtProto}}, kernelFilter(s.plan)...)
	if s.ring == nil {
		keepWhole(program)
	}
	if err := s.attach(program); err != nil {
		return fmt.Errorf("attach the packet filter: %w", err)
	}
	if err := unix.Bind(s.fd, &unix.SockaddrLinklayer{Protocol: networkOrder(unix.ETH_P_ALL)}); err != nil {
		return fmt.Errorf("bind the packet socket: %w", err)
	}
	return nil
}

func (s *Socket) attach(program []bpf.Instruction) error {
	raw, err := bpf.Assemble(program)
	if err != nil {
		return err
	}
	filter := unix.SockFprog{Len: uint16(len(raw)), Filter: (*unix.SockFilter)(unsafe.Pointer(&raw[0]))}
	return unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &filter)
}

// Read calls visit for each packet, and idle whenever it has caught up. It returns once Stop was called and every
// packet from before that has been visited.
func (s *Socket) Read(visit func(*stream.Packet), idle func()) error {
	drain := s.drainRing
	if s.ring == nil {
		drain = s.drainCopies
	}
	// Go's poller waits more cheaply than a system call, which the runtime would look in on some sixty times.
	waiter, err := s.file.SyscallConn()
	if err != nil {
		return err
	}
	for {
		// Before Linux 3.19, a block that is handed over for its age wakes nobody.
		_ = s.file.SetReadDeadline(time.Now().Add(stream.Heartbeat)) // what fails here fails in Read too
		if s.stopping.Load() {
			break
		}
		err := waiter.Read(func(uintptr) (finished bool) {
			drain(visit)
			idle()
			return false
		})
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("wait for packets: %w", err)
		}
	}
	for drain(visit) {
		time.Sleep(time.Millisecond)
	}
	idle()
	return nil
}

// isLoopbackCopy reports whether a packet is one that comes in again at once.
func (c *sll2Header) isLoopbackCopy() bool {
	return c.hardware == unix.ARPHRD_LOOPBACK && c.packetType == outgoing
}

func networkOrder(value uint16) uint16 {
	if binary.NativeEndian.Uint16([]byte{1, 0}) == 1 {
		return bits.ReverseBytes16(value)
	}
	return value
}

// Stop lets no more packets in.
func (s *Socket) Stop() error {
	err := s.attach([]bpf.Instruction{bpf.RetConstant{}})
	s.stopping.Store(true)
	return errors.Join(err, s.file.SetReadDeadline(time.Now()))
}

// Close frees the socket. Call it after Read has returned.
func (s *Socket) Close() {
	s.Dropped() // The count is lost with the socket.
	s.closed.Store(true)
	if s.ring != nil {
		_ = unix.Munmap(s.ring)
	}
	_ = s.file.Close()
}

// Dropped counts the packets that passed the filter and found the ring full.
func (s *Socket) Dropped() int64 {
	if s.closed.Load() {
		return s.dropped.Load()
	}
	if stats, err := unix.GetsockoptTpacketStatsV3(s.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS); err == nil {
		return s.dropped.Add(int64(stats.Drops))
	}
	return s.dropped.Load()
}

// LinkName returns "" for an interface that is gone.
func (s *Socket) LinkName(index uint32) string {
	request, _ := unix.NewIfreq("") // only a long name fails
	request.SetUint32(index)
	if unix.IoctlIfreq(s.fd, unix.SIOCGIFNAME, request) != nil {
		return ""
	}
	return request.Name()
}
