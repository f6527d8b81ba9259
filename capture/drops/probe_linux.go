package drops

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"synpath/capture/netns"
)

// queueLen is how many drops can wait between two polls. That allows about 160,000 a second, in a megabyte.
const queueLen = 4096

// probe is the program on the tracepoint. The kernel removes it when the process ends, however that happens.
type probe struct {
	reasons    map[uint32]string
	queues     [2]*ebpf.Map // by origin
	tracepoint link.Link
	bootTime   int64
}

func attach() (*probe, error) {
	types, err := btf.LoadKernelSpec()
	if err != nil {
		return nil, fmt.Errorf("it has no BTF: %w", err)
	}
	kernel, err := readLayout(types)
	if err != nil {
		return nil, err
	}
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime); err != nil {
		return nil, err
	}
	p := &probe{reasons: kernel.reasons, bootTime: time.Now().UnixNano() - uptime.Nano()}
	if err := p.load(kernel, netns.Own()); err != nil {
		p.close()
		if errors.Is(err, unix.EPERM) {
			return nil, errors.New("this process may not load a BPF program")
		}
		return nil, err
	}
	return p, nil
}

func (p *probe) load(kernel *layout, namespace uint32) (err error) {
	spec := &ebpf.MapSpec{Type: ebpf.Queue, ValueSize: uint32(unsafe.Sizeof(record{})), MaxEntries: queueLen}
	for i := range p.queues {
		if p.queues[i], err = ebpf.NewMap(spec); err != nil {
			return fmt.Errorf("create a BPF queue: %w", err)
		}
	}
	format, err := constant([]byte("%ps\x00")) // a kernel address as its function's name
	if err != nil {
		return fmt.Errorf("create a BPF map: %w", err)
	}
	defer format.Close()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "synpath_drops", Type: ebpf.RawTracepoint,
		Instructions: kernel.program(p.queues[own].FD(), p.queues[inner].FD(), format.FD(), namespace),
		License:      "Dual MIT/GPL", // Only a program with a license that is compatible with the kernel's may read its memory.
	})
	if err != nil {
		return fmt.Errorf("load the BPF program: %w", err)
	}
	defer program.Close() // The tracepoint keeps it loaded.
	p.tracepoint, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: "kfree_skb", Program: program})
	return err
}

// constant returns a map with one value that nobody can change, which is how BPF takes a format string.
func constant(value []byte) (*ebpf.Map, error) {
	m, err := ebpf.NewMap(&ebpf.MapSpec{
		Type: ebpf.Array, KeySize: 4, ValueSize: uint32(len(value)), MaxEntries: 1, Flags: unix.BPF_F_RDONLY_PROG,
	})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(m.Put(uint32(0), value), m.Freeze()); err != nil {
		_ = m.Close()
		return nil, err
	}
	return m, nil
}

// drain visits the queued drops, and reports whether the queue had room for all.
func (p *probe) drain(from origin, visit func(*event)) (complete bool) {
	var r record
	var e event
	for range queueLen {
		if err := p.queues[from].LookupAndDelete(nil, unsafe.Pointer(&r)); err != nil {
			return errors.Is(err, ebpf.ErrKeyNotExist)
		}
		if r.in == 0 { // The route of a packet that was received leads to lo, which it never meets.
			r.iface = cmp.Or(r.iface, r.routeIface)
		}
		e = event{
			reason: p.reasons[uint32(r.reason)], namespace: uint32(r.namespace), iface: int(r.iface), in: int(r.in),
			time: p.bootTime + int64(r.time), headers: r.headers[:min(r.length, uint64(len(r.headers)))],
		}
		// The kernel adds the module's name after a space, and the compiler a suffix after a dot.
		if words := strings.FieldsFunc(unix.ByteSliceToString(r.function[:]), isSeparator); len(words) > 0 {
			e.function = words[0]
		}
		if e.reason == "" { // of a subsystem with its own list, such as Open vSwitch
			e.reason = fmt.Sprintf("SUBSYSTEM_%d_REASON_%d", r.reason>>16, r.reason&0xffff)
		}
		visit(&e)
	}
	return false
}

func isSeparator(c rune) bool { return c == ' ' || c == '.' }

func (p *probe) close() {
	if p.tracepoint != nil {
		_ = p.tracepoint.Close()
	}
	for _, queue := range p.queues {
		_ = queue.Close()
	}
}
