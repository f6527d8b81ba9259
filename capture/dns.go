package capture

import (
	"strconv"

	"synpath/capture/packet"
)

// DNSAnswer is what is kept of a DNS response. See packet.DNSAnswer.
type DNSAnswer struct {
	Code           packet.DNSCode
	Empty, Partial bool
	count          uint8
	addrs          [packet.MaxDNSAddrs]Addr
	CNAME          string
}

// Addrs returns the addresses. There are none if the capture cut the response after its question.
func (a *DNSAnswer) Addrs() []Addr { return a.addrs[:a.count] }

func (r *Recorder) addDNS(time int64, p *packet.Packet) {
	if !p.DNSReply {
		r.addKeyed(time, p, DNS, Request, uint32(p.DNSID)).Stamp = r.questionStamp(p)
		return
	}
	s := r.addKeyed(time, p, DNS, Answer, uint32(p.DNSID))
	s.Stamp, s.Serial = r.questionStamp(p), r.answerSerial(&p.Answer)
}

func (r *Recorder) answerSerial(read *packet.DNSAnswer) uint32 {
	answer := DNSAnswer{Code: read.Code, Empty: read.Empty, Partial: read.Partial, CNAME: string(read.CNAME)}
	for i, addr := range read.Addrs[:min(len(read.Addrs), len(answer.addrs))] {
		answer.addrs[i], answer.count = r.addrs.of(addr), uint8(i+1)
	}
	serial, ok := r.answers[answer]
	if !ok {
		serial = 1 + r.collector.evidence.Sightings.answers.intern(answer)
		r.answers[answer] = serial
	}
	return serial
}

func (r *Recorder) questionStamp(p *packet.Packet) uint32 {
	if p.QuestionType == 0 {
		return 0
	}
	r.question = append(append(appendQuestionType(r.question[:0], p.QuestionType), ' '), p.Question...)
	if len(p.Question) == 0 {
		r.question = append(r.question, '.')
	}
	stamp, ok := r.questions[string(r.question)]
	if !ok {
		question := string(r.question)
		stamp = 1 + r.collector.evidence.Sightings.questions.intern(question)
		r.questions[question] = stamp
	}
	return stamp
}

var questionTypes = [...]string{
	1: "A", 2: "NS", 5: "CNAME", 6: "SOA", 12: "PTR", 15: "MX", 16: "TXT", 28: "AAAA", 33: "SRV", 64: "SVCB", 65: "HTTPS",
}

func appendQuestionType(b []byte, questionType uint16) []byte {
	if int(questionType) < len(questionTypes) && questionTypes[questionType] != "" {
		return append(b, questionTypes[questionType]...)
	}
	return strconv.AppendUint(append(b, "TYPE"...), uint64(questionType), 10)
}

// Question returns the DNS question that a Sighting's Stamp refers to, as "A example.org".
func (s *Sightings) Question(stamp uint32) string {
	if stamp == 0 {
		return ""
	}
	return s.questions.at(stamp - 1)
}

// Answer returns the DNS response that a Sighting's Serial refers to. The serial must not be 0.
func (s *Sightings) Answer(serial uint32) DNSAnswer { return s.answers.at(serial - 1) }
