package firewall

import (
	"testing"

	"synpath/capture/host"
	"synpath/capture/packet"
)

func TestReplyFindsItsEntryOnlyInTheSameZone(t *testing.T) {
	const dnat = "-A PREROUTING -d 10.96.0.1 -j DNAT --to-destination 10.0.1.2"
	nftZone := host.FirewallDump{IPTables: []byte(saved("nat", dnat)), NFT: []byte(`{"nftables": [
		{"table": {"family": "inet", "name": "z"}},
		{"chain": {"family": "inet", "table": "z", "name": "pre", "type": "filter", "hook": "prerouting", "prio": -300}},
		{"rule": {"family": "inet", "table": "z", "chain": "pre", "expr": [
			{"match": {"op": "==", "left": {"meta": {"key": "iifname"}}, "right": "e0"}},
			{"mangle": {"key": {"ct": {"key": "zone"}}, "value": 7}}]}}]}`)}
	raw := func(lines ...string) host.FirewallDump { return iptables(saved("raw", lines...) + saved("nat", dnat)) }
	for name, test := range map[string]struct {
		rules      host.FirewallDump
		translated bool
	}{
		"no zone":               {raw(), true},
		"one zone for both":     {raw("-A PREROUTING -j CT --zone 7"), true},
		"the request's only":    {raw("-A PREROUTING -i e0 -j CT --zone 7"), false},
		"the reply's only":      {raw("-A PREROUTING -i e1 -j CT --zone 7"), false},
		"a zone for requests":   {raw("-A PREROUTING -i e0 -j CT --zone-orig 7"), true},
		"the first rule counts": {raw("-A PREROUTING -j CT --zone 7", "-A PREROUTING -i e1 -j CT --zone 8"), true},
		"in nftables":           {nftZone, false},
	} {
		rules := parse(t, test.rules, host.FirewallDump{})
		request := synTo("10.96.0.1:80")
		sent := rules.Walk(request).Final
		reply := Trip{In: "e1", Network: testNetwork{}, Packet: Packet{
			Src: sent.Dst, Dst: sent.Src, Proto: packet.ProtoTCP, TCPFlags: packet.SYN | packet.ACK, TTL: 64,
			Conn: Conn{
				State: Established, IsReply: true, Zone: &sent.Zone,
				Original: host.Tuple{Src: request.Src, Dst: request.Dst}, Reply: host.Tuple{Src: sent.Dst, Dst: sent.Src},
			},
		}}
		back := rules.Walk(reply).Final
		if translated := back.Src == request.Dst; translated != test.translated || back.WrongZone == translated {
			t.Errorf("%s: the reply leaves as %+v", name, back)
		}
	}
}
