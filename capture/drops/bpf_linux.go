package drops

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// bpf makes the system call of that name. Attr is the leading part of the command's member of union bpf_attr.
func bpf[Attr any](command uintptr, attr Attr) (fd int, err error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
		switch errno {
		case 0:
			return int(result), nil
		case unix.EAGAIN, unix.EINTR: // A signal stops the verifier.
		default:
			return -1, errno
		}
	}
}

// address is valid until the object is unpinned.
func address[T any](pins *runtime.Pinner, object *T) uint64 {
	pins.Pin(object)
	return uint64(uintptr(unsafe.Pointer(object)))
}

func createQueue(valueSize, length uint32) (fd int, err error) {
	return bpf(unix.BPF_MAP_CREATE, struct{ kind, keySize, valueSize, length uint32 }{unix.BPF_MAP_TYPE_QUEUE, 0, valueSize, length})
}

// dequeue returns ENOENT when the queue is empty.
func dequeue(queue int, into *record) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	_, err := bpf(unix.BPF_MAP_LOOKUP_AND_DELETE_ELEM, struct {
		fd, _      uint32
		key, value uint64
	}{fd: uint32(queue), value: address(&pins, into)})
	return err
}

func loadProgram(instructions asm.Instructions) (fd int, err error) {
	var order binary.ByteOrder = binary.LittleEndian
	if native.Uint16([]byte{0, 1}) == 1 {
		order = binary.BigEndian
	}
	var code bytes.Buffer
	if err := instructions.Marshal(&code, order); err != nil {
		return -1, err
	}
	var pins runtime.Pinner
	defer pins.Unpin()
	license := []byte("Dual MIT/GPL\x00") // The kernel lets only a program that is compatible with its own read its memory.
	fd, err = bpf(unix.BPF_PROG_LOAD, struct {
		kind, count   uint32
		code, license uint64
		_             [24]byte
		name          [16]byte
	}{
		kind: unix.BPF_PROG_TYPE_RAW_TRACEPOINT, count: uint32(code.Len() / asm.InstructionSize),
		code: address(&pins, &code.Bytes()[0]), license: address(&pins, &license[0]), name: [16]byte([]byte("synpath_drops\x00\x00\x00")),
	})
	if err != nil {
		return -1, fmt.Errorf("load the BPF program: %w", err)
	}
	return fd, nil
}

// attachToTracepoint lasts until the descriptor is closed.
func attachToTracepoint(name string, program int) (fd int, err error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	fd, err = bpf(unix.BPF_RAW_TRACEPOINT_OPEN, struct {
		name       uint64
		program, _ uint32
	}{name: address(&pins, &[]byte(name + "\x00")[0]), program: uint32(program)})
	if err != nil {
		return -1, fmt.Errorf("attach to %s: %w", name, err)
	}
	return fd, nil
}
