package correlate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"synpath/capture"
	"synpath/capture/packet"
)

// dialogue records a connection that passes a NAT:
//
//	place 0: a e ── 1: n l │ 2: n r ── 3: b e
type dialogue struct {
	*recording
	now  float64 // milliseconds
	next [2]uint32
	id   uint16
	// hosts, unless it is empty, names those that are captured. Nothing is recorded while muted.
	hosts string
	muted bool
}

const (
	fromClient = 0
	fromServer = 1
)

func newDialogue(hosts string) *dialogue {
	return &dialogue{recording: newRecording(), hosts: hosts, next: [2]uint32{5_000_000, 9_000_000}}
}

// pass records a segment at each place from one to another.
func (d *dialogue) pass(sender, from, to int, flags packet.TCPFlags, size uint32) *dialogue {
	places := [2][4]string{{"a e out", "n l in", "n r out", "b e in"}, {"a e in", "n l out", "n r in", "b e out"}}
	d.id++
	for i := from; (i-to)*(1-2*sender) <= 0; i += 1 - 2*sender {
		ends := [2]string{[]string{"10.0.0.1:4000", "192.0.2.1:5000"}[i/2], "192.0.2.9:80"}
		ttl := uint8(64 - max(i/2-from/2, from/2-i/2))
		p := tcp(ends[sender], ends[1-sender], flags, d.next[sender], d.next[1-sender], ttl, d.id)
		if p.Payload, p.Length, d.now = size, size+52, d.now+0.01; !d.muted && strings.Contains(d.hosts, places[sender][i][:1]) {
			d.at(places[sender][i], d.now, p)
		}
	}
	return d
}

// send delivers a segment, and the acknowledgement of its data or FIN.
func (d *dialogue) send(sender int, flags packet.TCPFlags, size uint32) *dialogue {
	d.pass(sender, 3*sender, 3-3*sender, flags, size)
	if d.next[sender] += size; flags&(packet.SYN|packet.FIN) != 0 {
		d.next[sender]++
	}
	if flags&packet.ACK != 0 && (size > 0 || flags&(packet.SYN|packet.FIN) != 0) {
		d.send(1-sender, packet.ACK, 0)
	}
	return d
}

func (d *dialogue) open() *dialogue {
	return d.send(fromClient, packet.SYN, 0).send(fromServer, packet.SYN|packet.ACK, 0)
}
func (d *dialogue) ask() *dialogue              { return d.send(fromClient, packet.ACK, 80) }
func (d *dialogue) answer() *dialogue           { return d.send(fromServer, packet.ACK, 500) }
func (d *dialogue) close(sender int) *dialogue  { return d.send(sender, packet.FIN|packet.ACK, 0) }
func (d *dialogue) wait(ms float64) *dialogue   { d.now += ms; return d }
func (d *dialogue) mute(muted bool) *dialogue   { d.muted = muted; return d }
func (d *dialogue) skip(bytes uint32) *dialogue { d.next[fromServer] += bytes; return d }
func (d *dialogue) lose(reaches int) *dialogue  { return d.pass(fromClient, 0, reaches, packet.ACK, 80) }
func (d *dialogue) stuck(reaches int) *dialogue {
	return d.lose(reaches).wait(200).lose(reaches).wait(400).lose(reaches)
}
func (d *dialogue) resetBy(sender, from int) *dialogue {
	return d.pass(sender, from, 3-3*sender, packet.RST, 0)
}

// evidence ends the captures, as a trace whose command had an exit status, or as a capture if that is negative.
func (d *dialogue) evidence(status int) *capture.Evidence {
	for _, host := range d.hosts {
		d.at(string(host), d.now+1, packet.Packet{})
	}
	evidence := d.recording.evidence()
	if status >= 0 {
		evidence.Run = &capture.Run{Command: &capture.Command{Exits: []int{status}}}
	}
	return evidence
}

