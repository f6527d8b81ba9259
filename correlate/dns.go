package correlate

import (
	"cmp"
	"slices"
	"sort"
	"strings"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
)

// A client seldom asks one question. It goes through its search list, asks for IPv4 and IPv6, and tries its next name
// server when one is silent. So an answer is judged together with that client's other queries for the same name.
const (
	// searchTime bounds the time from a negative answer to the next name's, in nanoseconds.
	searchTime = 5e9
	// failoverTime bounds the wait for a silent server. Resolvers allow each 5 s by default, and 30 s at most.
	failoverTime = 31e9
)

// Lookup is the DNS exchange that gave a client the address of a connection.
type Lookup struct {
	Name   string // the one that had the address
	Server capture.Addr
	// Took counts from the client's first query for it. Misses counts the names of its search list that did not exist.
	Took   time.Duration
	Misses int
}

func (l *Lookup) name() string {
	if l == nil {
		return ""
	}
	return l.Name
}

// Failover says that another server answered a query that failed.
type Failover struct {
	Server capture.Addr
	After  time.Duration
}

// queryRecord is a DNS flow, in brief. Its times are on its first host's clock, but for arrived.
type queryRecord struct {
	ref               flowRef
	search            uint64 // a hash of the client and of the name's first label
	asked, answered   int64
	arrived           int64 // at its last host
	host, lastHost    uint32
	client, server    capture.Addr
	question, answer  uint32
	unanswered, final bool // final means that the capture would have shown a next query
}

// dnsNote is what the other queries tell of one.
type dnsNote struct {
	bad      bool
	tried    []string
	failover *Failover
}

func (c *flowCounter) noteQuery(f *Flow, ref flowRef) {
	const nextQuery = 50e6 // nanoseconds in which a resolver goes on to its next name
	first, last := &c.request[0], &c.request[len(c.request)-1]
	q := queryRecord{
		ref: ref, asked: first.firstTime, answered: first.lastTime, arrived: last.firstTime,
		host: first.host, lastHost: last.host, client: f.Origin.Src.Addr, server: f.Origin.Dst.Addr,
		question: f.question, answer: f.answer, unanswered: f.Outcome.Failed(),
	}
	if len(c.reply) > 0 && c.reply[len(c.reply)-1].host == first.host {
		q.answered = c.reply[len(c.reply)-1].Time
	}
	after := c.taps[first.tap].last - q.answered
	q.final = after > nextQuery || after <= 0 || c.Run != nil && c.Run.Command != nil
	q.search = mix(uint64(first.stack), uint64(q.client)<<32)
	label, _, _ := strings.Cut(nameOf(f.Question), ".")
	for _, letter := range []byte(label) {
		q.search = mix(q.search, uint64(letter|0x20))
	}
	c.queries = append(c.queries, q)
}

// nameOf returns the name in a question such as "A example.org".
func nameOf(question string) string { return question[strings.IndexByte(question, ' ')+1:] }

// IsBlocked reports whether an answer has only the addresses with which filters block a name.
func IsBlocked(answer *capture.DNSAnswer) bool {
	isReal := func(addr capture.Addr) bool { return !addr.IP().IsUnspecified() }
	return len(answer.Addrs()) > 0 && !slices.ContainsFunc(answer.Addrs(), isReal)
}

func (s *evidenceIndex) isUseful(serial uint32) bool {
	if serial == 0 {
		return false
	}
	answer := s.Sightings.Answer(serial)
	return answer.Code == packet.NoError && !answer.Empty && !IsBlocked(&answer)
}

// isNegative reports whether an answer would fail the client, if it got no better one.
func (s *evidenceIndex) isNegative(q *queryRecord) bool {
	if q.answer == 0 {
		return false
	}
	answer, question := s.Sightings.Answer(q.answer), s.Sightings.Question(q.question)
	wantsAddress := strings.HasPrefix(question, "A ") || strings.HasPrefix(question, "AAAA ")
	switch {
	case answer.Partial:
		return false
	case answer.Code == packet.NoError:
		return IsBlocked(&answer) || answer.Empty && s.commandFailed && strings.HasPrefix(question, "A ")
	case answer.Code == packet.NXDomain: // a reverse look-up, for one, fails all the time and to no harm
		return q.final && (wantsAddress || s.commandFailed)
	}
	return wantsAddress || !strings.HasPrefix(question, "PTR ")
}

