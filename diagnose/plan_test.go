package diagnose

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

func commandsOf(plan Plan) string {
	var lines []string
	for _, step := range plan.Steps {
		lines = append(lines, step.Host+": "+step.Command.String())
	}
	return strings.Join(lines, "\n")
}

// withRouterRules diagnoses a flow from 10.1.0.2 to 10.2.0.2:80 that ends in a router with the given firewall.
func withRouterRules(t *testing.T, change func(*capture.Host)) *Diagnosis {
	t.Helper()
	evidence, result, router := altered(t, "tc-drop", "router")
	router.State.Conntrack, router.State.FirewallBefore, router.State.Drops = nil, host.FirewallDump{}, nil
	change(router)
	return Diagnose(evidence, result, capture.Ranges{})
}

const sampleFlow = "-s 10.1.0.2 -d 10.2.0.2 -p tcp --dport 80"

// The real programs that can run in the lab have scenarios. These rules are in the form that the others' sources write.
func TestEachOwnerGetsItsOwnFix(t *testing.T) {
	const replies = "-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT\n"
	const firewalld = ":INPUT_direct -\n:FORWARD_direct -\n:IN_dmz -\n" + replies + "-A FORWARD -j FORWARD_direct\n"
	for _, c := range []struct{ name, rules, plan, says string }{
		{"Proxmox, a guest", replies + "-A FORWARD -j PVEFW-FORWARD\n-A PVEFW-FORWARD -j tap101i0-IN\n-A tap101i0-IN -j DROP",
			"pvesh create /nodes/localhost/qemu/101/firewall/rules --enable 1 --type in --action ACCEPT " +
				"--source 10.1.0.2 --dest 10.2.0.2 --proto tcp --dport 80", "a rule of Proxmox"},
		{"Proxmox, a false source", "-A FORWARD -j PVEFW-FORWARD\n-A PVEFW-FORWARD -j veth7i0-OUT\n" +
			"-A veth7i0-OUT -m mac ! --mac-source 02:00:00:00:00:01 -j DROP", "", "MAC filter"},
		{"OpenWrt", replies + `-A FORWARD -m comment --comment "!fw3" -j zone_wan_forward` + "\n" +
			`-A zone_wan_forward -m comment --comment "!fw3" -j DROP`, "uci set firewall.synpath_1.dest='*'",
			"a rule of OpenWrt"},
		{"firewalld 0.6", firewalld + "-A FORWARD -i eth0 -j FWDI_dmz\n-A FWDI_dmz -j DROP",
			"firewall-cmd --direct --add-rule ipv4 filter FORWARD 0 " + sampleFlow + " -j ACCEPT", ""},
		{"a policy of firewalld", firewalld + ":FWD_guests_pre -\n-A FORWARD -j FWD_guests\n-A FWD_guests -j FWD_guests_pre\n" +
			"-A FWD_guests -j DROP", "firewall-cmd --policy=guests --add-rich-rule='rule priority=-1 family=ipv4 " +
			"source address=10.1.0.2 destination address=10.2.0.2 port port=80 protocol=tcp accept'", ""},
		{"ufw has the very same rule", ":ufw-user-input -\n-A FORWARD -j ufw-user-forward\n" +
			"-A ufw-user-forward -s 10.1.0.2/32 -d 10.2.0.2/32 -p tcp -m tcp --dport 80 -j DROP", "iptables -I FORWARD", ""},
		{"an isolated network of libvirt", "-A FORWARD -j LIBVIRT_FWI\n-A LIBVIRT_FWI -o eth1 -j DROP", "", "is isolated"},
		{"a filter of libvirt", "-A FORWARD -j libvirt-out\n-A libvirt-out -g FO-vnet0\n-A FO-vnet0 -j DROP",
			"", "nwfilter-edit"},
		{"an internal network of Docker", "-A FORWARD -j DOCKER-INTERNAL\n-A DOCKER-INTERNAL -o eth1 -j DROP", "", "--internal"},
		{"Calico does not know the pod", "-A FORWARD -j cali-to-wl-dispatch\n" +
			`-A cali-to-wl-dispatch -m comment --comment "Unknown interface" -j DROP`, "", "has not set up"},
		{"a rule ahead of network policy", "-A FORWARD -j DROP\n-A FORWARD -j cali-FORWARD\n-A cali-FORWARD -o cali1 -j DROP",
			"", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := withRouterRules(t, func(router *capture.Host) { filterRules(router, c.rules) })
			if plan := commandsOf(d.Plan); !strings.Contains(plan, c.plan) || (plan == "") != (c.plan == "") {
				t.Errorf("the plan is %q, and should have %q\n%s", plan, c.plan, words(d))
			}
			if !strings.Contains(words(d), c.says) || strings.Contains(words(d), "NetworkPolicy") {
				t.Errorf("it should say %q:\n%s", c.says, words(d))
			}
		})
	}
}

