package linklayer

import (
	"bytes"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/internal/lab"
)

const (
	macs      = "\x02\x00\x00\x00\x00\x01\x02\x00\x00\x00\x00\x02\x02\x00\x00\x00\x00\x03"
	snapIPv4  = "\xaa\xaa\x03\x00\x00\x00\x08\x00"
	toAP      = "\x08\x01\x00\x00" + macs + "\x10\x00"
	qosFromAP = "\x88\x02\x00\x00" + macs + "\x20\x00"
)

func pflogHeader(action string) string {
	return "\x3d\x02" + action + "\x00em0" + zeros(29) + "\x00\x00\x00\x07" + zeros(20) + "\x01\x00\x00\x00"
}

func zeros(n int) string { return strings.Repeat("\x00", n) }

var headers = []struct {
	link   packet.LinkType
	header string
}{
	{PPP, "\xff\x03\x00\x21"}, {PPP, "\x00\x21"}, {PPP, "\x21"}, {PPP, "\xff\x03\x02\x81\x00\x01\x01\x40"},
	{PPPInHDLC, "\xff\x03\x00\x21"}, {PPPInHDLC, "\x0f\x00\x08\x00"}, {CiscoHDLC, "\x8f\x00\x08\x00"},
	{PPPWithDirection, "\x01\xff\x03\x00\x21"}, {PPPoE, "\x11\x00\x00\x01\x00\x2a\x00\x21"},
	{IPoIB, zeros(40) + "\x08\x00\x00\x00"}, {Enc, "\x02" + zeros(11)}, {PFLog, pflogHeader("\x00")},
	{WiFi, toAP + snapIPv4}, {WiFi, qosFromAP + "\x00\x00" + snapIPv4},
	{WiFi, qosFromAP + "\x80\x00" + macs[:12] + "\x00\x30" + snapIPv4},
	{Radiotap, "\x00\x00\x08\x00\x00\x00\x00\x00" + toAP + snapIPv4},
	{Radiotap, "\x00\x00\x09\x00\x02\x00\x00\x00\x20" + qosFromAP + "\x00\x00\x00\x00" + snapIPv4},
}

func withSYN(t testing.TB, header string) []byte {
	buffer := gopacket.NewSerializeBuffer()
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: net.IP{10, 0, 0, 1},
		DstIP: net.IP{10, 0, 0, 2}}
	tcp := &layers.TCP{SrcPort: 40000, DstPort: 80, Seq: 1234567, SYN: true}
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true}, ip, tcp); err != nil {
		t.Fatal(err)
	}
	return slices.Concat([]byte(header), buffer.Bytes())
}

func decode(d *Decoder, link packet.LinkType, frame []byte) *packet.Packet {
	return d.Decode(&packet.Decoder{}, link, frame, len(frame))
}

func TestEachLinkTypeGivesTheSYN(t *testing.T) {
	for _, test := range headers {
		p := decode(&Decoder{}, test.link, withSYN(t, test.header))
		if !Supported(test.link) || p.Kind != packet.TCP || p.Seq != 1234567 || p.Dst.String() != "10.0.0.2" {
			t.Errorf("link type %d, header %q: got %+v", test.link, test.header, p)
		}
	}
}

func TestTsharkAgreesThatTheTestFramesHoldTheSYN(t *testing.T) {
	lab.RequireTools(t, "tshark")
	var file bytes.Buffer
	w, _ := pcapfile.NewWriter(&file)
	for _, test := range headers {
		frame := pcapfile.Frame{Data: withSYN(t, test.header), Interface: &pcapfile.Interface{Link: test.link}}
		if test.link == PPPWithDirection { // in pcapng, tshark takes the direction from elsewhere
			continue
		}
		if err := w.Write(&frame, ""); err != nil {
			t.Fatal(err)
		}
	}
	tshark := exec.Command("tshark", "-nr", "-", "-T", "fields", "-e", "tcp.seq_raw")
	tshark.Stdin = &file
	if out, err := tshark.Output(); err != nil || string(out) != strings.Repeat("1234567\n", len(headers)-1) {
		t.Errorf("tshark printed %q: %v", out, err)
	}
}

func TestWiFiRepeatsAndEncryptedFramesAreNoPackets(t *testing.T) {
	var d Decoder
	retry := "\x08\x09" + toAP[2:]
	if p := decode(&d, WiFi, withSYN(t, retry+snapIPv4)); p.Kind != packet.TCP || p.SrcMAC[5] != 2 || p.DstMAC[5] != 3 {
		t.Errorf("a retry whose first copy was not captured gave %+v", p)
	}
	if p := decode(&d, WiFi, withSYN(t, retry+snapIPv4)); p.Kind != packet.Other {
		t.Errorf("a repeat gave %+v", p)
	}
	if p := decode(&d, WiFi, withSYN(t, "\x08\x41"+toAP[2:]+"12345678")); p.Kind != packet.Other || d.Encrypted != 1 {
		t.Errorf("an encrypted frame gave %+v, and was counted %d times", p, d.Encrypted)
	}
}

func TestPFLogTellsWhatItBlocked(t *testing.T) {
	var d Decoder
	p := decode(&d, PFLog, withSYN(t, pflogHeader("\x01")))
	if string(p.IfName) != "em0" || p.Dir != packet.In || d.Blocked == nil || d.Blocked.Prefix != "pf rule 7: block" {
		t.Errorf("got %+v, %+v", p.Link, d.Blocked)
	}
	if decode(&d, PFLog, withSYN(t, pflogHeader("\x00"))); d.Blocked != nil {
		t.Errorf("a packet that passed is %+v", d.Blocked)
	}
}

func FuzzDecode(f *testing.F) {
	for _, test := range headers {
		f.Add(uint8(test.link), withSYN(f, test.header))
	}
	f.Fuzz(func(t *testing.T, link uint8, frame []byte) {
		before := slices.Clone(frame)
		if p := decode(&Decoder{}, packet.LinkType(link), frame); p.HeaderLen > len(frame) || !bytes.Equal(before, frame) {
			t.Errorf("the frame changed, or its headers end at %d of %d bytes", p.HeaderLen, len(frame))
		}
	})
}
