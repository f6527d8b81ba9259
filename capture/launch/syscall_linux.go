package launch

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

type callKind uint8

const (
	unwatched callKind = iota
	connect
	write // any call that sends and takes no address
	sendTo
	sendMessage
	read
	receive        // its flags are argument 3
	receiveMessage // its flags are argument 2
	getOption
)

// abi is how one kind of process makes system calls. A 64-bit kernel may run a 32-bit one, as Raspberry Pi OS does.
type abi struct {
	word           int
	number, retval int // register indexes
	args           [6]int
	column         int // in watchedCalls
}

// abiOf tells the kind of process by the size of its registers.
func abiOf(registers []byte) *abi {
	switch len(registers) {
	case 27 * 8:
		return &amd64
	case 34 * 8:
		return &arm64
	case 18 * 4:
		return &arm
	}
	return nil
}

var (
	amd64 = abi{word: 8, number: 15, retval: 10, args: [6]int{14, 13, 12, 7, 9, 8}}
	arm64 = abi{word: 8, number: 8, args: [6]int{0, 1, 2, 3, 4, 5}, column: 1}
	arm   = abi{word: 4, number: 7, args: [6]int{0, 1, 2, 3, 4, 5}, column: 2}
)

const absent = 1 << 32

// watchedCalls gives each call's number on amd64, arm64 and arm.
var watchedCalls = [...]struct {
	kind    callKind
	numbers [3]uint64
}{
	{connect, [3]uint64{42, 203, 283}},
	{write, [3]uint64{1, 64, 4}},
	{write, [3]uint64{20, 66, 146}},         // writev
	{write, [3]uint64{absent, absent, 289}}, // send
	{sendTo, [3]uint64{44, 206, 290}},
	{sendMessage, [3]uint64{46, 211, 296}},
	{sendMessage, [3]uint64{307, 269, 374}}, // sendmmsg, by its first message
	{read, [3]uint64{0, 63, 3}},
	{read, [3]uint64{19, 65, 145}},            // readv
	{receive, [3]uint64{absent, absent, 291}}, // recv
	{receive, [3]uint64{45, 207, 292}},        // recvfrom
	{receive, [3]uint64{299, 243, 365}},       // recvmmsg
	{receiveMessage, [3]uint64{47, 212, 297}},
	{getOption, [3]uint64{55, 209, 295}},
}

func (a *abi) wordAt(b []byte, index int) uint64 {
	if b = b[min(index*a.word, len(b)):]; len(b) < a.word {
		return 0
	}
	if a.word == 4 {
		return uint64(binary.NativeEndian.Uint32(b))
	}
	return binary.NativeEndian.Uint64(b)
}

func (a *abi) result(registers []byte) int { return int(int32(a.wordAt(registers, a.retval))) }

// call is a system call in progress.
type call struct {
	kind   callKind
	abi    *abi
	thread int
	args   [6]uint64
	// These are set if it is about an Internet socket.
	socket  *socket
	attempt *attempt
}

func callOf(thread int, registers []byte) call {
	c := call{abi: abiOf(registers), thread: thread}
	if c.abi == nil {
		return c
	}
	number := c.abi.wordAt(registers, c.abi.number)
	for _, watched := range watchedCalls {
		if watched.numbers[c.abi.column] == number {
			c.kind = watched.kind
		}
	}
	for i, register := range c.abi.args {
		c.args[i] = c.abi.wordAt(registers, register)
	}
	return c
}

func (c *call) fd() int { return int(int32(c.args[0])) }

// memory returns nil where the process has nothing to read.
func (c *call) memory(address uint64, size int) []byte {
	b := make([]byte, size)
	if _, err := unix.PtracePeekData(c.thread, uintptr(address), b); address == 0 || err != nil {
		return nil
	}
	return b
}

// messageField returns a word of the call's struct msghdr.
func (c *call) messageField(index int) uint64 {
	return c.abi.wordAt(c.memory(c.args[1], 3*c.abi.word), index)
}

// destination returns the address that the call names, if it names one.
func (c *call) destination() netip.AddrPort {
	var address uint64
	switch c.kind {
	case connect:
		address = c.args[1]
	case sendTo:
		address = c.args[4]
	case sendMessage:
		address = c.messageField(0)
	}
	b := c.memory(address, 8)
	if b == nil {
		return netip.AddrPort{}
	}
	var addr netip.Addr
	switch binary.NativeEndian.Uint16(b) {
	case unix.AF_INET:
		addr = netip.AddrFrom4([4]byte(b[4:]))
	case unix.AF_INET6:
		addr, _ = netip.AddrFromSlice(c.memory(address+8, 16))
	}
	return netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(b[2:]))
}

// echoID returns the id of the ping that a raw socket is sending.
func (c *call) echoID() uint16 {
	data := c.args[1]
	if c.kind == sendMessage {
		data = c.abi.wordAt(c.memory(c.messageField(2), c.abi.word), 0)
	}
	if b := c.memory(data, 6); b != nil {
		return binary.BigEndian.Uint16(b[4:])
	}
	return 0
}

// readsErrors reports whether the call fetches an ICMP error, and not an answer.
func (c *call) readsErrors() bool {
	return c.kind == receive && c.args[3]&unix.MSG_ERRQUEUE != 0 || c.kind == receiveMessage && c.args[2]&unix.MSG_ERRQUEUE != 0
}

// pendingError returns what a getsockopt call fetched, if it asked for SO_ERROR.
func (c *call) pendingError() unix.Errno {
	if int32(c.args[1]) == unix.SOL_SOCKET && int32(c.args[2]) == unix.SO_ERROR {
		if b := c.memory(c.args[3], 4); b != nil {
			return unix.Errno(binary.NativeEndian.Uint32(b))
		}
	}
	return 0
}
