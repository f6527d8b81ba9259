package diagnose

import (
	"os/exec"
	"testing"

	"synpath/capture"
)

func TestRerunReachesTheHostsTheSameWay(t *testing.T) {
	reach := capture.Reach{Local: "laptop", Entries: map[string]string{"laptop": "localhost", "a": "ops@a"}, Flags: []string{"--via", "lxc exec {host} --"}}
	for want, command := range map[string]*capture.Command{
		`synpath capture --hosts localhost,ops@a,b --via 'lxc exec {host} --' -w capture`:               nil,
		`synpath trace --hosts localhost,ops@a,b --via 'lxc exec {host} --' curl 'x y'`:                 {Host: "laptop", Args: []string{"curl", "x y"}},
		`synpath trace --hosts localhost,ops@a,b --via 'lxc exec {host} --' --from ops@a --netns n dig`: {Host: "a", Netns: "n", Args: []string{"dig"}},
	} {
		q := inquiry{Evidence: &capture.Evidence{Run: &capture.Run{Reach: reach, Command: command}}}
		if got := q.rerun([]string{"laptop", "a", "b"}); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestShellKeepsEachValueOneWord(t *testing.T) {
	for _, value := range []string{"eth0", "", "a b", "it's", "$(echo x)", "`echo x`", "a;b", "*", "~", "#", `a\`, "é"} {
		out, err := exec.Command("sh", "-c", shell("printf '[%s]'", value)).Output()
		if err != nil || string(out) != "["+value+"]" {
			t.Errorf("%q came out as %q, %v", value, out, err)
		}
	}
	if got := shell("ip link set", "a\nb\x1b"); got != "ip link set 'a?b?'" {
		t.Errorf("control codes: got %q", got)
	}
}