func course(f *Flow) string {
	place := func(p *capture.Point) string {
		if p == nil {
			return "-"
		}
		return p.Host.Name + "." + p.Iface
	}
	words := []any{f.Outcome, f.Fault}
	if e := f.Ending; e != nil {
		words = append(words, e.Kind)
		if e.At != nil {
			words = append(words, map[bool]string{false: "client", true: "server"}[e.ByServer], place(e.At))
		}
		if e.Forged {
			words = append(words, "forged")
		}
	}
	if f.Stall != nil {
		words = append(words, "idle", f.Stall.Idle.Round(time.Second), place(f.Stall.Reached), place(f.Stall.Missed))
	}
	if l := f.Loss; l != nil {
		words = append(words, "lost", l.Lost, l.Cost.Round(100*time.Millisecond), place(l.Reached), place(l.Missed))
		if l.LargestPassed > 0 {
			words = append(words, "shrunk", l.LargestSent, l.LargestPassed)
		}
	}
	return strings.Join(strings.Fields(fmt.Sprintln(words...)), " ")
}

func TestTheCourseOfAConnection(t *testing.T) {
	const captured, worked, failed = -1, 0, 28
	used := func(hosts string) *dialogue { return newDialogue(hosts).open().ask().answer() }
	older := func() *dialogue { return newDialogue("anb").mute(true).open().ask().answer().mute(false) }
	asked := func() *dialogue { return newDialogue("anb").open().ask() }
	for name, test := range map[string]struct {
		*dialogue
		status int
		want   string
	}{
		"an orderly close": {used("anb").close(fromServer).close(fromClient), captured,
			"ok closed server b.e"},
		"a client's own reset":              {used("anb").resetBy(fromClient, 0), captured, "ok reset client a.e"},
		"a server that closes with a reset": {used("anb").resetBy(fromServer, 3), captured, "ok reset server b.e"},
		"that reset, when the command failed": {used("anb").resetBy(fromServer, 3), failed,
			"ok reset_by_server reset server b.e"},
		"a server that ends an idle connection": {used("anb").wait(60_000).resetBy(fromServer, 3), captured,
			"ok reset server b.e"},
		"an idle pool": {used("anb").wait(90_000).ask().answer().wait(5000), captured, "ok open"},
		"a long poll":  {asked().wait(30_000), captured, "ok open"},
		"a long poll that times out": {asked().wait(30_000).close(fromClient).close(fromServer).wait(2000), captured,
			"ok closed client a.e"},
		"a protocol with no answers": {asked().close(fromClient).close(fromServer), worked, "ok closed client a.e"},
		"a frozen server": {asked().wait(3000).close(fromClient).wait(2000), captured,
			"ok unanswered closed client a.e"},
		"a command that gave up": {asked().wait(2500).close(fromClient), failed,
			"ok unanswered closed client a.e"},
		"a close with no answer": {asked().close(fromServer), captured, "ok closed_unanswered closed server b.e"},
		"a reset before any answer": {asked().resetBy(fromServer, 3), captured,
			"ok reset_before_answer reset server b.e"},
		"a NAT that resets the server": {
			used("anb").resetBy(fromClient, 2).wait(2000).resetBy(fromClient,
				0), captured, "ok reset_on_the_way reset client n.r forged",
		},
		"a NAT that forgot, and resets": {
			used("anb").wait(400_000).lose(1).resetBy(fromServer, 1), captured, "ok reset_after_idle reset server n.l forged",
		},
		"a NAT that forgot, and drops":       {used("anb").wait(400_000).stuck(1), captured, "stalled open idle 6m40s n.l n.r"},
		"the same, begun before the capture": {older().stuck(1), captured, "stalled open idle 0s n.l -"},
		"a reset, begun before the capture": {
			older().lose(3).resetBy(fromServer, 3), captured, "ok reset_after_idle reset server b.e",
		},
		"an older connection that works is no flow": {older().ask().answer().wait(5000).ask().answer(), captured, ""},
		"nor is one that the server had closed": {older().close(fromServer).wait(5000).lose(3).resetBy(fromServer, 3),
			captured, ""},
		"a lost SYN": {
			newDialogue("anb").pass(fromClient, 0, 2, packet.SYN,
				0).wait(1000).open().ask().answer(), captured, "ok open lost 1 1s n.r b.e",
		},
		"a stray segment is no loss": {
			used("anb").skip(1<<29).pass(fromServer, 3, 0, packet.ACK,
				100).skip(-1 << 29 & (1<<32 - 1)).wait(300).answer(), captured, "ok open",
		},
		"lost data": {used("anb").lose(1).wait(300).ask().answer(), captured, "ok open lost 1 300ms n.l n.r"},
		"a sender that falls back to small segments": {
			asked().pass(fromServer, 3, 3, packet.ACK, 1460).wait(3000).pass(fromServer, 3, 3, packet.ACK, 1460).wait(6000).
				answer().answer().answer(), captured, "ok open lost 2 9s b.e n.r shrunk 1460 500",
		},
		"large segments that never came": {
			newDialogue("a").open().ask().skip(2896).pass(fromServer, 3, 0, packet.ACK, 100).skip(-2896&(1<<32-1)).
				send(fromClient, packet.ACK, 0).wait(3000),
			captured, "ok segments_missing open",
		},
	} {
		t.Run(name, func(t *testing.T) {
			evidence := test.evidence(test.status)
			var got []string
			flows := flowsOf(Correlate(evidence, Options{}))
			for _, f := range flows {
				got = append(got, course(f))
			}
			if diff := cmp.Diff(test.want, strings.Join(got, "; ")); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if kept := Correlate(evidence, Options{FailedOnly: true}).Flows; (kept > 0) != slices.ContainsFunc(flows,
				(*Flow).Failed) {
				t.Errorf("FailedOnly keeps %d flows", kept)
			}
		})
	}
}