// areOneSearch reports whether two questions, whose first labels agree, may be one name with and without a search domain.
func (s *evidenceIndex) areOneSearch(a, b *queryRecord) bool {
	x, y := strings.ToLower(nameOf(s.Sightings.Question(a.question))), strings.ToLower(nameOf(s.Sightings.Question(b.question)))
	if x == y || strings.HasPrefix(x, y+".") || strings.HasPrefix(y, x+".") {
		return true
	}
	// Two search domains give two longer names. A resolver goes from one to the next at once.
	const atOnce = 20e6
	return max(a.asked, b.asked)-min(a.answered, b.answered) < atOnce || lastLabels(x) == lastLabels(y)
}

func lastLabels(name string) string {
	last := strings.LastIndexByte(name, '.')
	return name[strings.LastIndexByte(name[:max(last, 0)], '.')+1:]
}

// neighbours returns the queries around one that have the same client and first label.
func (r *Result) neighbours(i int) []queryRecord {
	from, to := i, i+1
	for from > max(i-maxCompared, 0) && r.queries[from-1].search == r.queries[i].search {
		from--
	}
	for to < min(i+maxCompared, len(r.queries)) && r.queries[to].search == r.queries[i].search {
		to++
	}
	return r.queries[from:to]
}

// judgeQueries finds the look-ups that failed, the servers that stood in for others, and the queries that were forwarded.
func (r *Result) judgeQueries() {
	slices.SortFunc(r.queries, func(a, b queryRecord) int {
		return cmp.Or(cmp.Compare(a.search, b.search), cmp.Compare(a.asked, b.asked), cmp.Compare(a.question, b.question))
	})
	r.dnsNotes = map[flowRef]dnsNote{}
	var failed []int
	harmless := map[uint32]bool{} // questions after which some client got its address
	for i := range r.queries {
		q := &r.queries[i]
		if !q.unanswered && !r.isNegative(q) {
			continue
		}
		switch better := r.betterAnswer(i); {
		case better == nil:
			failed = append(failed, i)
		case q.unanswered && better.server != q.server:
			r.dnsNotes[q.ref] = dnsNote{failover: &Failover{better.server, time.Duration(better.answered - q.asked)}}
		case better.question != q.question:
			harmless[q.question] = true
		}
	}
	for _, i := range failed {
		// A forwarder passes on its clients' search lists, and may have the last answer in its cache.
		if q := &r.queries[i]; !q.unanswered && !harmless[q.question] && !r.commandConnected && !r.isBesideBlock(i) {
			r.dnsNotes[q.ref] = dnsNote{bad: true, tried: r.namesTried(i)}
		}
	}
	r.linkForwarders(failed)
}

// betterAnswer returns a query of the same search that got a useful answer, or nil.
func (r *Result) betterAnswer(i int) *queryRecord {
	q, others := &r.queries[i], r.neighbours(i)
	for j := range others {
		other := &others[j]
		fits := max(other.asked-q.answered, q.asked-other.answered) < searchTime
		if q.unanswered {
			fits = other.question == q.question && other.answered >= q.asked && other.asked-q.asked < failoverTime
		}
		isBetter := !other.unanswered && (r.isUseful(other.answer) || q.unanswered && other.answer != 0)
		if fits && isBetter && r.areOneSearch(q, other) {
			return other
		}
	}
	return nil
}

// isBesideBlock reports whether a negative answer only goes with another that blocks the name, as AAAA's may with A's.
func (r *Result) isBesideBlock(i int) bool {
	q := &r.queries[i]
	blocks := func(q *queryRecord) bool { return q.answer != 0 && IsBlocked(new(r.Sightings.Answer(q.answer))) }
	return !blocks(q) && slices.ContainsFunc(r.neighbours(i), func(other queryRecord) bool {
		return blocks(&other) && max(other.asked-q.asked, q.asked-other.asked) < searchTime && r.areOneSearch(q, &other)
	})
}

