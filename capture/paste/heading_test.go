package paste

import (
	"slices"
	"strings"
	"testing"
)

func TestHeadingsNameHosts(t *testing.T) {
	const packet = "\n10:00:00.000001 IP 10.0.0.1.4000 > 10.0.0.2.80: Flags [S], seq 5000, win 64240, length 0\n"
	for headings, want := range map[[2]string][]string{
		{"On master:", "and on node-2 (10.0.0.2):"}:               {"master", "node-2"},
		{"**tcpdump on `a.example`:**", "### From the worker:"}:   {"a.example", "worker"},
		{"On master:\n$ tcpdump -n", "On it:\nroot@b:~# tcpdump"}: {"master", "b"},
		{"On eth0:", "On cni0:"}:                                  {"paste", "paste"},
		{"On Monday:", "On failure:"}:                             {"paste", "paste"},
	} {
		var got []string
		_, err := Read(strings.NewReader(headings[0]+packet+headings[1]+packet), Options{Host: "paste"}, func(s *Sighting) error {
			got = append(got, s.Run.HostName)
			return nil
		})
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v; want %q", headings, got, err, want)
		}
	}
}
