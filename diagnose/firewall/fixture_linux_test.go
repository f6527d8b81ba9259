package firewall

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/internal/lab"
)

// kernelFixture is the host of testNetwork in a namespace. The other end of each of its cables is in a second one, where the
// test writes and reads frames.
type kernelFixture struct {
	t       *testing.T
	host    *lab.Host
	v6      bool
	wire    int            // a packet socket on all the cables
	cables  map[string]int // their indexes, by the host's name for its end
	sender  int            // the host's raw sockets
	inboxes map[uint8]int
	serial  uint16
}

// outcome is what became of a packet.
type outcome struct {
	Seen
	cable          string
	srcMAC, dstMAC packet.MAC
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKernelFixture(t *testing.T, v6 bool) *kernelFixture {
	l := lab.New(t, "ip", "bridge", "nft", "ipset", "iptables-legacy", "iptables-nft")
	r := &kernelFixture{t: t, host: l.Host("host"), v6: v6, cables: map[string]int{}, inboxes: map[uint8]int{}}
	wire := l.Host("wire")
	wire.Sh("sysctl -qw net.ipv6.conf.default.disable_ipv6=1 net.ipv4.ip_forward=0")
	r.host.Sh(`sysctl -qw net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0 ` +
		`net.ipv4.conf.{all,default}.rp_filter=0 \
		net.ipv4.icmp_ratemask=0 net.ipv6.icmp.ratelimit=0`)
	if !v6 {
		r.host.Sh("sysctl -qw net.ipv6.conf.default.disable_ipv6=1") // or its multicast reports would move counters
	}
	for _, name := range []string{"e0", "e1", "p0", "p1"} {
		lab.Cable(r.host, name, wire, name)
		wire.Do(func() error {
			r.cables[name] = must(net.InterfaceByName(name)).Index
			return nil
		})
	}
	r.host.Feed(r.links(), "ip", "-batch", "-")
	r.host.Shf("bridge fdb add %s dev p0 master static; bridge fdb add %s dev p1 master static", nearMAC, farMAC)

	family := map[bool]int{false: unix.AF_INET, true: unix.AF_INET6}[v6]
	open := func(h *lab.Host, family, proto int) (fd int) {
		h.Do(func() (err error) {
			fd, err = unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, proto)
			return err
		})
		t.Cleanup(func() { _ = unix.Close(fd) })
		return fd
	}
	r.wire = open(wire, unix.AF_PACKET, int(networkOrder(unix.ETH_P_ALL)))
	r.sender = open(r.host, family, unix.IPPROTO_RAW)
	for _, proto := range []uint8{packet.ProtoTCP, packet.ProtoUDP, r.icmp()} {
		r.inboxes[proto] = open(r.host, family, int(proto))
		if v6 {
			must(0, unix.SetsockoptInt(r.inboxes[proto], unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1))
			must(0, unix.SetsockoptInt(r.inboxes[proto], unix.IPPROTO_IPV6, unix.IPV6_RECVHOPLIMIT, 1))
		}
	}
	return r
}

func networkOrder(n uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n))
}

func (r *kernelFixture) icmp() uint8 {
	if r.v6 {
		return packet.ProtoICMPv6
	}
	return packet.ProtoICMP
}

func (r *kernelFixture) links() string {
	lines := []string{"link add br0 type bridge mcast_snooping 0"}
	for _, port := range []string{"p0", "p1"} {
		lines = append(lines, "link set "+port+" master br0", "link set "+port+" type bridge_slave hairpin on learning off")
	}
	for iface, addr := range testAddrs {
		lines = append(lines, fmt.Sprintf("link set %s address %s up", iface, hostMAC),
			fmt.Sprintf("addr add %s dev %s", inVersion(addr+"/24", r.v6), iface))
		for _, last := range []string{"2", "3"} {
			neighbour := inVersion(strings.TrimSuffix(addr, "1")+last, r.v6)
			lines = append(lines, fmt.Sprintf("neigh add %s dev %s lladdr %s", neighbour, iface, farMAC))
		}
	}
	lines = append(lines, "route add "+inVersion("10.1.0.0/16", r.v6)+" via "+inVersion("10.0.0.2", r.v6),
		"route add "+inVersion("10.2.0.0/16", r.v6)+" via "+inVersion("10.0.1.2", r.v6))
	return strings.Join(lines, "\n") + "\n"
}

func (r *kernelFixture) tool(suffix string) string {
	if r.v6 {
		return "ip6tables-" + suffix
	}
	return "iptables-" + suffix
}

func (r *kernelFixture) flush() {
	r.host.Shf(`nft flush ruleset; printf '*%%s\n:%%s ACCEPT\nCOMMIT\n' raw OUTPUT mangle OUTPUT nat OUTPUT filter FORWARD | %s`,
		r.tool("legacy-restore"))
}

