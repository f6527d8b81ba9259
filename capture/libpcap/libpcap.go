//go:build libpcap

// Package libpcap compiles tcpdump's expressions, and captures where there is no AF_PACKET. It needs cgo, and works
// only in a build with the tag libpcap.
package libpcap

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcap"
	"golang.org/x/net/bpf"
	"golang.org/x/sync/errgroup"

	"synpath/capture/live"
	"synpath/capture/packet"
	"synpath/capture/stream"
)

// Available reports whether this build has libpcap.
const Available = true

const readTimeout = 50 * time.Millisecond

// Compile turns a tcpdump expression into a program for frames of a link type.
func Compile(link packet.LinkType, expression string) ([]bpf.RawInstruction, error) {
	compiled, err := pcap.CompileBPFFilter(layers.LinkType(link), live.SnapLen, expression)
	if err != nil {
		return nil, fmt.Errorf("filter %q: %w", expression, err)
	}
	program := make([]bpf.RawInstruction, len(compiled))
	for i, c := range compiled {
		program[i] = bpf.RawInstruction{Op: c.Code, Jt: c.Jt, Jf: c.Jf, K: c.K}
	}
	return program, nil
}

// Source captures on each interface that is up when it opens, without promiscuous mode.
type Source struct {
	plan     *stream.Plan
	devices  []*device
	began    time.Time
	stopping atomic.Bool
	dropped  atomic.Int64
}

type device struct {
	handle  *pcap.Handle
	encoder live.SLL2Encoder
}

// Open fails only if no interface could be opened.
func (s *Source) Open(plan *stream.Plan) error {
	s.plan = plan
	links, failure := net.Interfaces()
	for _, link := range links {
		if link.Flags&net.FlagUp == 0 {
			continue
		}
		handle, err := pcap.OpenLive(link.Name, live.SnapLen, false, readTimeout)
		if err != nil {
			failure = cmp.Or(failure, err)
			continue
		}
		s.devices = append(s.devices, &device{handle, live.SLL2Encoder{Interface: link}})
	}
	if len(s.devices) == 0 {
		return cmp.Or(failure, errors.New("no interface is up"))
	}
	return nil
}

// Start sets the filter. Packets from before it are passed over.
func (s *Source) Start(start *stream.Start) error {
	s.began = time.Now()
	for _, d := range s.devices {
		// Some link types cannot take the expression. The filter only saves work: live.PacketFilter decides.
		_ = d.handle.SetBPFFilter(live.TcpdumpFilter(s.plan, start.Logins))
	}
	return nil
}

// Read calls visit for each packet, and idle after it, one call at a time. It returns after Stop.
func (s *Source) Read(visit func(*stream.Packet), idle func()) error {
	var turn sync.Mutex
	var readers errgroup.Group
	for _, d := range s.devices {
		readers.Go(func() error {
			return s.read(d, func(p *stream.Packet) {
				turn.Lock()
				defer turn.Unlock()
				visit(p)
				idle()
			})
		})
	}
	return readers.Wait()
}

func (s *Source) read(d *device, visit func(*stream.Packet)) error {
	defer d.handle.Close()
	link := packet.LinkType(d.handle.LinkType())
	for deadline := (time.Time{}); deadline.IsZero() || time.Now().Before(deadline); {
		if deadline.IsZero() && s.stopping.Load() {
			deadline = time.Now().Add(2 * readTimeout) // the kernel holds packets back for one timeout
		}
		switch data, info, err := d.handle.ZeroCopyReadPacketData(); {
		case errors.Is(err, pcap.NextErrorTimeoutExpired):
		case err != nil:
			return fmt.Errorf("capture on %s: %w", d.encoder.Interface.Name, err)
		case !info.Timestamp.Before(s.began):
			if p := d.encoder.Encode(link, data, info.Length, info.Timestamp.UnixNano()); p != nil {
				visit(p)
			}
		}
	}
	if stats, err := d.handle.Stats(); err == nil {
		s.dropped.Add(int64(stats.PacketsDropped))
	}
	return nil
}

// Stop makes Read return.
func (s *Source) Stop() { s.stopping.Store(true) }

// Dropped counts what the kernel could not deliver. It is known once Read has returned.
func (s *Source) Dropped() int64 { return s.dropped.Load() }
