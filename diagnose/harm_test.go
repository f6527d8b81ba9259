package diagnose

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
)

// asClients replaces a recording's first path by one copy for each client, as the server's capture alone shows it.
func asClients(result *correlate.Result, server *capture.Host, attempts map[string]int) {
	model := *result.Paths[0]
	model.Hops = slices.DeleteFunc(slices.Clone(model.Hops), func(hop correlate.Hop) bool { return hop.Host != server })
	result.Paths = nil
	for _, client := range slices.Sorted(maps.Keys(attempts)) {
		path := model
		path.Hops, path.Attempts, path.Origin.Src = slices.Clone(model.Hops), attempts[client], endpoint(client)
		path.Hops[0].Src = path.Origin.Src
		result.Paths = append(result.Paths, &path)
	}
}

func TestScannersGetOneRemarkAndNoFix(t *testing.T) {
	for name, c := range map[string]struct {
		attempts map[string]int
		admitted string
	}{
		"one scanner":                         {map[string]int{"198.51.100.7:1": 1}, ""},
		"several scanners":                    {map[string]int{"198.51.100.7:1": 1, "203.0.113.9:1": 1}, ""},
		"a public client that tries again":    {map[string]int{"198.51.100.7:1": 1, "203.0.113.9:1": 3}, "203.0.113.9"},
		"a captured host that asks only once": {map[string]int{"198.51.100.7:1": 1, "10.1.0.2:1": 1}, "10.1.0.2"},
	} {
		t.Run(name, func(t *testing.T) {
			evidence, result, server := altered(t, "reply-drop-server", "server")
			filterRules(server, "[9:540] -A INPUT -p tcp -m tcp --dport 80 -j DROP")
			asClients(result, server, c.attempts)
			d := Diagnose(evidence, result, capture.Ranges{})
			want := ""
			if c.admitted != "" {
				want = "firewall-drop server"
			}
			expect(t, d, want, "that is how scanners behave", c.admitted)
			if strings.Contains(words(d), "198.51.100.7") {
				t.Errorf("a finding names the scanner:\n%s", words(d))
			}
		})
	}
}

func TestIPv6ForwardingKeepsAdvertisedRoutes(t *testing.T) {
	const keep = "sysctl -w net.ipv6.conf.eth0.accept_ra=2 && sysctl -w net.ipv6.conf.all.forwarding=1"
	// With accept_ra at 0, a network manager keeps the route. With 2, the kernel does.
	for acceptRA, want := range map[string]bool{"0": false, "1": true, "2": false} {
		evidence, result, router := altered(t, "lab-ipv6-forwarding-off", "router")
		router.State.Sysctls["net.ipv6.conf.eth0.accept_ra"] = acceptRA
		router.State.Routes = append(router.State.Routes, host.Route{
			Type: "unicast", Table: "main", Protocol: "ra", Dst: netip.MustParsePrefix("::/0"),
			Nexthops: []host.Nexthop{{Iface: "eth0", Gateway: netip.MustParseAddr("fe80::1")}},
		})
		if said := words(Diagnose(evidence, result, capture.Ranges{})); strings.Contains(said, keep) != want {
			t.Errorf("with accept_ra = %s:\n%s", acceptRA, said)
		}
	}
}

func TestDoctorSaysWhatItDidNotCheck(t *testing.T) {
	for want, change := range map[string]func(*capture.Evidence){
		"":                                     func(*capture.Evidence) {},
		"the firewall of cp could not be read": func(e *capture.Evidence) { e.Hosts[0].State.Firewall = host.FirewallDump{} },
		"the links or routes of cp were not saved": func(e *capture.Evidence) { e.Hosts[0].State = nil },
		"no traffic was predicted": func(e *capture.Evidence) {
			e.Hosts, e.Cluster = e.Hosts[1:2], nil
			e.Hosts[0].Index, e.Hosts[0].State.Routes = 0, []host.Route{}
		},
	} {
		evidence := loadState(t, "flannel-healthy")
		change(evidence)
		got := fmt.Sprint(Doctor(evidence, capture.Ranges{}).Unchecked)
		if !strings.Contains(got, want) || want == "" && got != "[]" {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}
