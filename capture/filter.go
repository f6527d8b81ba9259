package capture

import "strings"

// HidesReplies reports whether the source's filter is known to keep one direction only, or requests only, or it is an
// excerpt.
func (s *Source) HidesReplies() bool {
	if s.Excerpt || s.Filter == "" {
		return s.Excerpt
	}
	filter := strings.ToLower(s.Filter)
	var from, to, either bool
	for word := range strings.FieldsFuncSeq(filter, func(r rune) bool { return strings.ContainsRune(" \t()'\"", r) }) {
		switch word {
		case "src", "outbound":
			from = true
		case "dst", "inbound":
			to = true
		case "or", "||":
			either = true
		}
	}
	if (from || to) && (!from || !to || !either) {
		return true
	}
	compact := strings.NewReplacer(" ", "", "(", "", ")", "", "==", "=").Replace(filter)
	for _, requestsOnly := range []string{"]=tcp-syn", "tcp[13]=2", "tcp-ack=tcp-syn", "tcp-ack=0", "]=icmp-echo", "icmp[0]=8"} {
		if strings.Contains(compact, requestsOnly) && !either {
			return true
		}
	}
	return false
}
