package trace

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/capture/stream"
)

func TestTargetsOnACommandLine(t *testing.T) {
	for line, want := range map[string]string{
		"docker exec app nc -w 3 172.19.0.2 80":         "[172.19.0.2:80]",
		"curl -m 2 https://10.0.0.1/a [fd00::1]:8080/b": "[10.0.0.1:443 [fd00::1]:8080]",
		"ping -c 1 fd00::2":                             "[[fd00::2]:0]",
		"curl http://db:80 %zz":                         "[]",
	} {
		if got := fmt.Sprint(targetsIn(strings.Fields(line))); got != want {
			t.Errorf("%s: got %s", line, got)
		}
	}
}

func TestExecKeepsOnlyWhatTheCommandLineNames(t *testing.T) {
	local, server, other := netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("10.0.0.3"), netip.MustParseAddr("10.0.0.4")
	resolver := netip.MustParseAddr("10.0.0.1")
	send := func(kind packet.Kind, proto uint8, port uint16, to netip.Addr, question string) *packet.Packet {
		p := &packet.Packet{Question: []byte(question)}
		p.Kind, p.Proto, p.Dir, p.Flags = kind, proto, packet.Out, packet.SYN
		p.Src, p.SrcPort, p.Dst, p.DstPort = local, port, to, 53
		return p
	}
	answer := &packet.Packet{Question: []byte("db.shop.svc"), Answer: packet.DNSAnswer{Addrs: []netip.Addr{server}}}
	answer.Kind, answer.Proto, answer.Dir, answer.DNSReply = packet.DNS, packet.ProtoUDP, packet.In, true
	answer.Src, answer.SrcPort, answer.Dst, answer.DstPort = resolver, 53, local, 1

	for line, want := range map[string]string{
		"docker exec app curl http://DB/": "[1 3] true",
		"docker exec app nc 10.0.0.4 53":  "[4] true",
		"docker exec app ./check.sh":      "[1 2 3 4] false",
	} {
		args := strings.Fields(line)
		f := socketFinder{state: &host.State{}, run: &stream.Exit{Ended: 9}, byEnds: map[socketEnds]int{}, names: namesIn(args)}
		for _, p := range []*packet.Packet{
			send(packet.DNS, packet.ProtoUDP, 1, resolver, "db.shop.svc"), send(packet.DNS, packet.ProtoUDP, 2, resolver,
				"dbx"), answer,
			send(packet.TCP, packet.ProtoTCP, 3, server, ""), send(packet.TCP, packet.ProtoTCP, 4, other, ""),
		} {
			f.addPacket(1, p)
		}
		sockets, certain := f.ofCommand(targetsIn(args))
		var ports []uint16
		for _, socket := range sockets {
			ports = append(ports, socket.Local.Port())
		}
		if got := fmt.Sprint(ports, certain); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}
