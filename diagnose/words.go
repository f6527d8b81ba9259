package diagnose

import (
	"fmt"
	"net/netip"
	"strings"

	"synpath/capture"
	"synpath/correlate"
)

func protoName(proto correlate.Proto) string {
	if proto == correlate.ICMPEcho {
		return "ping"
	}
	return strings.ToUpper(proto.String())
}

// ICMPName says what an ICMP error means, as in "ICMP port unreachable".
func ICMPName(icmp *correlate.ICMP) string {
	unreachable := []string{
		0: "network unreachable", 1: "host unreachable", 2: "protocol unreachable", 3: "port unreachable",
		9: "network prohibited", 10: "host prohibited", 13: "administratively prohibited",
	}
	if icmp.V6 {
		unreachable = []string{
			0: "no route", 1: "administratively prohibited", 3: "address unreachable", 4: "port unreachable",
			5: "source refused by policy", 6: "reject route",
		}
	}
	switch code := int(icmp.Code); {
	case icmp.MTU > 0:
		return fmt.Sprintf("ICMP too big for MTU %d", icmp.MTU)
	case icmp.IsTimeExceeded():
		return "ICMP time exceeded"
	case icmp.IsUnreachable(icmp.Code, icmp.Code) && code < len(unreachable) && unreachable[code] != "":
		return "ICMP " + unreachable[code]
	}
	return fmt.Sprintf("ICMP type %d code %d", icmp.Type, icmp.Code)
}

// refusal names the RST or ICMP error that the request drew.
func (s *story) refusal() string {
	if s.path.Outcome == correlate.Rejected && s.path.ICMP != nil {
		return ICMPName(s.path.ICMP)
	}
	return "a TCP reset"
}

func place(at *capture.Point) string {
	if at.Iface == "" || at.Iface == "any" {
		return at.Host.Name
	}
	return at.Host.Name + "'s " + at.Iface
}

// passage returns " on its way from eth0 to cni0", or as much of that as is known.
func passage(in, out string) string {
	switch {
	case in != "" && out != "":
		return fmt.Sprintf(" on its way from %s to %s", in, out)
	case in != "":
		return " on its way in by " + in
	case out != "":
		return " on its way out by " + out
	}
	return ""
}

func capital(s string) string { return strings.ToUpper(s[:1]) + s[1:] }

func plural(n int, noun string) string {
	switch {
	case n == 1 && noun == "time":
		return "once"
	case n == 1:
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// some lists names as "a, b and c", or the first few and a count of the rest.
func some(names []string, most int) string {
	switch last := len(names) - 1; {
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	case last > 0:
		return strings.Join(names[:last], ", ") + " and " + names[last]
	}
	return strings.Join(names, "")
}

// alone returns the prefix that holds one address.
func alone(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// likelySubnet returns the subnet that an address most often has, for where no host's state gives it.
func likelySubnet(addr netip.Addr) netip.Prefix {
	bits := 24
	if addr.Is6() {
		bits = 64
	}
	subnet, _ := addr.Prefix(bits)
	return subnet
}
