package forward

import (
	"slices"

	"synpath/correlate"
)

func seenWrongReply(t *Trace) *End {
	if len(t.Reply) == 0 {
		return nil
	}
	if last := Last(t.Reply); t.Path.WrongReply || last.isUnknownToRouter() {
		return &End{Kind: WrongReply, Visit: last}
	}
	return nil
}

// isUnknownToRouter reports whether a reply ends here with a source that the request got only further on. A NAT or a
// stateful firewall does not know such a reply.
func (v *Visit) isUnknownToRouter() bool {
	t, request := v.Trace, v.Request()
	if t.Outcome() != correlate.ReplyLost || v.Left != nil || v.IsOuter() || request == nil || request.Left == nil {
		return false
	}
	knowsSource := func(hop correlate.Hop) bool { return hop.Host == v.Host && hop.Dst == v.Src }
	return request.Left.Src == v.Dst && v.Src == t.Server() && !slices.ContainsFunc(t.Path.Hops, knowsSource)
}
