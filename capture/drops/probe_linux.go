package drops

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// queueLen drops fit between two polls: about 160,000 a second, in a megabyte.
const queueLen = 4096

// probe is the program on the tracepoint. The kernel removes it when the process ends, however that happens.
type probe struct {
	reasons   map[uint32]string
	queue     int
	opened    []int
	linkNames map[uint64]string
	bootTime  int64
}

func attach() (*probe, error) {
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/net", &namespace); err != nil {
		return nil, fmt.Errorf("find the network namespace: %w", err)
	}
	kernelBTF, err := os.ReadFile("/sys/kernel/btf/vmlinux")
	if err != nil {
		return nil, fmt.Errorf("it has no BTF: %w", err)
	}
	kernel, err := readLayout(kernelBTF)
	if err != nil {
		return nil, err
	}
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &uptime); err != nil {
		return nil, err
	}
	p := &probe{reasons: kernel.reasons, linkNames: map[uint64]string{0: ""}, bootTime: time.Now().UnixNano() - uptime.Nano()}
	if err := p.load(kernel, uint32(namespace.Ino)); err != nil {
		p.close()
		if errors.Is(err, unix.EPERM) {
			return nil, errors.New("this process may not load a BPF program")
		}
		return nil, err
	}
	return p, nil
}

func (p *probe) load(kernel *layout, namespace uint32) (err error) {
	if p.queue, err = createQueue(uint32(-recordAt), queueLen); err != nil {
		return fmt.Errorf("create a BPF queue: %w", err)
	}
	p.opened = append(p.opened, p.queue)
	program, err := loadProgram(kernel.program(p.queue, namespace))
	if err != nil {
		return err
	}
	p.opened = append(p.opened, program)
	attached, err := attachToTracepoint("kfree_skb", program)
	if err == nil {
		p.opened = append(p.opened, attached)
	}
	return err
}

// drain visits the queued drops, and reports whether the queue had room for all.
func (p *probe) drain(visit func(*event)) (complete bool) {
	var r record
	var e event
	for range queueLen {
		if err := dequeue(p.queue, &r); err != nil {
			return errors.Is(err, unix.ENOENT)
		}
		if r.in == 0 { // The route of a packet that was received leads to lo, which it never meets.
			r.iface = cmp.Or(r.iface, r.routeIface)
		}
		e = event{
			reason: p.reasons[uint32(r.reason)], iface: p.linkName(r.iface), in: p.linkName(r.in),
			time: p.bootTime + int64(r.time), headers: r.headers[:min(r.length, uint64(len(r.headers)))],
		}
		if e.reason == "" { // of a subsystem with its own list, such as Open vSwitch
			e.reason = fmt.Sprintf("SUBSYSTEM_%d_REASON_%d", r.reason>>16, r.reason&0xffff)
		}
		visit(&e)
	}
	return false
}

func (p *probe) linkName(index uint64) string {
	if _, known := p.linkNames[index]; !known {
		p.linkNames[index] = ""
		links, _ := net.Interfaces() // A link that cannot be found stays unknown.
		for _, link := range links {
			p.linkNames[uint64(link.Index)] = link.Name
		}
	}
	return p.linkNames[index]
}

func (p *probe) close() {
	for _, fd := range p.opened {
		_ = unix.Close(fd)
	}
}
