package paste

import (
	"bytes"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"synpath/capture"
	"synpath/capture/packet"
)

var byValue = cmpopts.EquateComparable(netip.Addr{})

// kept is a copy of a Sighting.
type kept struct {
	Host   string
	Line   int
	Time   int64
	Packet packet.Packet
	Log    *capture.KernelLog
}

func readAll(t testing.TB, text string) (all []kept, summary Summary) {
	t.Helper()
	summary, err := Read(strings.NewReader(text), Options{Host: "file"}, func(s *Sighting) error {
		p := *s.Packet
		p.IfName, p.Question = bytes.Clone(p.IfName), bytes.Clone(p.Question)
		all = append(all, kept{s.Run.HostName, s.Line, s.Time, p, s.Log})
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return all, summary
}

func linesAround(text string, number int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(number-12, 0):min(number+10, len(lines))], "")
}

func eachLine(text string, change func(number int, line string) string) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = change(i+1, line)
	}
	return strings.Join(lines, "\n") + "\n"
}

// wrap breaks lines as a terminal does, or between words as a mail program does.
func wrap(text string, width int, betweenWords bool) string {
	return eachLine(text, func(_ int, line string) string {
		var pieces []string
		for len(line) > width {
			end := width
			if betweenWords {
				if end = strings.LastIndexByte(line[:width+1], ' '); end <= 4 {
					end = strings.IndexByte(line[width:]+" ", ' ') + width
				}
			}
			pieces, line = append(pieces, strings.TrimSpace(line[:end])), line[end:]
		}
		return strings.Join(append(pieces, strings.TrimSpace(line)), "\n")
	})
}

func checkSame(t *testing.T, what string, want []kept, text string) {
	t.Helper()
	got, _ := readAll(t, text)
	for i := range min(len(got), len(want)) {
		line := got[i].Line
		if got[i].Line = want[i].Line; !reflect.DeepEqual(want[i], got[i]) {
			t.Fatalf("%s: packet %d (-want +got):\n%s\n%s", what, i+1, linesAround(text, line),
				cmp.Diff(want[i], got[i], byValue))
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s: %d packets, want %d:\n%s", what, len(got), len(want), text)
	}
}

func checkWrapped(t *testing.T, text string, narrowest, step int) {
	t.Helper()
	want, _ := readAll(t, text)
	for width := narrowest; width <= 200; width += step {
		checkSame(t, fmt.Sprint("cut at ", width), want, wrap(text, width, false))
		checkSame(t, fmt.Sprint("filled to ", width), want, wrap(text, width, true))
	}
}
