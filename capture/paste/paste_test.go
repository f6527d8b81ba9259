package paste

import (
	"errors"
	"flag"
	"fmt"
	"html"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	utf "golang.org/x/text/encoding/unicode"

	"synpath/capture"
	"synpath/capture/packet"
)

var update = flag.Bool("update", false, "rewrite what the fixtures are read as")

// eachFixture visits the pairs of testdata's archives: a text, and what it is read as.
func eachFixture(t testing.TB, visit func(name, text string, readAs *txtar.File)) {
	t.Helper()
	paths, _ := filepath.Glob("testdata/*.txtar")
	if len(paths) == 0 {
		t.Fatal("no fixtures")
	}
	for _, path := range paths {
		archive, err := txtar.ParseFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for i := 0; i < len(archive.Files); i += 2 {
			visit(archive.Files[i].Name, string(archive.Files[i].Data), &archive.Files[i+1])
		}
		if *update {
			if err := os.WriteFile(path, txtar.Format(archive), 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
}

// setFields lists the fields of a struct that are not zero.
func setFields(v reflect.Value) string {
	var set []string
	for field, value := range v.Fields() {
		switch shown := value.Interface(); {
		case value.IsZero():
		case field.Name == "Known":
			set = append(set, fmt.Sprintf("Known=%010b", shown))
		case field.Type.Kind() == reflect.Slice:
			set = append(set, fmt.Sprintf("%s=%s", field.Name, shown))
		case field.Anonymous:
			set = append(set, setFields(value))
		case field.Type.Kind() == reflect.Struct && field.Type.Name() != "Addr":
			set = append(set, fmt.Sprintf("%s{%s}", field.Name, setFields(value)))
		default:
			set = append(set, fmt.Sprintf("%s=%v", field.Name, shown))
		}
	}
	return strings.ReplaceAll(strings.Join(set, " "), "::%", "name:")
}

func describe(all []kept, summary Summary) string {
	var b strings.Builder
	for _, seen := range all {
		kind := [...]string{"other", "tcp", "udp", "dns", "echo", "echo-reply", "icmp-error", "neighbour"}[seen.Packet.Kind]
		seen.Packet.Kind = packet.Other
		fmt.Fprintf(&b, "%d: %s %v %s %s", seen.Line, seen.Host, time.Duration(seen.Time), kind,
			setFields(reflect.ValueOf(seen.Packet)))
		if seen.Log != nil {
			fmt.Fprintf(&b, " Log%q", *seen.Log)
		}
		b.WriteByte('\n')
	}
	for _, run := range summary.Runs {
		source := run.Source
		clock := [...]string{"unix", "day", "elapsed", "no"}[source.Clock]
		source.Text, source.Clock = false, capture.UnixClock
		fmt.Fprintln(&b, strings.TrimSpace(fmt.Sprintf("run on %s, %s clock %s", run.HostName, clock,
			setFields(reflect.ValueOf(source)))))
	}
	for _, remark := range summary.Remarks {
		fmt.Fprintln(&b, remark)
	}
	return b.String()
}

func TestFixtures(t *testing.T) {
	eachFixture(t, func(name, text string, readAs *txtar.File) {
		got := describe(readAll(t, text))
		if *update {
			readAs.Data = []byte(got)
		} else if diff := cmp.Diff(string(readAs.Data), got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	})
}

func prefixed(format string) func(string) string {
	return func(text string) string {
		return eachLine(text, func(number int, line string) string {
			return strings.ReplaceAll(format, "N", fmt.Sprint(number+7)) + line
		})
	}
}

func encoded(order utf.Endianness) func(string) string {
	return func(text string) string {
		text, _ = utf.UTF16(order, utf.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))
		return text
	}
}

func TestHowTextTravelsChangesNothing(t *testing.T) {
	changes := map[string]func(string) string{
		"CRLF":              strings.NewReplacer("\n", "\r\n").Replace,
		"CR":                strings.NewReplacer("\n", "\r").Replace,
		"double spacing":    strings.NewReplacer("\n", " \n\n").Replace,
		"no last newline":   func(text string) string { return strings.TrimSuffix(text, "\n") },
		"byte-order mark":   func(text string) string { return "\ufeff" + text },
		"UTF-16LE":          encoded(utf.LittleEndian),
		"UTF-16BE":          encoded(utf.BigEndian),
		"no-break spaces":   strings.NewReplacer(" ", "\u00a0").Replace,
		"Latin-1 spaces":    strings.NewReplacer(" ", "\xa0").Replace,
		"zero-width spaces": strings.NewReplacer(".", ".\u200b").Replace,
		"colours": strings.NewReplacer("10.20", "\x1b[01;31m\x1b[K10.20\x1b[m\x1b[K", "root@",
			"\x1b]0;root@x: ~\a\x1b[32mroot@").Replace,
		"HTML": func(text string) string {
			return "<pre>" + strings.ReplaceAll(html.EscapeString(text), "\n", "<br>") + "</pre>"
		},
		"escaped Markdown": strings.NewReplacer("[", `\[`, "]", `\]`, "_", `\_`).Replace,
		"code fence":       func(text string) string { return "I see this:\n```console\n" + text + "```\nAny ideas?\n" },
		"indented":         prefixed("\t  "),
		"quoted twice":     prefixed("> > "),
		"cat -n":           prefixed("    N\t"),
		"grep -n":          prefixed("N:"),
		"editor's gutter":  prefixed(" N | "),
	}
	eachFixture(t, func(name, text string, _ *txtar.File) {
		want, _ := readAll(t, text)
		for how, change := range changes {
			t.Run(name+"/"+how, func(t *testing.T) { checkSame(t, how, want, change(text)) })
		}
	})
}

func TestRemarksAtTheEndsOfLines(t *testing.T) {
	eachFixture(t, func(name, text string, _ *txtar.File) {
		if !slices.Contains([]string{"plain", "verbose", "otv-vv", "vxlan-e", "geneve", "ipip-v", "icmp-error-v", "dns", "arp",
			"ping", "dmesg"}, name) {
			return
		}
		want, _ := readAll(t, text)
		for _, remark := range []string{"   <---- lost here", " # try 2", " dropped", " ← ここ", " ==> node 2"} {
			checkSame(t, name+remark, want, strings.ReplaceAll(text, "\n", remark+"\n"))
		}
	})
}

func TestEditedTimes(t *testing.T) {
	const text = "08:30:15 IP a.1 > b.2: UDP, length 3\n> 08:30:15.25 eth0 In IP a.1 > b.2: UDP, length 3\n"
	if all, _ := readAll(t, text); len(all) != 2 || time.Duration(all[1].Time-all[0].Time) != 250*time.Millisecond {
		t.Errorf("got %+v, want two packets 250 ms apart", all)
	}
}

func TestWrappedLogLines(t *testing.T) {
	eachFixture(t, func(name, text string, _ *txtar.File) {
		if name == "syslog" || name == "dmesg" || name == "icmp-and-ipv6" {
			t.Run(name, func(t *testing.T) { checkWrapped(t, text, 70, 1) })
		}
	})
}

const verboseTunnel = `08:30:15.123456 eth0  In  IP (tos 0x0, ttl 64, id 1, offset 0, flags [none], proto UDP (17), length 110)
    node-1.lan.51230 > node-2.lan.otv: [no cksum] OTV, flags [I] (0x08), overlay 0, instance 1
IP6 (hlim 64, next-header TCP (6) payload length: 40) 2001:db8::5.40312 > 2001:db8::9.https: ` +
	`Flags [S], seq 1402339871, win 502, length 0
`

func TestLongInput(t *testing.T) {
	const packets, logLine = 10_000, "[  812.440913] DROP IN=eth0 OUT= SRC=10.20.1.5 DST=10.20.2.9 LEN=60 PROTO=UDP " +
		"SPT=50021 DPT=53 LEN=40\n"
	text := "root@a:~# tcpdump\n" + strings.Repeat(verboseTunnel+logLine, packets) + "root@b:~# tcpdump\n" + verboseTunnel
	var hosts map[string]int
	allocations := testing.AllocsPerRun(1, func() {
		hosts = map[string]int{}
		_, err := Read(strings.NewReader(text), Options{Host: "file"}, func(s *Sighting) error {
			if s.Packet.SrcPort != 0 && s.Packet.DstPort != 0 {
				hosts[s.Run.HostName]++
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	})
	if diff := cmp.Diff(map[string]int{"file": 2 * packets, "b": 1}, hosts); diff != "" {
		t.Error(diff)
	}
	if allocations > packets/20 {
		t.Errorf("%v allocations for %d packets", allocations, 2*packets)
	}
}

func TestOnePromptNamesInputThatHasNoName(t *testing.T) {
	summary, err := Read(strings.NewReader("root@a:~# tcpdump\n"+verboseTunnel), Options{Host: "stdin", PreferPrompt: true},
		func(*Sighting) error { return nil })
	if err != nil || summary.Runs[0].HostName != "a" {
		t.Errorf("got %+v, %v; want a run on a", summary.Runs, err)
	}
}

func TestErrorsComeBack(t *testing.T) {
	failure := errors.New("failure")
	for _, packets := range []int{1, 5000} {
		broken := io.MultiReader(strings.NewReader(strings.Repeat(verboseTunnel, packets)), iotest.ErrReader(failure))
		if _, err := Read(broken, Options{}, func(*Sighting) error { return nil }); !errors.Is(err, failure) {
			t.Errorf("a read that fails after %d packets gives %v", packets, err)
		}
	}
	if _, err := Read(strings.NewReader(verboseTunnel), Options{}, func(*Sighting) error { return failure }); !errors.Is(err,
		failure) {
		t.Errorf("a caller that fails gives %v", err)
	}
}

func TestTooManyRuns(t *testing.T) {
	text := strings.Repeat("# tcpdump\n"+verboseTunnel, maxRuns+1)
	if _, err := Read(strings.NewReader(text), Options{}, func(*Sighting) error { return nil }); err == nil {
		t.Error("no error")
	}
}

func TestIsPrintableASCII(t *testing.T) {
	for value := range 256 {
		for at := range 12 {
			text := []byte("ab ~\n0123 ~\n")
			text[at] = byte(value)
			if got, want := isPrintableASCII(string(text)), value == '\n' || value >= ' ' && value <= '~'; got != want {
				t.Fatalf("%q: got %v", text, got)
			}
		}
	}
}

func FuzzRead(f *testing.F) {
	eachFixture(f, func(_, text string, _ *txtar.File) { f.Add(text) })
	f.Fuzz(func(t *testing.T, text string) {
		all, summary := readAll(t, text)
		for _, seen := range all {
			if p := seen.Packet; p.Kind != packet.Other && p.Kind != packet.Neighbour && (!p.Src.IsValid() || !p.Dst.IsValid()) {
				t.Errorf("a packet without addresses: %+v", p)
			}
		}
		if shown := describe(all, summary); strings.ContainsFunc(shown,
			func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
			t.Errorf("a control character got through: %q", shown)
		}
	})
}
