package host

import (
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// WireGuard is a WireGuard interface, in the kernel or in user space. It has no place for a private or preshared key.
type WireGuard struct {
	Iface     string
	PublicKey string
	Port      uint16
	// Mark is put on the interface's own UDP packets, so that policy routing can keep them out of the tunnel.
	Mark  uint32
	Peers []WireGuardPeer
}

// WireGuardPeer is the other end of a tunnel.
type WireGuardPeer struct {
	PublicKey string
	// Endpoint is invalid if none is set and the peer has never called.
	Endpoint   netip.AddrPort
	AllowedIPs []netip.Prefix
	// HandshakeAge is valid if HadHandshake.
	HadHandshake bool
	HandshakeAge time.Duration
	// Received and Sent count bytes, handshakes included. The wg tool rounds them.
	Received, Sent uint64
}

// WireGuardSessionLife is how long the keys of one handshake can be used: the protocol's Reject-After-Time.
const WireGuardSessionLife = 180 * time.Second

// HasSession reports whether the latest handshake is recent enough to carry packets.
func (p *WireGuardPeer) HasSession() bool {
	return p.HadHandshake && p.HandshakeAge < WireGuardSessionLife
}

// PeerFor returns the peer with the longest AllowedIPs entry that covers an address, or nil. WireGuard sends packets for
// that address to this peer, and accepts packets from that address only from it.
func (w *WireGuard) PeerFor(addr netip.Addr) (found *WireGuardPeer) {
	longest := -1
	for i := range w.Peers {
		for _, allowed := range w.Peers[i].AllowedIPs {
			if allowed.Contains(addr) && allowed.Bits() > longest {
				found, longest = &w.Peers[i], allowed.Bits()
			}
		}
	}
	return found
}

// Peer returns the peer with a public key, or nil. The interface may be nil.
func (w *WireGuard) Peer(publicKey string) *WireGuardPeer {
	for i := 0; w != nil && i < len(w.Peers); i++ {
		if w.Peers[i].PublicKey == publicKey {
			return &w.Peers[i]
		}
	}
	return nil
}

// WireGuardOn returns the WireGuard settings of a link, or nil.
func (s *State) WireGuardOn(iface string) *WireGuard {
	for i := 0; s != nil && i < len(s.WireGuard); i++ {
		if s.WireGuard[i].Iface == iface {
			return &s.WireGuard[i]
		}
	}
	return nil
}

// parseWireGuard reads the output of `wg show`.
func parseWireGuard(text string) ([]WireGuard, error) {
	all := []WireGuard{}
	err := eachLine(text, func(fields []string) bool {
		key, value, ok := strings.Cut(strings.Join(fields, " "), ": ")
		switch {
		case key == "interface":
			all = append(all, WireGuard{Iface: value})
			return ok
		case !ok || len(all) == 0:
			return false
		}
		return all[len(all)-1].set(key, value)
	})
	return allOrNothing(all, err)
}

func (w *WireGuard) set(key, value string) (ok bool) {
	ok = true
	switch {
	case key == "peer":
		w.Peers = append(w.Peers, WireGuardPeer{PublicKey: value})
	case len(w.Peers) > 0:
		return w.Peers[len(w.Peers)-1].set(key, value)
	case key == "public key":
		w.PublicKey = value
	case key == "listening port":
		w.Port, ok = parseUint[uint16](value, 10)
	case key == "fwmark":
		w.Mark, ok = parseUint[uint32](value, 0)
	}
	return ok
}

func (p *WireGuardPeer) set(key, value string) bool {
	switch key {
	case "endpoint":
		endpoint, err := netip.ParseAddrPort(value)
		p.Endpoint = netip.AddrPortFrom(endpoint.Addr().Unmap(), endpoint.Port())
		return err == nil
	case "allowed ips":
		for item := range strings.SplitSeq(value, ", ") {
			if prefix, err := netip.ParsePrefix(item); err == nil {
				p.AllowedIPs = append(p.AllowedIPs, prefix)
			} else if item != "(none)" {
				return false
			}
		}
	case "latest handshake": // "1 minute, 3 seconds ago", or "Now"
		p.HadHandshake = true
		for part := range strings.SplitSeq(value, ", ") {
			p.HandshakeAge += time.Duration(quantity(part)) * time.Second
		}
	case "transfer": // "92 B received, 1.21 KiB sent"
		received, sent, _ := strings.Cut(value, ", ")
		p.Received, p.Sent = quantity(received), quantity(sent)
	}
	return true
}

// wireGuardUnits are the units that wg prints, in seconds or bytes.
var wireGuardUnits = map[string]float64{
	"second": 1, "minute": 60, "hour": 3600, "day": 86400, "year": 365 * 86400,
	"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40,
}

// quantity reads a number and its unit. Anything else is 0.
func quantity(text string) uint64 {
	digits, rest, _ := strings.Cut(text, " ")
	unit, _, _ := strings.Cut(rest, " ")
	number, _ := strconv.ParseFloat(digits, 64)
	return uint64(max(number, 0) * wireGuardUnits[strings.TrimSuffix(unit, "s")])
}