// dump saves the output of the given tools: "legacy-save", "nft-save", "nft", "ebtables" or "ipset".
func (r *kernelFixture) dump(tools ...string) (d host.FirewallDump) {
	r.host.Do(func() error {
		for _, tool := range tools {
			switch tool {
			case "nft":
				d.NFT = must(exec.Command("nft", "-j", "list", "ruleset").Output())
			case "ebtables":
				d.EBTables = must(exec.Command("ebtables-nft-save", "-c").Output())
			case "ipset":
				d.IPSet = must(exec.Command("ipset", "save").Output())
			default:
				d.IPTables = append(d.IPTables, must(exec.Command(r.tool(tool), "-c").Output())...)
			}
		}
		return nil
	})
	if r.v6 {
		d.IPTables, d.IP6Tables = nil, d.IPTables
	}
	return d
}

// probe returns the trip of a connection's first packet, from a source port that is new to conntrack.
func (r *kernelFixture) probe(entry Entry, cable, src, dst string, proto uint8, port uint16) Trip {
	r.serial++
	trip := Trip{Entry: entry, Network: testNetwork{}, Packet: Packet{
		Src:   netip.AddrPortFrom(netip.MustParseAddr(inVersion(src, r.v6)), 10000+r.serial),
		Dst:   netip.AddrPortFrom(netip.MustParseAddr(inVersion(dst, r.v6)), port),
		Proto: proto, TTL: 12, Length: 64, SrcMAC: nearMAC,
	}}
	trip.enterBy(cable)
	switch proto {
	case packet.ProtoTCP:
		trip.TCPFlags = packet.SYN
	case packet.ProtoICMP, packet.ProtoICMPv6:
		trip.Src, trip.Dst = netip.AddrPortFrom(trip.Src.Addr(), 0), netip.AddrPortFrom(trip.Dst.Addr(), 0)
		trip.HasICMP, trip.ICMPType = true, map[bool]uint8{false: 8, true: 128}[r.v6]
	}
	return trip
}

func (trip *Trip) enterBy(cable string) {
	trip.In, trip.InPort, trip.OutPort = cable, "", "p1"
	if strings.HasPrefix(cable, "p") {
		trip.In, trip.InPort = "br0", cable
	}
}

func (r *kernelFixture) encode(trip Trip) []byte {
	type networkLayer interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	}
	src, dst, proto := trip.Src.Addr().AsSlice(), trip.Dst.Addr().AsSlice(), layers.IPProtocol(trip.Proto)
	var ip networkLayer = &layers.IPv4{Version: 4, TTL: trip.TTL, Protocol: proto, SrcIP: src, DstIP: dst}
	headers := 20 + 8
	if r.v6 {
		ip, headers = &layers.IPv6{Version: 6, HopLimit: trip.TTL, NextHeader: proto, SrcIP: src, DstIP: dst}, 40+8
	}
	stack := []gopacket.SerializableLayer{ip}
	switch trip.Proto {
	case packet.ProtoTCP:
		tcp := &layers.TCP{SrcPort: layers.TCPPort(trip.Src.Port()), DstPort: layers.TCPPort(trip.Dst.Port()), SYN: true,
			Window: 1000}
		if tcp.ACK = trip.TCPFlags&packet.ACK != 0; tcp.ACK {
			tcp.Ack = 1
		}
		must(0, tcp.SetNetworkLayerForChecksum(ip))
		stack, headers = append(stack, tcp), headers+12
	case packet.ProtoUDP:
		udp := &layers.UDP{SrcPort: layers.UDPPort(trip.Src.Port()), DstPort: layers.UDPPort(trip.Dst.Port())}
		must(0, udp.SetNetworkLayerForChecksum(ip))
		stack = append(stack, udp)
	case packet.ProtoICMP:
		stack = append(stack, &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(trip.ICMPType, 0), Id: r.serial})
	default:
		icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(trip.ICMPType, 0)}
		must(0, icmp.SetNetworkLayerForChecksum(ip))
		stack = append(stack, icmp, &layers.ICMPv6Echo{Identifier: r.serial})
	}
	buffer := gopacket.NewSerializeBuffer()
	stack = append(stack, gopacket.Payload(make([]byte, int(trip.Length)-headers)))
	must(0, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, stack...))
	return buffer.Bytes()
}

