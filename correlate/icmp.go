package correlate

import "synpath/capture/packet"

// IsUnreachable reports whether the error is "unreachable" with its family's code. Like the tests below, it is false of nil.
func (e *ICMP) IsUnreachable(code4, code6 uint8) bool {
	if e != nil && e.V6 {
		return e.Type == packet.ICMP6Unreachable && e.Code == code6
	}
	return e != nil && e.Type == packet.ICMPUnreachable && e.Code == code4
}

// IsNetUnreachable is also true of IPv6's "no route".
func (e *ICMP) IsNetUnreachable() bool { return e.IsUnreachable(0, 0) }

// IsHostUnreachable is also true of IPv6's "address unreachable".
func (e *ICMP) IsHostUnreachable() bool { return e.IsUnreachable(1, 3) }

// IsPortUnreachable reports whether the error is the one that a closed UDP port causes.
func (e *ICMP) IsPortUnreachable() bool { return e.IsUnreachable(3, 4) }

// IsTimeExceeded is true of either code: a TTL that ran out, or fragments that did not all come.
func (e *ICMP) IsTimeExceeded() bool {
	return e != nil && (e.V6 && e.Type == packet.ICMP6TimeExceeded || !e.V6 && e.Type == packet.ICMPTimeExceeded)
}
