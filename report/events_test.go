package report_test

import (
	"strings"
	"testing"
	"testing/cryptotest"

	"synpath/capture/packet"
	"synpath/capture/paste"
	"synpath/capture/pcapfile"
	"synpath/report"
	"synpath/report/redact"
)

const resetPaste = `08:30:15.100000 eth0 Out IP 10.20.1.5.40312 > 10.20.2.9.443: Flags [S], seq 1402339871, win 64240, length 0
08:30:15.100400 eth0 In IP 10.20.2.9.443 > 10.20.1.5.40312: Flags [S.], seq 2960118204, ack 1402339872, win 65160, length 0
08:30:15.100500 eth0 Out IP 10.20.1.5.40312 > 10.20.2.9.443: Flags [.], ack 1, win 502, length 0
08:30:15.100600 eth0 Out IP 10.20.1.5.40312 > 10.20.2.9.443: Flags [P.], seq 1:101, ack 1, win 502, length 100
08:30:15.101000 eth0 In IP 10.20.2.9.443 > 10.20.1.5.40312: Flags [R.], seq 1, ack 101, win 0, length 0
`

func checkFormats(t *testing.T, a *report.Analysis, wants map[report.Format]string) {
	t.Helper()
	for format, want := range wants {
		if out := drawAs(t, a, format); !strings.Contains(out, want) {
			t.Errorf("%s lacks %q:\n%.3000q", format, want, out)
		}
	}
}

func TestResetAfterTheHandshakeShowsInEveryFormat(t *testing.T) {
	cryptotest.SetGlobalRandom(t, 1)
	const about = "connected, then reset"
	checkFormats(t, analyze(t, asCapture(t, redact.New(), "client", resetPaste)), map[report.Format]string{
		report.Text: about, report.Markdown: about, report.HTML: about, report.JSON: `"later_reset"`,
		report.JSONL: `"later_reset":{"host":"client","iface":"eth0","dir":"in"}`, report.Pcapng: "; reset before any answer",
	})
}

func TestRewriteOfATunnelShowsInEveryFormat(t *testing.T) {
	const paste = `08:30:15.100000 eth0 DIR IP OUTER.51000 > 192.168.2.2.4789: VXLAN, flags [I] (0x08), vni 1
IP 10.20.1.5.40312 > 10.20.2.9.443: Flags [S], seq 1402339871, win 64240, length 0
`
	cryptotest.SetGlobalRandom(t, 1)
	r := redact.New()
	a := analyze(t,
		asCapture(t, r, "near", strings.NewReplacer("DIR", "Out", "OUTER", "192.168.1.1").Replace(paste)),
		asCapture(t, r, "far", strings.NewReplacer("DIR", "In", "OUTER", "192.168.2.254").Replace(paste)))
	change := "outer source → " + r.Text("192.168.2.254")
	checkFormats(t, a, map[report.Format]string{
		report.Text: change, report.Markdown: "Note over h0,h1: " + change, report.HTML: `class="event src"><b>` + change,
		report.JSON: `"tunnel_rewrites"`, report.JSONL: `"tunnel_rewrites":[{"field":"src"`, report.Pcapng: change,
	})
}

// asCapture saves the packets of a paste as a host's pcapng file. The redactor builds their frames, with other addresses.
func asCapture(t *testing.T, redactor *redact.Redactor, host, text string) string {
	t.Helper()
	var file strings.Builder
	w, err := pcapfile.NewWriter(&file)
	if err != nil {
		t.Fatal(err)
	}
	_, err = paste.Read(strings.NewReader(text), paste.Options{}, func(s *paste.Sighting) error {
		link, data, wireLen := redactor.Frame(s.Packet, packet.LinkEthernet)
		iface := &pcapfile.Interface{Link: link, Name: string(s.Packet.IfName)}
		return w.Write(&pcapfile.Frame{Time: s.Time, Data: data, WireLen: wireLen, Interface: iface, Dir: s.Packet.Dir}, "")
	})
	if err != nil {
		t.Fatal(err)
	}
	return save(t, host+".pcapng", file.String())
}
