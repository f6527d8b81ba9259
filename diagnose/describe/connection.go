package describe

import (
	"time"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// Duration returns a time to about two figures: "0.35 ms", "200 ms", "3.0 s", "16 min".
func Duration(d time.Duration) phrase.Text {
	switch {
	case d < 10*time.Millisecond:
		return phrase.F("%.2f ms", d.Seconds()*1000)
	case d < 995*time.Millisecond:
		return phrase.F("%.0f ms", d.Seconds()*1000)
	case d < 10*time.Second:
		return phrase.F("%.1f s", d.Seconds())
	case d < 10*time.Minute:
		return phrase.F("%.0f s", d.Seconds())
	case d < 3*time.Hour:
		return phrase.F("%.0f min", d.Minutes())
	}
	return phrase.F("%.0f h", d.Hours())
}

// Side returns "server" or "client".
func Side(server bool) phrase.Word {
	if server {
		return "server"
	}
	return "client"
}

// Reset says where a connection's RST first appears, and what speaks against its supposed sender.
func Reset(f *finding.Finding, t *forward.Trace) {
	e := t.Path.Ending
	f.AddEvidence("A reset in the name of the %s is first seen at %s.", Side(e.ByServer), Place(e.At))
	switch {
	case t.MadeReset():
		f.AddEvidence("%s only passes this connection on, and received no such reset.", t.EndingVisit().Name)
	case e.Forged:
		f.AddEvidence("The next capture towards the %s has the connection, and lacks the reset.", Side(e.ByServer))
	case t.ResetIsForged():
		f.AddEvidence("Its TTL is %d, where the %s's own packets have %d, so something else sent it.",
			e.TTL, Side(e.ByServer), t.ExpectedTTL())
	}
}

// Failover says which name server answered a query that failed, if the client went on to another.
func Failover(f *finding.Finding, t *forward.Trace) {
	if t.Path == nil || t.Path.Failover == nil {
		return
	}
	next := t.Path.Failover
	f.AddEvidence("The client then asked %s, which answered. Because %s is tried first, the look-up took %s.",
		Addr(t.Network, next.Server), t.Dst.Addr, Duration(next.After))
	f.AddAdvice("If %s is not meant to be a name server, take it out of the client's /etc/resolv.conf, or list %s first.",
		t.Dst.Addr, next.Server)
}

// DNSAnswer returns a response's addresses, or else its code.
func DNSAnswer(answer *capture.DNSAnswer) phrase.Text {
	switch {
	case len(answer.Addrs()) > 0:
		return List(answer.Addrs())
	case answer.Code == packet.NoError && answer.Empty:
		return phrase.F("no record")
	}
	return phrase.Value(phrase.Word(answer.Code.String()))
}

// Process names the program behind a listening socket.
func Process(listener *host.Listener) phrase.Text {
	if listener.Process == "" {
		return phrase.F("the program")
	}
	return phrase.Value(listener.Process)
}
