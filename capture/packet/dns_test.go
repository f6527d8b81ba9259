package packet

import (
	"bytes"
	"fmt"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// dnsAnswer returns an IP packet whose answer has a CNAME, an address and a text record.
func dnsAnswer(t testing.TB) []byte {
	t.Helper()
	header := func(name string) dnsmessage.ResourceHeader {
		return dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName(name), Class: dnsmessage.ClassINET}
	}
	message, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{Response: true, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName("www.example.test."), Type: dnsmessage.TypeA}},
		Answers: []dnsmessage.Resource{
			{Header: header("www.example.test."),
				Body: &dnsmessage.CNAMEResource{CNAME: dnsmessage.MustNewName("lb.example.test.")}},
			{Header: header("lb.example.test."), Body: &dnsmessage.AResource{A: [4]byte{192, 0, 2, 9}}},
			{Header: header("lb.example.test."), Body: &dnsmessage.TXTResource{TXT: []string{"secret"}}},
		},
	}).Pack()
	if err != nil {
		t.Fatal(err)
	}
	size := byte(len(message))
	return append([]byte{0x45, 0, 0, 28 + size, 0, 0, 0, 0, 64, ProtoUDP, 0, 0, 10, 0, 0, 53, 10, 0, 0, 1, 0, 53, 99, 0, 0,
		8 + size, 0, 0}, message...)
}

func TestOnlyAddressesAndCNAMEsAreReadOfAnAnswer(t *testing.T) {
	frame := dnsAnswer(t)
	p := new(Decoder).Decode(LinkRaw, frame, len(frame))
	kept := frame[:p.HeaderLen+p.AnswersLen]
	if bytes.Contains(kept, []byte("secret")) {
		t.Errorf("the text record is kept: %q", kept)
	}
	p = new(Decoder).Decode(LinkRaw, kept, len(frame))
	if got, want := fmt.Sprintf("%v %s %v", p.Answer.Code, p.Answer.CNAME,
		p.Answer.Addrs), "NOERROR lb.example.test [192.0.2.9]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for cut := range frame {
		if p := new(Decoder).Decode(LinkRaw, frame[:cut], len(frame)); p.HeaderLen+p.AnswersLen > cut {
			t.Fatalf("cut at %d, it keeps %d bytes", cut, p.HeaderLen+p.AnswersLen)
		}
	}
}

func FuzzDNSAnswer(f *testing.F) {
	f.Add(dnsAnswer(f))
	f.Fuzz(func(t *testing.T, frame []byte) {
		if p := new(Decoder).Decode(LinkRaw, frame, len(frame)); p.HeaderLen+p.AnswersLen > len(frame) {
			t.Errorf("of %d bytes, it keeps %d", len(frame), p.HeaderLen+p.AnswersLen)
		}
	})
}
