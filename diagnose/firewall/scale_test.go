package firewall

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"synpath/capture/host"
)

func serviceAddr(service int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 96, byte(service >> 8), byte(service)})
}

func endpointAddr(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 2, byte(n >> 8), byte(n)}) }

// kubeProxyIPTables writes kube-proxy's nat table as iptables-save prints it, and as nft does.
func kubeProxyIPTables(services, endpoints int) host.FirewallDump {
	var chains, rules bytes.Buffer
	nft := newNFTWriter("nat")
	chain := func(name string) {
		fmt.Fprintf(&chains, ":%s - [0:0]\n", name)
		nft.chain(name, "")
	}
	rule := func(chain, format string, args ...any) {
		fmt.Fprintf(&rules, "[1:60] -A %s %s\n", chain, fmt.Sprintf(format, args...))
		nft.rule(chain, nftMatchJSON("==", "daddr", `"10.96.0.1"`), `{"xt": {"type": "match", "name": "comment"}}`,
			`{"xt": {"type": "match", "name": "tcp"}}`,
			`{"counter": {"packets": 0, "bytes": 0}}`, `{"jump": {"target": "KUBE-SVC-NPX46M4PTMTKRN6Y"}}`)
	}
	chain("KUBE-SERVICES")
	chain("KUBE-MARK-MASQ")
	rule("PREROUTING", "-j KUBE-SERVICES")
	rule("POSTROUTING", "-m mark --mark 0x4000/0x4000 -j MASQUERADE --random-fully")
	rule("KUBE-MARK-MASQ", "-j MARK --set-xmark 0x4000/0x4000")
	for s := range services {
		service := fmt.Sprintf("KUBE-SVC-%016d", s)
		match := fmt.Sprintf(`-d %s/32 -p tcp -m comment --comment "default/web-%d:http cluster IP" -m tcp --dport 80`,
			serviceAddr(s), s)
		chain(service)
		rule("KUBE-SERVICES", "%s -j %s", match, service)
		rule(service, "! -s 10.2.0.0/16 %s -j KUBE-MARK-MASQ", match)
		for e := range endpoints {
			addr, endpoint, chance := endpointAddr(s*endpoints+e), fmt.Sprintf("KUBE-SEP-%016d", s*endpoints+e), ""
			if e < endpoints-1 {
				chance = fmt.Sprintf(" -m statistic --mode random --probability %.11f", 1/float64(endpoints-e))
			}
			chain(endpoint)
			rule(service, `-m comment --comment "default/web-%d:http -> %s:8080"%s -j %s`, s, addr, chance, endpoint)
			rule(endpoint, `-s %s/32 -m comment --comment "default/web-%d:http" -j KUBE-MARK-MASQ`, addr, s)
			rule(endpoint, `-p tcp -m comment --comment "default/web-%d:http" -m tcp -j DNAT --to-destination %s:8080`, s, addr)
		}
	}
	return host.FirewallDump{IPTables: []byte(nftHeader + saved("nat", chains.String(), rules.String())), NFT: nft.done()}
}

// kubeProxyNFT writes the table of kube-proxy's nftables mode.
func kubeProxyNFT(services, endpoints int) []byte {
	nft := newNFTWriter("kube-proxy")
	nft.chain("nat-prerouting", `, "type": "nat", "hook": "prerouting", "prio": -100, "policy": "accept"`)
	nft.chain("nat-postrouting", `, "type": "nat", "hook": "postrouting", "prio": 100, "policy": "accept"`)
	nft.rule("nat-prerouting",
		`{"vmap": {"key": {"concat": [{"payload": {"protocol": "ip", "field": "daddr"}}, {"meta": {"key": "l4proto"}}, `+
			`{"payload": {"protocol": "th", "field": "dport"}}]}, "data": "@service-ips"}}`)
	nft.rule("nat-postrouting", `{"match": {"op": "!=", "left": {"&": [{"meta": {"key": "mark"}}, 16384]}, "right": 0}}`,
		`{"masquerade": {"flags": "fully-random"}}`)
	nft.rule("mark-for-masquerade",
		`{"mangle": {"key": {"meta": {"key": "mark"}}, "value": {"|": [{"meta": {"key": "mark"}}, 16384]}}}`)
	const mark = `{"jump": {"target": "mark-for-masquerade"}}`
	var frontends, clusterIPs []string
	for s := range services {
		service := fmt.Sprintf("service-ABCDEFGH-default/web-%d/tcp/http", s)
		clusterIPs = append(clusterIPs, fmt.Sprintf("%q", serviceAddr(s)))
		frontends = append(frontends, fmt.Sprintf(`[{"concat": ["%s", "tcp", 80]}, {"goto": {"target": %q}}]`, serviceAddr(s),
			service))
		var choices []string
		for e := range endpoints {
			addr := endpointAddr(s*endpoints + e)
			endpoint := fmt.Sprintf("endpoint-ABCDEFGH-default/web-%d/tcp/http__%s/8080", s, addr)
			choices = append(choices, fmt.Sprintf(`[%d, {"goto": {"target": %q}}]`, e, endpoint))
			nft.chain(endpoint, "")
			nft.rule(endpoint, nftMatchJSON("==", "saddr", fmt.Sprintf("%q", addr)), mark)
			nft.rule(endpoint, `{"match": {"op": "==", "left": {"meta": {"key": "l4proto"}}, "right": "tcp"}}`,
				fmt.Sprintf(`{"dnat": {"addr": "%s", "port": 8080}}`, addr))
		}
		nft.chain(service, "")
		nft.rule(service, nftMatchJSON("==", "daddr", clusterIPs[s]),
			nftMatchJSON("!=", "saddr", `{"prefix": {"addr": "10.2.0.0", "len": 16}}`), mark)
		nft.rule(service,
			fmt.Sprintf(`{"vmap": {"key": {"numgen": {"mode": "random", "mod": %d, "offset": 0}}, "data": {"set": [%s]}}}`,
				endpoints, strings.Join(choices, ", ")))
	}
	nft.object("map", `"name": "service-ips", "map": "verdict", "elem": [`+strings.Join(frontends, ", ")+"]")
	nft.object("set", `"name": "cluster-ips", "elem": [`+strings.Join(clusterIPs, ", ")+"]")
	return nft.done()
}

