package netfacts

import (
	"net/netip"
	"testing"
)

func TestIsPublic(t *testing.T) {
	for addr, want := range map[string]bool{
		"198.51.100.7": true, "2001:db8::1": true, "100.128.0.1": true,
		"10.0.0.1": false, "100.64.0.1": false, "fd00::1": false, "127.0.0.1": false, "169.254.1.1": false, "224.0.0.1": false,
	} {
		if got := IsPublic(netip.MustParseAddr(addr)); got != want {
			t.Errorf("%s: got %t", addr, got)
		}
	}
}

func TestIfaceIs(t *testing.T) {
	for _, c := range []struct {
		name string
		role IfaceRole
		want bool
	}{
		{"cni0", PluginLink, true}, {"cni-podman0", PluginLink, false}, {"cni-podman0", PodBridge, true},
		{"br-0123456789ab", LocalNetwork, true}, {"br-lan", LocalNetwork, false}, {"eth0", PodLink | PodBridge, false},
	} {
		if got := IfaceIs(c.name, c.role); got != c.want {
			t.Errorf("%s as %b: got %t", c.name, c.role, got)
		}
	}
}
