package remote

import (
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

const straceSample = `7 100.000100 connect(4<UDP:[11]>, {sa_family=AF_INET, sin_port=htons(53), sin_addr=inet_addr("10.0.0.53")}, 16) = 0 <0.000010>
7 100.000200 sendto(4<UDP:[10.0.0.1:5000->10.0.0.53:53]>, ""..., 30, MSG_NOSIGNAL, NULL, 0) = 30 <0.000050>
7 100.000400 recvfrom(4<UDP:[10.0.0.1:5000->10.0.0.53:53]>, ""..., 1024, 0, NULL, NULL) = 46 <0.000010>
7 100.000500 connect(4<UDP:[12]>, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("10.0.0.2")}, 16) = 0 <0.000010>
6 100.001000 connect(5<TCPv6:[13]>, {sa_family=AF_INET6, sin6_port=htons(80), sin6_flowinfo=htonl(0), inet_pton(AF_INET6, "fd00::2", &sin6_addr), sin6_scope_id=0}, 28 <unfinished ...>
7 100.001100 write(1<pipe:[9]>, ""..., 3) = 3 <0.000010>
6 100.001200 <... connect resumed>) = -1 ENETUNREACH (Network is unreachable) <0.000200>
6 100.002000 connect(5<TCP:[14]>, {sa_family=AF_INET, sin_port=htons(80), sin_addr=inet_addr("10.0.0.2")}, 16) = -1 EINPROGRESS (Operation now in progress) <0.000300>
6 100.002400 getsockname(5<TCP:[14]>, {sa_family=AF_INET, sin_port=htons(6000), sin_addr=inet_addr("10.0.0.1")}, [128 => 16]) = 0 <0.000010>
6 100.003000 connect(5<TCP:[15]>, {sa_family=AF_INET, sin_port=htons(81), sin_addr=inet_addr("10.0.0.1")}, 16) = -1 EINPROGRESS (Operation now in progress) <0.000030>
6 100.005000 getsockopt(5<TCP:[15]>, SOL_SOCKET, SO_ERROR, [ECONNREFUSED], [4]) = 0 <0.000010>`

func TestStraceLog(t *testing.T) {
	var log straceLog
	for line := range strings.SplitSeq(straceSample, "\n") {
		log.add(line)
	}
	var got []string
	for _, s := range log.sockets() {
		got = append(got, fmt.Sprintf("%s %v %v %s %v %d", s.Proto, s.Local, s.Remote, s.Errno, s.Answered, (s.Returned-s.Began)/1000))
	}
	want := []string{
		"udp 10.0.0.1:5000 10.0.0.53:53  true 50", "tcp [::]:0 [fd00::2]:80 ENETUNREACH false 200", "tcp 10.0.0.1:6000 10.0.0.2:80  false 300",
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
