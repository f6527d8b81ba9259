package diagnose

import (
	"synpath/correlate"
	"synpath/diagnose/routing"
)

// examineReplies finds the DNS answers and echo replies that the client's own firewall drops. A capture sees them
// first, and unlike TCP, nothing in the packets shows that they went no further.
func (q *inquiry) examineReplies() {
	const enough = 64 // of the busiest paths
	examined := 0
	for _, path := range q.paths {
		if !q.hasState || examined == enough {
			return
		}
		if path.Proto == correlate.TCP || path.Outcome != correlate.OK || len(path.ReplyHops) == 0 {
			continue
		}
		examined++
		s := &story{inquiry: q, path: path}
		l := lastOf(s.replyLegs())
		if l.isOuter() || l.arrived == nil || l.left != nil || !l.hasRules() || l.route().Verdict != routing.Local {
			continue
		}
		if e := l.blocker(); e != nil && (!e.Rule.Counter().Known || e.Rule.Counter().Packets > 0 || l.dropReason() == netfilterDrop) {
			s.cause = l.blameRule(*e)
			q.enterStory(s)
		}
	}
}
