package firewall

import (
	"math"
	"net/netip"
	"strconv"
	"strings"
)

func parseAddrRange(text string) (valueRange, bool) {
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		p, ok := parsePrefix(text)
		if !ok {
			return anyValue, false
		}
		return prefixRange(p), true
	}
	first, _ := netip.ParseAddr(firstText)
	last, _ := netip.ParseAddr(lastText)
	if !first.IsValid() || !last.IsValid() {
		return anyValue, false
	}
	return valueRange{first: addrValue(first), last: addrValue(last)}, true
}

// parseRange reads "80", or "80:90" with the given separator and either end left open.
func parseRange(text, separator string, kind datatype) (valueRange, bool) {
	firstText, lastText, isRange := strings.Cut(text, separator)
	if !isRange {
		return kind.parse(text)
	}
	s, ok := numbers(0, math.MaxUint32), true
	if firstText != "" {
		first, parsed := kind.parse(firstText)
		s.first, ok = first.first, parsed
	}
	if lastText != "" {
		last, parsed := kind.parse(lastText)
		s.last, ok = last.last, ok && parsed
	}
	if !ok {
		return anyValue, false
	}
	return s, true
}

// parseBits reads "SYN,ACK".
func parseBits(text string, kind datatype) (bits uint64, ok bool) {
	for name := range strings.SplitSeq(strings.ToLower(text), ",") {
		bit, ok := kind.parse(strings.ReplaceAll(name, "_", "-"))
		if !ok {
			return 0, false
		}
		bits |= bit.first.lo
	}
	return bits, true
}

// parseMasked reads "0x1/0xff".
func parseMasked(text string) (bits, mask uint64, ok bool) {
	bitsText, maskText, hasMask := strings.Cut(text, "/")
	bits, err := strconv.ParseUint(bitsText, 0, 32)
	if err != nil || !hasMask {
		return bits, math.MaxUint32, err == nil
	}
	mask, err = strconv.ParseUint(maskText, 0, 32)
	return bits, mask, err == nil
}