func nftMatchJSON(op, field, right string) string {
	return fmt.Sprintf(`{"match": {"op": %q, "left": {"payload": {"protocol": "ip", "field": %q}}, "right": %s}}`, op, field,
		right)
}

type nftWriter struct {
	bytes.Buffer
	table   string
	handles int
}

func newNFTWriter(table string) *nftWriter {
	w := &nftWriter{table: table}
	fmt.Fprintf(w, `{"nftables": [{"table": {"family": "ip", "name": %q, "handle": 1}}`, table)
	return w
}

func (w *nftWriter) object(kind, members string) {
	w.handles++
	fmt.Fprintf(w, `, {%q: {"family": "ip", "table": %q, %s, "handle": %d}}`, kind, w.table, members, w.handles)
}

func (w *nftWriter) chain(name, hook string) {
	w.object("chain", fmt.Sprintf(`"name": %q%s`, name, hook))
}

func (w *nftWriter) rule(chain string, statements ...string) {
	w.object("rule", fmt.Sprintf(`"chain": %q, "expr": [%s]`, chain, strings.Join(statements, ", ")))
}

func (w *nftWriter) done() []byte { return append(w.Bytes(), "]}\n"...) }

func kubeProxyModes(services, endpoints int) map[string]host.FirewallDump {
	return map[string]host.FirewallDump{"iptables": kubeProxyIPTables(services, endpoints),
		"nftables": {NFT: kubeProxyNFT(services, endpoints)}}
}

// tripToEndpoint is a SYN to a Service that was seen to leave for one of its endpoints.
func tripToEndpoint(service, endpoint int) Trip {
	return synTo(serviceAddr(service).String() + ":80").seen(Seen{Fate: Left,
		Dst: netip.AddrPortFrom(endpointAddr(endpoint), 8080), Counted: true})
}

func TestServiceWithManyEndpoints(t *testing.T) {
	const endpoints = 1000
	for mode, dump := range kubeProxyModes(2, endpoints) {
		rs := parse(t, dump, dump)
		blind := rs.Walk(synTo("10.96.0.1:80"))
		if masquerades := blind.SrcRewrites(); blind.Fate != Left || len(blind.DstRewrites()) != endpoints ||
			len(masquerades) != 1 || !masquerades[0].Certain {
			t.Errorf("%s: %v, %d DNAT and %d SNAT events", mode, blind.Fates, len(blind.DstRewrites()), len(masquerades))
		}
		var walks sync.WaitGroup
		for _, endpoint := range []int{endpoints, endpoints + 617, 2*endpoints - 1} {
			walks.Go(func() {
				trip := tripToEndpoint(1, endpoint)
				if got := rs.Walk(trip).DstRewrites(); len(got) != 1 || !got[0].Certain || got[0].To != trip.Seen.Dst {
					t.Errorf("%s: to %v, got %+v", mode, trip.Seen.Dst, got)
				}
			})
		}
		walks.Wait()
		if c := rs.Cluster(); len(c.Services) != 2 || c.Services[1].ClusterIP.Addr() != serviceAddr(1) {
			t.Errorf("%s: the cluster has %d Services", mode, len(c.Services))
		}
	}
}

func BenchmarkTenThousandServices(b *testing.B) {
	const services, endpoints = 10_000, 3
	for mode, dump := range kubeProxyModes(services, endpoints) {
		walk := func(b *testing.B, rs *Ruleset, n int) {
			if r := rs.Walk(tripToEndpoint(n/endpoints, n)); r.Contradicted || len(r.DstRewrites()) != 1 {
				b.Fatal(summary(r))
			}
		}
		b.Run(mode+"/parse and walk", func(b *testing.B) {
			for b.Loop() {
				walk(b, parse(b, dump, dump), services*endpoints-1)
			}
		})
		rs := parse(b, dump, dump)
		b.Run(mode+"/further walk", func(b *testing.B) {
			walk(b, rs, 0)
			for n := 0; b.Loop(); n++ {
				walk(b, rs, n*7%(services*endpoints))
			}
		})
		b.Run(mode+"/cluster", func(b *testing.B) {
			for b.Loop() {
				if got := len(rs.Cluster().Services); got != services {
					b.Fatal(got)
				}
			}
		})
	}
}

func BenchmarkThousandEndpoints(b *testing.B) {
	for mode, dump := range kubeProxyModes(1, 1000) {
		rs := parse(b, dump, host.FirewallDump{})
		b.Run(mode, func(b *testing.B) {
			for b.Loop() {
				rs.Walk(tripToEndpoint(0, 500))
			}
		})
	}
}
