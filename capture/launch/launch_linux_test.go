package launch

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"synpath/capture/host"
	"synpath/capture/stream"
	"synpath/internal/lab"
)

// localEnds is an Observer that notes the sockets' local ends.
type localEnds map[netip.AddrPort]bool

func (ends localEnds) Bound(s host.CommandSocket) { ends[s.Local] = true }
func (localEnds) Entered(int)                     {}

func TestSocketsAreLearnt(t *testing.T) {
	l := lab.New(t, "curl", "ping", "iptables")
	client, server, lan := l.Host("client"), l.Host("server"), l.Switch("lan")
	lan.Plug(client, "eth0", "10.0.0.1/24", "fd00::1/64")
	lan.Plug(server, "eth0", "10.0.0.2/24", "fd00::2/64")
	server.ServeWeb(80)
	server.Sh("iptables -A INPUT -p tcp --dport 82 -j DROP")
	input, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()

	for _, test := range []struct {
		script, want string
		stopped      bool
	}{
		{script: "curl -s http://10.0.0.2", want: "tcp 10.0.0.1 10.0.0.2:80 answered"},
		{script: "curl -s http://[fd00::2]; true", want: "tcp fd00::1 [fd00::2]:80 answered"},
		{script: "exec 3<>/dev/tcp/10.0.0.2/80; sleep 0.5", want: "tcp 10.0.0.1 10.0.0.2:80 answered"},
		{script: "exec 3<>/dev/tcp/10.0.0.2/82", want: "tcp 10.0.0.1 10.0.0.2:82 ", stopped: true},
		{script: "exec 3<>/dev/udp/10.0.0.2/9; echo >&3; read <&3", want: "udp 10.0.0.1 10.0.0.2:9 ECONNREFUSED"},
		{script: "ping -nc1 10.0.0.2", want: "icmp 0.0.0.0 10.0.0.2:0 answered"},
		{script: "sleep 0.5"},
	} {
		// The second way is that of kernels before 5.6.
		for _, duplicatesSockets = range []bool{true, false} {
			var output bytes.Buffer
			command := &stream.Command{
				Args:     []string{"bash", "-c", test.script},
				LoginPID: os.Getpid(),
				Place:    stream.Place{Netns: client.NetNS()},
				Patience: 300 * time.Millisecond,
			}
			announced := localEnds{}
			exit := Run(t.Context(), command, input, &output, announced)
			var got []string
			for _, s := range exit.Sockets {
				result := s.Errno + map[bool]string{true: "answered"}[s.Answered]
				got = append(got, fmt.Sprint(s.Proto, " ", s.Local.Addr(), " ", s.Remote, " ", result))
				if s.Local.Port() == 0 || !announced[s.Local] {
					t.Errorf("%s (borrowing: %v): no local port, or none was announced", test.script, duplicatesSockets)
				}
			}
			diff := cmp.Diff(test.want, strings.Join(got, "\n"))
			if diff != "" || exit.StoppedEarly != test.stopped || exit.Error+exit.Blind != "" {
				t.Errorf("%s (borrowing: %v): %+v\n%s%s", test.script, duplicatesSockets, exit, diff, &output)
			}
		}
	}
}

func TestStoppedProcessWaitsToBeContinued(t *testing.T) {
	input, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	for _, signal := range []string{"STOP", "STOP $$; kill -STOP"} {
		script := `sh -c 'kill -` + signal + ` $$; echo continued' & sleep 0.3; echo waited
			while kill -CONT $! 2>/dev/null && ! grep -qs zombie /proc/$!/status; do sleep 0.05; done; wait`
		var output bytes.Buffer
		command := &stream.Command{Args: []string{"sh", "-c", script}, LoginPID: os.Getpid()}
		exit := Run(t.Context(), command, input, &output, localEnds{})
		if exit.Blind != "" {
			lab.Unavailable(t, exit.Blind)
		}
		if output.String() != "waited\ncontinued\n" || exit.Status != 0 {
			t.Errorf("%s: got %q, %+v", signal, &output, exit)
		}
	}
}

func TestCallsOfEachArchitecture(t *testing.T) {
	for _, test := range []struct {
		name                       string
		word, count                int
		numberAt, number, secondAt int
	}{{"amd64", 8, 27, 15, 42, 13}, {"arm64", 8, 34, 8, 203, 1}, {"arm", 4, 18, 7, 283, 1}} {
		registers := make([]byte, test.word*test.count)
		registers[test.word*test.numberAt], registers[test.word*test.numberAt+1] = byte(test.number), byte(test.number>>8)
		registers[test.word*test.secondAt] = 99
		if c := callOf(1, registers); c.kind != connect || c.args[1] != 99 {
			t.Errorf("%s: got %+v", test.name, c)
		}
	}
}