func TestFaultsInARowGetOnePlan(t *testing.T) {
	d := withRouterRules(t, func(router *capture.Host) {
		filterRules(router, "-A FORWARD -p tcp -m tcp --dport 80 -j DROP\n-A FORWARD -p tcp -m tcp --sport 80 -j DROP")
		router.State.Sysctls["net.ipv4.conf.eth0.forwarding"] = "0"
	})
	want := "router: sysctl -w net.ipv4.conf.eth0.forwarding=1\n" +
		"router: iptables -I FORWARD " + sampleFlow + " -j ACCEPT\n" +
		"router: iptables -I FORWARD 3 -s 10.2.0.2 -d 10.1.0.2 -p tcp --sport 80 -m conntrack --ctstate ESTABLISHED,RELATED -j " +
		"ACCEPT"
	if got := commandsOf(d.Plan); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if len(d.Findings) != 3 || d.Findings[0].IsLater || !d.Findings[2].IsLater || d.Findings[2].Basis != forward.Predicted {
		t.Errorf("the second and third faults should be predicted:\n%s", words(d))
	}
}

func TestNoPlanPassesARateLimitWithADropBehindIt(t *testing.T) {
	d := withRouterRules(t, func(router *capture.Host) {
		filterRules(router, "-A FORWARD -m limit --limit 1/sec -j REJECT\n-A FORWARD -p tcp -m tcp --dport 80 -j DROP")
		router.State.Sysctls["net.ipv4.conf.eth0.forwarding"] = "0"
	})
	if plan := commandsOf(d.Plan); !strings.Contains(plan, "-j ACCEPT") || !strings.Contains(d.Plan.Notes[1].String(),
		"whether") {
		t.Errorf("got %s\n%v", plan, d.Plan.Notes)
	}
}

func TestHarmIsFound(t *testing.T) {
	d := withRouterRules(t, func(router *capture.Host) { filterRules(router, "-A FORWARD -i eth0 -j DROP") })
	router, flow := d.network.Named("router"), d.found.order[0].traces[0]
	stop := *flow.End.Rule
	elsewhere := netip.MustParseAddr("10.2.0.2")
	for _, c := range []struct {
		fix  finding.Fix
		harm string
	}{
		{fix.Bypass(router, stop, stop.Class()), ""},
		{fix.Bypass(router, stop, firewall.Class{Src: stop.Class().Src}), "open other ports"},
		{fix.Bypass(router, stop, firewall.Class{Proto: 6, DstPort: 80}), "open other ports"},
		{fix.Rules(router, stop.Delete()), "open other ports"},
		{fix.Route(router, netip.MustParseAddr("10.1.0.2"), elsewhere), "break TCP from 10.1.0.2 to 10.1.0.1:22"},
		{fix.Rules(router, router.Rules().Insert(false, "filter", firewall.Input, phrase.F("-j DROP"))), ":22"},
	} {
		harm := (&harmCheck{network: d.network}).of(c.fix, d.network, d.network.With(c.fix.Edits...), flow).String()
		if !strings.Contains(harm, c.harm) || (harm == "") != (c.harm == "") {
			t.Errorf("%s would %q, not %q", c.fix.Command, harm, c.harm)
		}
	}
}

// Every plan of every recording must cure all its failed flows in the model, and each step must say how it is undone.
func TestPlansOfRecordings(t *testing.T) {
	mustHavePlan := []string{"virbr0-snat", "vxlan-blocked", "bridge-nf-off", "forwarding-off", "no-route-back", "ufw"}
	for _, r := range recordings {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			d, result := diagnoseAll(load(t, recordingDir(t, r.name)))
			if len(d.Plan.Steps) == 0 {
				if slices.Contains(mustHavePlan, r.name) {
					t.Errorf("there is no plan:\n%s", words(d))
				}
				return
			}
			var edits []topology.Edit
			for _, step := range d.Plan.Steps {
				edits = append(edits, step.Edits...)
				if step.Undo.IsZero() && slices.ContainsFunc(step.Edits, func(e topology.Edit) bool { return e.Rules != nil }) {
					t.Errorf("%s has no undo", step.Command)
				}
			}
			edited := d.network.With(edits...)
			for _, path := range result.Paths {
				seen := forward.Follow(d.network, path)
				mustWork := path.Outcome == correlate.OK || seen.End.Kind == forward.Filtered || seen.End.Kind == forward.Unrouted
				if end := seen.Replay(edited).End; mustWork && end.Failed() && !d.strangers[path] {
					t.Errorf("after\n%s\nthe flow from %s to %s ends as %d", commandsOf(d.Plan), seen.Src, seen.Dst, end.Kind)
				}
			}
		})
	}
}
