package remote

import (
	_ "embed"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseTargets(t *testing.T) {
	utf16 := filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(utf16, []byte("\xff\xfea\x00\r\x00\n\x00#\x00x\x00\n\x00b\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	for entries, want := range map[string]string{
		"a,pi@b, c=root@10.0.0.3,a": "a=a b=pi@b c=root@10.0.0.3",
		"@" + utf16:                 "a=a b=b",
		"x,@" + utf16:               "x=x a=a b=b",
		"me=localhost":              "me=",
		"ssh://pi@b:2222":           "b:2222=ssh://pi@b:2222",
		"pi@b,root@b":               "two hosts are named b",
		"-oProxyCommand=x":          "is not a host",
		"a=-oProxyCommand=x":        "is not a host",
		"../a=b":                    "cannot name",
		"synpath.json":              "cannot name",
		"pi@":                       "is not a host",
		"@/absent":                  "no such file",
	} {
		targets, err := ParseTargets([]string{entries})
		var got []string
		for _, target := range targets {
			got = append(got, target.Name+"="+target.Address)
		}
		if err == nil && strings.Join(got, " ") != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %q, %v; want %s", entries, got, err, want)
		}
	}
}

func TestQuotedWordsArriveAsTheyAre(t *testing.T) {
	random, letters := rand.New(rand.NewPCG(1, 1)), []rune("a '\"\\$`\n\t;*!#%é")
	for range 100 {
		want := make([]string, 1+random.IntN(5))
		for range random.IntN(30) {
			want[random.IntN(len(want))] += string(letters[random.IntN(len(letters))])
		}
		quoted := quote(want...)
		got, err := exec.Command("sh", "-c", (&shell{mark: "m"}).prelude()+`; printf '%s\0' `+quoted).Output()
		if err != nil || string(got) != strings.Join(want, "\x00")+"\x00" || strings.Contains(quoted, "\n") {
			t.Fatalf("%s gave %q, %v", quoted, got, err)
		}
	}
}

//go:embed testdata/strace.txt
var straceSample string

func TestStraceLog(t *testing.T) {
	var log straceLog
	for line := range strings.SplitSeq(straceSample, "\n") {
		log.add(line)
	}
	var got []string
	for _, s := range log.sockets() {
		got = append(got,
			fmt.Sprintf("%s %v %v %s %v %d", s.Proto, s.Local, s.Remote, s.Errno, s.Answered, (s.Returned-s.Began)/1000))
	}
	want := []string{
		"udp 10.0.0.1:5000 10.0.0.53:53  true 50", "tcp [::]:0 [fd00::2]:80 ENETUNREACH false 200",
		"tcp 10.0.0.1:6000 10.0.0.2:80  false 300",
		"tcp 0.0.0.0:0 10.0.0.1:81  false 2000",
	}
	if diff := cmp.Diff(want, got); diff != "" || log.connected() || log.awaitsDatagram() {
		t.Errorf("connected: %v, awaits a datagram: %v\n%s", log.connected(), log.awaitsDatagram(), diff)
	}
}

func FuzzStraceLog(f *testing.F) {
	f.Add(straceSample)
	f.Fuzz(func(t *testing.T, text string) {
		var log straceLog
		for line := range strings.SplitSeq(text, "\n") {
			log.add(line)
		}
		for _, socket := range log.sockets() {
			if !socket.Remote.IsValid() {
				t.Errorf("a socket without an address: %+v", socket)
			}
		}
	})
}