// send plays a trip, and watches what becomes of the packet.
func (r *kernelFixture) send(trip Trip) outcome {
	r.watch()
	ip := r.encode(trip)
	if trip.Entry == Sent {
		var to unix.Sockaddr = &unix.SockaddrInet6{Addr: trip.Dst.Addr().As16()}
		if !r.v6 {
			to = &unix.SockaddrInet4{Addr: trip.Dst.Addr().As4()}
		}
		must(0, unix.SetsockoptInt(r.sender, unix.SOL_SOCKET, unix.SO_MARK, int(trip.Mark)))
		_ = unix.Sendto(r.sender, ip, 0, to) // fails if the packet is dropped
	} else {
		to, cable := hostMAC, trip.In
		if trip.InPort != "" {
			cable = trip.InPort
		}
		if trip.Entry == Bridged {
			to = map[string]packet.MAC{"p0": farMAC, "p1": nearMAC}[cable]
		}
		etherType := map[bool]uint16{false: unix.ETH_P_IP, true: unix.ETH_P_IPV6}[r.v6]
		frame := append(binary.BigEndian.AppendUint16(append(to[:], trip.SrcMAC[:]...), etherType), ip...)
		must(0, unix.Sendto(r.wire, frame, 0, &unix.SockaddrLinklayer{Ifindex: r.cables[cable],
			Protocol: networkOrder(etherType)}))
	}
	// The kernel has nearly always finished by the time the call returns.
	for range 3 {
		if o := r.watch(); o.Fate != Dropped {
			return o
		}
		time.Sleep(time.Millisecond)
	}
	return outcome{Seen: Seen{Fate: Dropped}}
}

// watch empties the sockets.
func (r *kernelFixture) watch() outcome {
	o := outcome{Seen: Seen{Fate: Dropped}}
	buffer, control := make([]byte, 2048), make([]byte, 256)
	for {
		n, from, err := unix.Recvfrom(r.wire, buffer, 0)
		if err != nil {
			break
		}
		link, _ := from.(*unix.SockaddrLinklayer)
		if link.Pkttype == unix.PACKET_OUTGOING ||
			!o.note(gopacket.NewPacket(buffer[:n], layers.LayerTypeEthernet, gopacket.Default), Left) {
			continue
		}
		o.dstMAC, o.srcMAC = packet.MAC(buffer[:6]), packet.MAC(buffer[6:12])
		for name, index := range r.cables {
			if index == link.Ifindex {
				o.cable = name
			}
		}
	}
	for proto, inbox := range r.inboxes {
		for {
			n, controlLen, _, from, err := unix.Recvmsg(inbox, buffer, control, 0)
			if err != nil {
				break
			}
			ip, first := buffer[:n], layers.LayerTypeIPv4
			if sender, v6 := from.(*unix.SockaddrInet6); v6 {
				ip, first = append(ipv6Header(proto, n, sender.Addr, control[:controlLen]), ip...), layers.LayerTypeIPv6
			}
			o.note(gopacket.NewPacket(ip, first, gopacket.Default), Delivered)
		}
	}
	return o
}

// ipv6Header rebuilds what a raw IPv6 socket strips.
func ipv6Header(proto uint8, length int, src [16]byte, control []byte) []byte {
	header := make([]byte, 40)
	header[0], header[6] = 6<<4, proto
	binary.BigEndian.PutUint16(header[4:], uint16(length))
	copy(header[8:], src[:])
	for _, message := range must(unix.ParseSocketControlMessage(control)) {
		if message.Header.Type == unix.IPV6_PKTINFO {
			copy(header[24:], message.Data[:16])
		} else {
			header[7] = uint8(binary.NativeEndian.Uint32(message.Data))
		}
	}
	return header
}

// note takes in a packet, and reports whether it is the test's own, which it knows by the TTL.
func (o *outcome) note(p gopacket.Packet, fate Fate) bool {
	var hops uint8
	switch ip := p.NetworkLayer().(type) {
	case *layers.IPv4:
		hops = ip.TTL
	case *layers.IPv6:
		hops = ip.HopLimit
	}
	if hops < 5 || hops > 40 {
		if answer := answerIn(p); answer != (Answer{}) && o.Fate == Dropped {
			o.Fate, o.Answer = Rejected, answer
		}
		return false
	}
	var ports [2]uint16
	if transport := p.TransportLayer(); transport != nil {
		ports = [2]uint16{binary.BigEndian.Uint16(transport.LayerContents()),
			binary.BigEndian.Uint16(transport.LayerContents()[2:])}
	}
	src, _ := netip.AddrFromSlice(p.NetworkLayer().NetworkFlow().Src().Raw())
	dst, _ := netip.AddrFromSlice(p.NetworkLayer().NetworkFlow().Dst().Raw())
	o.Seen = Seen{Fate: fate, Src: netip.AddrPortFrom(src, ports[0]), Dst: netip.AddrPortFrom(dst, ports[1])}
	return true
}

func answerIn(p gopacket.Packet) Answer {
	if icmp, ok := p.Layer(layers.LayerTypeICMPv4).(*layers.ICMPv4); ok && icmp.TypeCode.Type() == icmpUnreachable {
		return Answer{Type: icmpUnreachable, Code: icmp.TypeCode.Code()}
	}
	if icmp, ok := p.Layer(layers.LayerTypeICMPv6).(*layers.ICMPv6); ok && icmp.TypeCode.Type() == icmpv6Unreachable {
		return Answer{Type: icmpv6Unreachable, Code: icmp.TypeCode.Code()}
	}
	tcp, ok := p.TransportLayer().(*layers.TCP)
	return Answer{Reset: ok && tcp.RST}
}