func TestAnIdleConnectionIsNotBlamedForAnotherThatFailed(t *testing.T) {
	evidence := newDialogue("anb").open().ask().answer().wait(2500).close(fromClient).evidence(28)
	evidence.Run.Command.Sockets = []capture.Socket{{Proto: "tcp", Answered: true}, {Proto: "tcp"}}
	if f := Correlate(evidence, Options{}).Paths[0]; f.Failed() {
		t.Error(course(&f.Flow))
	}
}

func TestWhereTheTimeWent(t *testing.T) {
	d := newDialogue("anb")
	d.lookUp("a e", 0, "A web.corp.test", packet.NXDomain).lookUp("a e", 10, "A web", packet.NoError, "192.0.2.9")
	d.wait(20).open().ask().wait(700).answer().wait(150).answer().close(fromClient)
	flows := flowsOf(Correlate(d.evidence(0), Options{}))
	f := flows[len(flows)-1]
	round := func(d time.Duration) time.Duration { return d.Round(5 * time.Millisecond) }
	got := fmt.Sprint(f.Lookup.Name, " ", f.Lookup.Misses, round(f.Lookup.Took), round(f.Timing.FirstByte),
		round(f.Timing.Transfer),
		f.Ending.Sent, f.Ending.Received)
	if want := "web 1 15ms 700ms 150ms 80 1000"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// lookUp records a query from 10.0.0.1 to 10.0.0.53 at "host iface", and its answer 5 ms later.
func (r *recording) lookUp(place string, millis float64, question string, code packet.DNSCode, addrs ...string) *recording {
	return r.exchange(place, "10.0.0.1:4000", "10.0.0.53:53", millis, question, code, addrs...)
}

// noAnswer stands for a response code where no response comes.
const noAnswer packet.DNSCode = 99

func (r *recording) exchange(place, client, server string, at float64, question string, code packet.DNSCode,
	addrs ...string) *recording {
	kind, name, _ := strings.Cut(question, " ")
	asked, told := query(client, server, name), query(server, client, name)
	asked.DNSID, asked.QuestionType = uint16(1000+at*10), map[string]uint16{"A": 1, "AAAA": 28, "PTR": 12}[kind]
	told.DNSID, told.QuestionType, told.DNSReply = asked.DNSID, asked.QuestionType, true
	told.Answer = packet.DNSAnswer{Code: code, Empty: len(addrs) == 0}
	for _, addr := range addrs {
		told.Answer.Addrs = append(told.Answer.Addrs, netip.MustParseAddr(addr))
	}
	if r.at(place+" out", at, asked); code != noAnswer {
		r.at(place+" in", at+5, told)
	}
	return r.at(place+" in", at+2000, packet.Packet{})
}

func TestDNSAnswersAreJudgedTogether(t *testing.T) {
	const at, client, addr = "a e", "10.0.0.1:4000", "192.0.2.9"
	for name, test := range map[string]struct {
		*recording
		want []string
	}{
		"a search list that ends in an answer": {
			newRecording().lookUp(at, 0, "A db.a.svc.cluster.local", packet.NXDomain).lookUp(at, 1, "AAAA db.a.svc.cluster.local",
				packet.NXDomain).
				lookUp(at, 10, "A db.corp.test", packet.NoError, addr),
			[]string{"3 A db.corp.test"},
		},
		"one that does not": {
			newRecording().lookUp(at, 0, "A db.corp.test", packet.NXDomain).lookUp(at, 10, "A db", packet.NXDomain),
			[]string{"2 A db.corp.test NXDOMAIN [db.corp.test db]"},
		},
		"another name is no excuse": {
			newRecording().lookUp(at, 0, "A www.gone.test", packet.NXDomain).lookUp(at, 900, "A www.other.org", packet.NoError,
				addr),
			[]string{"1 A www.gone.test NXDOMAIN [www.gone.test]", "1 A www.other.org"},
		},
		"a reverse look-up may fail": {newRecording().lookUp(at, 0, "PTR 1.in-addr.arpa", packet.NXDomain),
			[]string{"1 PTR 1.in-addr.arpa"}},
		"a blocked name": {newRecording().lookUp(at, 0, "A ads.test", packet.NoError, "0.0.0.0"),
			[]string{"1 A ads.test NOERROR [ads.test]"}},
		"a second server stands in": {
			newRecording().exchange(at, client, "10.0.0.52:53", 0, "A x.test", noAnswer).lookUp(at, 5000, "A x.test",
				packet.NoError, addr),
			[]string{"1 A x.test then 10.0.0.53", "1 A x.test"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, p := range test.result().Paths {
				text := fmt.Sprint(p.Count, " ", p.Question)
				if p.Fault == BadDNSAnswer {
					text += fmt.Sprint(" ", p.Answer.Code, " ", p.Tried)
				} else if p.Failover != nil {
					text += fmt.Sprint(" then ", p.Failover.Server)
				}
				got = append(got, text)
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestIPv4AfterIPv6IsAFallback(t *testing.T) {
	const client6, server6, client, server = "[fd00::1]:4000", "[fd00::2]:80", "10.0.0.1:4000", "10.0.0.2:80"
	for wait, want := range map[float64]bool{2: true, 200: true, 2000: false} {
		r := newRecording().at("a e out", 0, tcp(client6, server6, packet.SYN, 77, 0, 64, 0)).
			at("a e in", 1, tcp(server6, client6, packet.RST|packet.ACK, 0, 78, 64, 0)).
			at("a e out", wait, syn(client, server, 64, 1)).at("a e in", wait+1, synAck(server, client))
		if f := flowsOf(r.result())[0]; f.Outcome != Refused || f.FellBack != want || f.Failed() == want {
			t.Errorf("IPv4 after %v ms: %v, fell back: %v", wait, f.Outcome, f.FellBack)
		}
	}
}
