package agent

import (
	"testing"

	"synpath/capture/host"
)

func TestSelectKeepsAnEntrysLatestNews(t *testing.T) {
	const (
		opened = "tcp 6 SYN_SENT src=10.0.0.1 dst=10.96.0.1 sport=4000 dport=80 [UNREPLIED] " +
			"src=10.0.0.2 dst=10.0.0.1 sport=80 dport=4000\n"
		other = "tcp 6 SYN_SENT src=10.0.0.1 dst=10.96.0.1 sport=4001 dport=80 [UNREPLIED] " +
			"src=10.0.0.2 dst=10.0.0.1 sport=80 dport=4001\n"
		answered = "tcp 6 TIME_WAIT src=10.0.0.1 dst=10.96.0.1 sport=4000 dport=80 " +
			"src=10.0.0.2 dst=10.0.0.1 sport=80 dport=4000\n"
	)
	wanted := func(entry *host.Connection) bool { return entry.Original.Src.Port() == 4000 }
	if got := Select(host.ConntrackFile, []byte(opened+other+answered), wanted, nil); string(got) != answered {
		t.Errorf("got:\n%s", got)
	}
}
