package load

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"time"
)

// A network is the hosts, the true time and the running totals.
type network struct {
	Spec
	random *rand.Rand
	hosts  []*host
	now    time.Time
	totals Totals
	frame  []byte
}

type host struct {
	index      int
	clockError time.Duration
	capture    *captureFile
}

func (n *network) newHost(dir string, index int) (h *host, err error) {
	const worstClock = 5 * time.Minute
	clockError := time.Duration(n.random.Int64N(int64(2*worstClock))) - worstClock
	h = &host{index: index, clockError: clockError.Truncate(time.Microsecond)}
	path := filepath.Join(dir, fmt.Sprint("node-", index))
	if n.Services > 0 {
		if err := writeState(path, h, n.Spec); err != nil {
			return nil, err
		}
		path = filepath.Join(path, "eth0")
	}
	h.capture, err = createCapture(path, n.Spec)
	return h, err
}

func (h *host) address() netip.Addr { return offset("172.16.0.1", h.index) }
func (h *host) pod(number int) netip.Addr {
	return offset("10.128.0.0", h.index<<8+number)
}

func (h *host) mac() [6]byte { return [6]byte{2, 0, 0, 0, byte(h.index >> 8), byte(h.index)} }

func offset(base string, by int) netip.Addr {
	a := netip.MustParseAddr(base).As4()
	binary.BigEndian.PutUint32(a[:], binary.BigEndian.Uint32(a[:])+uint32(by))
	return netip.AddrFrom4(a)
}

// endpoint moves an IPv4 address into fd00::/96 if the load is IPv6.
func (n *network) endpoint(address netip.Addr, port int) netip.AddrPort {
	if n.IPv6 {
		a := address.As16()
		a[0], a[10], a[11] = 0xfd, 0, 0
		address = netip.AddrFrom16(a)
	}
	return netip.AddrPortFrom(address, uint16(port))
}

// record adds a segment to a host's capture.
func (n *network) record(at *host, s *segment) {
	n.frame = s.appendFrame(n.frame[:0], n.Cooked, at == s.from)
	at.capture.write(n.now.Add(at.clockError), n.frame)
	n.now = n.now.Add(2 * time.Microsecond)
	n.totals.Packets++
}

func (n *network) run() {
	first, second := n.hosts[0], n.hosts[1%len(n.hosts)]
	switch n.Pattern {
	case Cluster, DistinctPaths:
		n.converse()
	case Scan:
		n.scan(first, second)
	case RoutingLoop:
		n.routingLoop(first, second)
	case BridgeLoop:
		n.bridgeLoop(first, second)
	}
}
