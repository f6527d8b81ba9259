package live

import (
	"fmt"
	"slices"
	"strings"

	"synpath/capture/packet"
	"synpath/capture/stream"
)

// TcpdumpSnapLen holds the longest DNS question, inside a tunnel. The host cuts each packet after its headers before it
// sends it.
const TcpdumpSnapLen = 416

// TcpdumpFilter is the kernel filter as near as an expression comes, for a host that captures with tcpdump. It has no
// memory, so to follow any connection it must pass the segments of all.
func TcpdumpFilter(plan *stream.Plan, logins []stream.Login) string {
	protocols := slices.Concat(wholeProtocols, []uint32{packet.ProtoIPIP, packet.ProtoIPv6, packet.ProtoGRE})
	var parts []string
	if plan.Follow {
		protocols = append(protocols, packet.ProtoTCP, packet.ProtoUDP)
	} else {
		parts = handshakes(plan)
	}
	expression := strings.Join(append(parts,
		anyOf("ether proto %d", append([]uint32{etherARP}, rareEtherTypes...)),
		"(ip[6:2] & 0x1fff = 0 and "+anyOf("ip[9] = %d", protocols)+")",
		anyOf("ip6[6] = %d", protocols),
	), " or ")
	for _, login := range logins {
		expression = fmt.Sprintf("(%s) and not (tcp port %d and tcp port %d)",
			expression, login.Client.Port(), login.Server.Port())
	}
	return expression
}

// handshakes matches the TCP and UDP that is wanted when connections are not followed.
func handshakes(plan *stream.Plan) []string {
	// Offsets in VXLAN: the EtherType, then IPv4's version and protocol, then TCP's flags.
	const tunnelledSegment = "ip and udp[28:2] = 0x800 and udp[30] = 0x45 and udp[39] = 6 and udp[63] & 6 = 0"
	vxlan := anyOf("udp dst port %d", widen(slices.Concat(packet.VXLANPorts, plan.VXLANPorts)))
	return []string{
		"tcp[13] & 6 != 0",
		"(ip6[6] = 6 and ip6[53] & 6 != 0)",
		anyOf("udp port %d", append(wantedUDPPorts(plan), packet.GenevePort)),
		"(" + vxlan + " and not (" + tunnelledSegment + "))",
	}
}

func anyOf(format string, values []uint32) string {
	tests := make([]string, len(values))
	for i, value := range values {
		tests[i] = fmt.Sprintf(format, value)
	}
	return "(" + strings.Join(tests, " or ") + ")"
}
