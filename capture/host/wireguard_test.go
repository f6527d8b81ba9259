package host

import (
	"net/netip"
	"testing"
	"time"
)

const wgShow = `interface: wg0
  public key: own=
  private key: (hidden)
  listening port: 51820

peer: far=
  preshared key: (hidden)
  endpoint: [fd00::2]:51820
  allowed ips: 10.8.0.0/24, 192.168.1.0/24
  latest handshake: 1 hour, 2 minutes, 1 second ago
  transfer: 1.50 KiB received, 92 B sent
  persistent keepalive: every 25 seconds

peer: idle=
  allowed ips: (none)
`

func TestParseWireGuard(t *testing.T) {
	devices, err := parseWireGuard(wgShow)
	if err != nil || len(devices) != 1 || len(devices[0].Peers) != 2 {
		t.Fatalf("got %+v, %v", devices, err)
	}
	peer := devices[0].PeerFor(netip.MustParseAddr("192.168.1.9"))
	if peer.HandshakeAge != time.Hour+121*time.Second || peer.HasSession() || peer.Received != 1536 || peer.Sent != 92 {
		t.Errorf("got %+v", peer)
	}
	if _, err := parseWireGuard("[Interface]\nPrivateKey = x\n"); err == nil {
		t.Error("a configuration file was taken for the output of wg show")
	}
}

func FuzzParseTunnels(f *testing.F) {
	f.Add(wgShow)
	f.Add("src 10.0.0.0/8 dst 10.1.0.0/16 proto tcp\n\tdir out priority 1\n\ttmpl src 10.0.0.1 dst 10.0.0.2\n")
	f.Fuzz(func(t *testing.T, text string) {
		if devices, err := parseWireGuard(text); (devices == nil) == (err == nil) {
			t.Errorf("got %v and %v", devices, err)
		}
		if policies, err := parseIPsecPolicies(text); (policies == nil) == (err == nil) {
			t.Errorf("got %v and %v", policies, err)
		}
	})
}
