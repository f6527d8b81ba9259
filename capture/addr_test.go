package capture

import (
	"net/netip"
	"testing"

	"synpath/capture/packet"
)

func TestEndpointsPrintAsTheyWereGiven(t *testing.T) {
	for want, end := range map[string]Endpoint{
		"10.0.0.1:80":      {AddrOf(netip.MustParseAddr("10.0.0.1")), 80},
		"240.0.0.1":        {AddrOf(netip.MustParseAddr("240.0.0.1")), 0},
		"[2001:db8::1]:80": {AddrOf(netip.MustParseAddr("2001:db8::1")), 80},
		"node-1.lan:443":   {AddrOf(packet.Named("node-1.lan")), 443},
	} {
		if got := end.String(); got != want || end.Addr.IP().IsValid() == (end.Addr.Name() != "") {
			t.Errorf("%s prints as %s, with the address %v and the name %q", want, got, end.Addr.IP(), end.Addr.Name())
		}
	}
}

func TestFiltersThatHideReplies(t *testing.T) {
	for filter, want := range map[string]bool{
		"": false, "host 10.0.0.1 and port 80": false, "tcp[tcpflags] & tcp-syn != 0": false,
		"src 10.0.0.1 or dst 10.0.0.1": false,
		"dst port 80":                  true, "src 10.0.0.1 and dst 10.0.0.2": true,
		"tcp[tcpflags] == tcp-syn": true, "icmp[icmptype]=icmp-echo": true,
	} {
		if got := (&Source{Filter: filter}).HidesReplies(); got != want {
			t.Errorf("%q: got %v", filter, got)
		}
	}
}
