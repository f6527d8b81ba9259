package host

import (
	"fmt"
	"strings"

	"synpath/capture/packet"
)

// eachLine gives read the fields of each line that is not blank or a comment, and stops at the first that it refuses.
func eachLine(text string, read func(fields []string) (ok bool)) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if fields := strings.Fields(line); len(fields) > 0 && fields[0][0] != '#' && !read(fields) {
			return fmt.Errorf("line %d is not part", number)
		}
	}
	return nil
}

const protoSCTP = 132

// protoNumber returns 0 for a name that it does not know.
func protoNumber(name string) uint8 {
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
	return 0
}
