package host

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"synpath/capture/packet"
)

// eachLine gives read the fields of each line that is not blank or a comment, and stops at the first that it refuses.
func eachLine(text string, read func(fields []string) (ok bool)) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if fields := strings.Fields(line); len(fields) > 0 && fields[0][0] != '#' && !read(fields) {
			return fmt.Errorf("line %d is not understood", number)
		}
	}
	return nil
}

// allOrNothing discards what was read before an error, since part of a table would pass for all of it.
func allOrNothing[T any](table T, err error) (T, error) {
	if err != nil {
		var missing T
		return missing, err
	}
	return table, nil
}

func parseSysctls(text string) (map[string]string, error) {
	sysctls := map[string]string{}
	err := eachLine(text, func(fields []string) bool {
		name, value, ok := strings.Cut(strings.Join(fields, " "), "=")
		if ok {
			sysctls[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
		return ok || fields[0] == "sysctl:" // its complaint about a key that cannot be read
	})
	return allOrNothing(sysctls, err)
}

func parseMAC(text string) packet.MAC {
	if mac, _ := net.ParseMAC(text); len(mac) == len(packet.MAC{}) {
		return packet.MAC(mac)
	}
	return packet.MAC{}
}

const protoSCTP = 132

// ProtoNumber returns the number of an IP protocol, given by name or as a number, or 0 if it is unknown.
func ProtoNumber(name string) uint8 {
	switch strings.ToLower(name) {
	case "tcp":
		return packet.ProtoTCP
	case "udp":
		return packet.ProtoUDP
	case "icmp":
		return packet.ProtoICMP
	case "icmpv6", "ipv6-icmp":
		return packet.ProtoICMPv6
	case "sctp":
		return protoSCTP
	}
	number, _ := parseUint[uint8](strings.TrimPrefix(name, "ipproto-"), 10)
	return number
}

func parseUint[T uint8 | uint16 | uint32](text string, base int) (T, bool) {
	n, err := strconv.ParseUint(text, base, 32)
	if err != nil || n != uint64(T(n)) {
		return 0, false
	}
	return T(n), true
}