func (r *Result) namesTried(i int) (names []string) {
	q := &r.queries[i]
	for _, other := range r.neighbours(i) {
		name := nameOf(r.Sightings.Question(other.question))
		isNear := max(other.asked-q.asked, q.asked-other.asked) < searchTime
		if isNear && !slices.Contains(names, name) && r.areOneSearch(q, &other) {
			names = append(names, name)
		}
	}
	return names
}

// linkForwarders ties a failed query to the failed one that its server sent on for it.
func (r *Result) linkForwarders(failed []int) {
	type hostQuestion struct{ host, question uint32 }
	sent := map[hostQuestion][]*queryRecord{}
	for _, i := range failed {
		q := &r.queries[i]
		sent[hostQuestion{q.host, q.question}] = append(sent[hostQuestion{q.host, q.question}], q)
	}
	for _, upstreams := range sent {
		slices.SortFunc(upstreams, func(a, b *queryRecord) int { return cmp.Compare(a.asked, b.asked) })
	}
	for _, i := range failed {
		const forwarding = 100e6 // nanoseconds
		q := &r.queries[i]
		later := sent[hostQuestion{q.lastHost, q.question}]
		later = later[sort.Search(len(later), func(j int) bool { return later[j].asked > q.arrived }):]
		for _, next := range later[:min(len(later), maxCompared)] {
			if next.asked-q.arrived < forwarding && next.server != q.server && next.client != q.client && q.question != 0 {
				r.handoffs[q.ref] = handoff{next.ref, mix(uint64(next.server), uint64(next.answer))}
				break
			}
		}
	}
}

// hostAddr is an address that a host was told.
type hostAddr struct {
	host uint32
	addr capture.Addr
}

// indexAnswers lists the queries by the addresses that they got, in order of time.
func (r *Result) indexAnswers() map[hostAddr][]int {
	index := map[hostAddr][]int{}
	for i := range r.queries {
		if q := &r.queries[i]; q.answer != 0 && !q.unanswered {
			answer := r.Sightings.Answer(q.answer)
			for _, addr := range answer.Addrs() {
				index[hostAddr{q.host, addr}] = append(index[hostAddr{q.host, addr}], i)
			}
		}
	}
	for _, queries := range index {
		slices.SortFunc(queries, func(a, b int) int { return cmp.Compare(r.queries[a].answered, r.queries[b].answered) })
	}
	return index
}

// findLookup ties the flow that has just been built to the answer that its client got just before.
func (b *builder) findLookup() {
	const useTime = 2e9 // nanoseconds; an older answer cost this connection nothing
	f, first := &b.flow, &b.request[0]
	answers := b.answersByAddr()[hostAddr{first.host, f.Origin.Dst.Addr}]
	answers = answers[:sort.Search(len(answers), func(i int) bool { return b.queries[answers[i]].answered > first.firstTime })]
	for _, i := range slices.Backward(answers[max(len(answers)-maxCompared, 0):]) {
		q := &b.queries[i]
		asker, client := q.client.IP(), f.Origin.Src.Addr
		sameClient := q.client == client || asker.IsLoopback() || asker.Is4() != client.IP().Is4()
		if first.firstTime-q.answered < useTime && sameClient {
			f.Lookup = b.lookupOf(i)
			return
		}
	}
}

// lookupOf goes back from a query that worked through those that led up to it.
func (r *Result) lookupOf(i int) *Lookup {
	q := &r.queries[i]
	lookup := &Lookup{Name: nameOf(r.Sightings.Question(q.question)), Server: q.server}
	began, missed := q.asked, map[string]bool{}
	for _, earlier := range slices.Backward(r.neighbours(i)) {
		wait := int64(attemptGap)
		if earlier.unanswered {
			wait = failoverTime
		}
		if earlier.asked >= began || began-earlier.answered > wait || !r.areOneSearch(q, &earlier) {
			continue
		}
		name := nameOf(r.Sightings.Question(earlier.question))
		if !earlier.unanswered && r.isUseful(earlier.answer) && earlier.question == q.question {
			break
		}
		if began = earlier.asked; name != lookup.Name {
			missed[name] = true
		}
	}
	lookup.Took, lookup.Misses = time.Duration(q.answered-began), len(missed)
	return lookup
}
