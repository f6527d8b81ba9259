//go:build libpcap

package libpcap_test

import (
	"testing"

	"synpath/capture/libpcap"
	"synpath/capture/live"
	"synpath/capture/packet"
	"synpath/capture/stream"
	"synpath/internal/lab"
)

func TestSourceSeesBothDirections(t *testing.T) {
	l := lab.New(t, "curl")
	client, server, lan := l.Host("client"), l.Host("server"), l.Switch("lan")
	lan.Plug(client, "eth0", "10.0.0.1/24")
	lan.Plug(server, "eth0", "10.0.0.2/24")
	server.ServeWeb(80)

	var source libpcap.Source
	client.Do(func() error { return source.Open(&stream.Plan{}) })
	if err := source.Start(&stream.Start{}); err != nil {
		t.Fatal(err)
	}
	client.Sh("curl -s http://10.0.0.2")
	source.Stop()
	seen := map[packet.TCPFlags]packet.Direction{}
	err := source.Read(func(p *stream.Packet) {
		if decoded := new(packet.Decoder).Decode(packet.LinkCooked2, p.Data, p.WireLen); decoded.Kind == packet.TCP {
			seen[decoded.Flags] = decoded.Dir
		}
	}, func() {})
	if err != nil || len(seen) != 2 || seen[packet.SYN] != packet.Out || seen[packet.SYN|packet.ACK] != packet.In {
		t.Errorf("directions by flags: %v, %v", seen, err)
	}
}

func TestOwnExpressionsCompile(t *testing.T) {
	for _, plan := range []stream.Plan{{}, {Follow: true}, {VXLANPorts: []uint16{5000}}} {
		if _, err := libpcap.Compile(packet.LinkCooked2, live.TcpdumpFilter(&plan, nil)); err != nil {
			t.Error(err)
		}
	}
}
