package correlate

import (
	"testing"

	"synpath/capture/packet"
)

func TestARequestThatIsUsedAgain(t *testing.T) {
	const client, server = "10.0.0.1:4000", "10.0.0.2:80"
	request, answer := syn(client, server, 64, 1), synAck(server, client)
	ack := tcp(client, server, packet.ACK, 5001, 9001, 64, 2)
	works := func(r *recording, at float64) *recording {
		return r.at("a e out", at, request).at("b e in", at, request).at("b e out", at+.1, answer).at("a e in", at+1, answer).
			at("a e out", at+2, ack)
	}
	asked, told := query(client, "10.0.0.2:53", "x.org"), query("10.0.0.2:53", client, "x.org")
	told.DNSReply = true
	for name, test := range map[string]struct {
		*recording
		want []string
	}{
		"a success hides no later failure": {
			works(newRecording(), 0).thrice("a e out", 20_000, request), []string{"no_reply [a] []", "ok [a b] []"},
		},
		"nor an earlier one": {
			works(newRecording().thrice("a e out", 0, request), 60_000), []string{"no_reply [a] []", "ok [a b] []"},
		},
		"two successes are not a retry": {works(works(newRecording(), 0), 10_000), []string{"ok [a b] []", "ok [a b] []"}},
		"a query with a fixed id and port": {
			newRecording().at("a", 0, asked).at("a", 1, told).at("a", 30_000, asked).at("a", 35_000, asked),
			[]string{"no_reply [a] []", "ok [a] []"},
		},
		"a late backoff is one flow": {
			newRecording().at("a", 0, request).at("a", 32_000, request).at("a", 96_000, request), []string{"no_reply [a] []"},
		},
		"so is one whose answers are all lost": {
			newRecording().at("a e out", 0, request).at("b e in", 0, request).at("b e out", 1, answer).
				at("a e out", 16_000, request).at("b e in", 16_000, request).at("b e out", 16_001, answer),
			[]string{"reply_lost [a b] []"},
		},
	} {
		t.Run(name, func(t *testing.T) { test.expect(t, test.want...) })
	}
}
