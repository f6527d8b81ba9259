package load

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// recount works out the totals from the files alone, with gopacket.
func recount(t *testing.T, dir string) (totals Totals) {
	t.Helper()
	type attempt struct {
		next uint32
		port layers.TCPPort
	}
	sources, accepted := map[attempt]map[gopacket.Endpoint]bool{}, map[attempt]bool{}
	paths, _ := filepath.Glob(filepath.Join(dir, "*"))
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = file.Close() })
		reader, err := pcapgo.NewReader(file)
		if err != nil {
			t.Fatal(err)
		}
		for packet := range gopacket.NewPacketSource(reader, reader.LinkType()).Packets() {
			totals.Packets++
			if udp, ok := packet.Layer(layers.LayerTypeUDP).(*layers.UDP); ok {
				packet = gopacket.NewPacket(udp.Payload[8:], layers.LayerTypeEthernet, gopacket.Default)
			}
			switch tcp, ok := packet.Layer(layers.LayerTypeTCP).(*layers.TCP); {
			case !ok:
				t.Fatalf("not TCP: %v", packet)
			case tcp.SYN && tcp.ACK:
				accepted[attempt{tcp.Ack, tcp.SrcPort}] = true
			case tcp.SYN:
				key := attempt{tcp.Seq + 1, tcp.DstPort}
				if sources[key] == nil {
					sources[key] = map[gopacket.Endpoint]bool{}
				}
				sources[key][packet.NetworkLayer().NetworkFlow().Src()] = true
			}
		}
	}
	totals.Flows, totals.Failed = len(sources), len(sources)-len(accepted)
	for _, seen := range sources {
		totals.Rewritten += len(seen) - 1
	}
	return totals
}

func TestTotalsAreTrueOfTheFiles(t *testing.T) {
	for name, spec := range map[string]Spec{
		"downloads":    {Hosts: 3, Flows: 300, Segments: 10, Snap: 96},
		"one host":     {Hosts: 1, Flows: 300},
		"gzip":         {Hosts: 2, Flows: 300, Format: Gzip},
		"cooked":       {Hosts: 3, Flows: 300, Cooked: true},
		"IPv6, VXLAN":  {Hosts: 3, Flows: 300, Segments: 4, IPv6: true, VXLAN: true},
		"distinct":     {Hosts: 20, Flows: 300, Pattern: DistinctPaths},
		"scan":         {Hosts: 2, Flows: 300, Pattern: Scan},
		"routing loop": {Hosts: 2, Flows: 3, Pattern: RoutingLoop},
		"bridge loop":  {Hosts: 2, Flows: 300, Pattern: BridgeLoop},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			claimed, err := Write(dir, spec)
			if err != nil {
				t.Fatal(err)
			}
			if found := recount(t, dir); found != claimed {
				t.Errorf("the files hold %+v, not %+v", found, claimed)
			}
		})
	}
}
