package trace_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"synpath/capture/host"
	"synpath/internal/lab"
)

// addPods gives a host the namespaces p1, p2 and so on. They have the addresses 10.88.0.11, .12... on a bridge.
func addPods(h *lab.Host, count int) (pods []*lab.Host) {
	bridge := h.Bridge("br0", "10.88.0.1/24")
	for i := 1; i <= count; i++ {
		pod := h.Pod(fmt.Sprint("p", i))
		bridge.Plug(pod, "eth0", fmt.Sprintf("10.88.0.%d/24", 10+i))
		pod.Gateway("10.88.0.1")
		pods = append(pods, pod)
	}
	return pods
}

// namespaces returns the folders of the namespaces that were saved for a host, by name.
func (s *site) namespaces(hostName string) map[string]string {
	s.Helper()
	dirs := map[string]string{}
	files, _ := filepath.Glob(filepath.Join(s.saved, hostName, host.NamespacesDir, "*", host.NamespaceFile))
	for _, file := range files {
		var info host.NamespaceInfo
		content, _ := os.ReadFile(file)
		if err := json.Unmarshal(content, &info); err != nil {
			s.Fatal(err)
		}
		dirs[info.Name], _ = filepath.Rel(s.saved, filepath.Dir(file))
	}
	return dirs
}

func (s *site) wantNamespaces(hostName string, want ...string) {
	s.Helper()
	var got []string
	for name := range s.namespaces(hostName) {
		got = append(got, name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.Errorf("saved the namespaces %q, want %q", got, want)
	}
}

func TestOnlyTouchedNamespacesAreSavedAndNoneIsChanged(t *testing.T) {
	s := newSite(t, "nft", "nc")
	pods := addPods(s.client, 6)
	pods[1].ServeWeb(80)
	pods[2].ServeWeb(80)
	pods[1].Start("nc", "-lk", "81")
	pods[1].Await("ss -Hltn | grep -q :81")
	// This one has the server's address too, and no link to the host.
	s.client.Pod("apart").Sh("ip link add d0 type veth; ip addr add 10.88.0.12/24 dev d0")
	const look = "cat /proc/net/ip*_tables_names || true; nft list ruleset; ip -o addr; ip route; cut -d' ' -f1 /proc/modules " +
		"|| true"
	before := pods[0].Sh(look) + pods[1].Sh(look)

	stop := s.rival("ip netns exec p1 curl -s http://10.88.0.13; ip netns exec p4 curl -s http://10.88.0.12")
	s.ended(s.trace("--netns", "p1", "sh", "-c", "sleep 0.2; curl -s http://10.88.0.12"), 0, "p1/eth0", "namespace p2")
	stop()

	s.wantNamespaces("client", "p1", "p2")
	if packets := s.packets(s.namespaces("client")["p1"]); strings.Count(packets, "Flags [S]") != 1 {
		t.Errorf("the pod's other packets were saved:\n%s", packets)
	}
	s.contains(s.read(s.namespaces("client")["p2"]+"/"+host.ListenersFile), ":80 ", `users:(("nc"`)
	if after := pods[0].Sh(look) + pods[1].Sh(look); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	s.wantPrivate("10.88.0.13:80")
}

func TestCaptureSavesTheNamespacesOfItsFlows(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	pods := addPods(s.client, 4)
	pods[2].ServeWeb(80)
	capture := s.capture()
	pods[0].Sh("curl -s http://10.88.0.13")
	s.stop(capture)
	s.wantNamespaces("client", "p1", "p3")
}

func TestNamespaceThatEndsDuringTheRunIsANotice(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	addPods(s.client, 1)
	result := s.trace("sh", "-c", "ping -c1 10.88.0.11; sleep 0.3; sudo ip netns del p1; sleep 0.2")
	s.contains(result.Stdout+result.Stderr, "10.88.0.11 ended during the run")
	s.wantNamespaces("client")
}

func TestSidecarsOwnConnectionIsFollowed(t *testing.T) {
	lab.Long(t)
	s := newSite(t, "socat", "setpriv")
	pod := addPods(s.client, 1)[0]
	s.router.Sh("iptables -A FORWARD -p tcp --dport 80 -j REJECT --reject-with tcp-reset")
	pod.Sh("iptables -t nat -A OUTPUT -p tcp -m owner ! --gid-owner 1337 -j REDIRECT --to-ports 15001")
	s.client.Sh("iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE")
	pod.Start("setpriv", "--regid", "1337", "--clear-groups", "socat", "TCP-LISTEN:15001,fork", "TCP:10.0.2.2:80")
	pod.Await("ss -Hltn | grep -q 15001")
	result := s.trace("--all", "--netns", "p1", "curl", "-s", "http://10.0.2.2")
	s.ended(result, 1, "On router, a rule", "p1/lo", "127.0.0.1:15001", "p1/eth0")
}
