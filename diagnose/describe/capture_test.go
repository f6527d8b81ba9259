package describe

import (
	"testing"

	"synpath/capture"
)

func TestRerunReachesTheHostsTheSameWay(t *testing.T) {
	reach := capture.Reach{Local: "laptop", Entries: map[string]string{"laptop": "localhost", "a": "ops@a"},
		Flags: []string{"--via", "lxc exec {host} --"}}
	for want, command := range map[string]*capture.Command{
		`synpath capture --hosts localhost,ops@a,b --via 'lxc exec {host} --' -w capture`: nil,
		`synpath trace --hosts localhost,ops@a,b --via 'lxc exec {host} --' curl 'x y'`: {Host: "laptop",
			Args: []string{"curl", "x y"}},
		`synpath trace --hosts localhost,ops@a,b --via 'lxc exec {host} --' --from ops@a --netns n dig`: {Host: "a", Netns: "n",
			Args: []string{"dig"}},
		// Arguments that were not saved cannot be printed.
		"": {Host: "laptop", Args: []string{"curl", "…"}, ArgsOmitted: true},
	} {
		if got := rerun(&capture.Run{Reach: reach, Command: command}, []string{"laptop", "a", "b"}).String(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
