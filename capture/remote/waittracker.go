package remote

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"synpath/internal/netfacts"
)

const pollInterval = 200 * time.Millisecond

// waitTracker tells how long a command without the agent has waited for an answer, by polling its open sockets.
// strace alone cannot: it reports a blocking connect only once that is over.
type waitTracker struct {
	session int
	// longest is as of the last poll. It is 0 once the command has connected.
	longest time.Duration

	connected bool
	servers   []netip.AddrPort     // the name servers that were asked
	opening   map[string]time.Time // when each socket was first seen with its SYN unanswered
	asked     time.Time            // of the first datagram since the last answer
}

// note takes any event of a run, and reports whether it is time to plan the next poll.
func (w *waitTracker) note(e event, calls *straceLog, now time.Time) bool {
	switch e.word {
	case "session":
		w.session, _ = strconv.Atoi(e.rest)
		return true
	case "call":
		w.noteCall(calls, now)
	case "sockets":
		if w.session == 0 { // the answer to a poll of the run before
			return false
		}
		w.update(strings.Fields(e.rest), now)
		if w.connected = w.connected || calls.connected(); w.connected {
			w.longest = 0
		}
		return !w.connected
	}
	return false
}

// noteCall starts the wait for a datagram's answer. A resolver first gets the time for its own retries, with each server.
func (w *waitTracker) noteCall(calls *straceLog, now time.Time) {
	if !calls.awaitsDatagram() {
		w.asked = time.Time{}
		return
	}
	server := calls.attempts[len(calls.attempts)-1].Remote
	if server.Port() == netfacts.DNSPort && !slices.Contains(w.servers, server) {
		w.asked, w.servers = now.Add(netfacts.ResolverRetries), append(w.servers, server)
	}
	w.asked = cmp.Or(w.asked, now)
}

// update takes words of the form STATE:INODE, where the state is TCP's as /proc/net has it, or "datagram".
func (w *waitTracker) update(sockets []string, now time.Time) {
	const synSent, closed, listening = "02", "07", "0A"
	opening, since := map[string]time.Time{}, now
	for _, socket := range sockets {
		began := now
		switch state, inode, _ := strings.Cut(socket, ":"); state {
		case "datagram":
			began = cmp.Or(w.asked, now)
		case synSent:
			began = cmp.Or(w.opening[inode], now)
			opening[inode] = began
		case closed, listening:
		default:
			w.connected = true
		}
		if began.Before(since) {
			since = began
		}
	}
	w.opening, w.longest = opening, now.Sub(since)
}
