package load

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// writeState writes a host's addresses, routes, settings and rules as the standard tools print them.
func writeState(dir string, h *host, spec Spec) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, text := range map[string]string{
		"ip-addr.json":      addresses(h),
		"ip-route.json":     routes(h, spec.Hosts),
		"ip-rule.json":      `[{"priority":0,"src":"all","table":"local"},{"priority":32766,"src":"all","table":"main"}]`,
		"sysctl.txt":        "net.ipv4.ip_forward = 1\nnet.ipv4.conf.all.rp_filter = 0\nnet.ipv4.conf.eth0.rp_filter = 0\n",
		"iptables-save.txt": serviceRules(spec.Services),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func addresses(h *host) string {
	const link = `{"ifindex":%d,"ifname":%q,"flags":["BROADCAST","UP","LOWER_UP"],"mtu":1500,` +
		`"operstate":"UP","link_type":"ether",` +
		`"address":%q,"addr_info":[{"family":"inet","local":%q,"prefixlen":%d,"scope":"global"}]}`
	mac := h.mac()
	return fmt.Sprintf("["+link+","+link+"]",
		2, "eth0", net.HardwareAddr(mac[:]), h.address(), 16,
		3, "cni0", "02:ff:00:00:00:01", h.pod(1), 24)
}

func routes(h *host, hosts int) string {
	list := []string{
		`{"dst":"default","gateway":"172.16.255.254","dev":"eth0"}`,
		`{"dst":"172.16.0.0/16","dev":"eth0","scope":"link"}`,
		fmt.Sprintf(`{"dst":"%s/24","dev":"cni0","scope":"link"}`, h.pod(0)),
		fmt.Sprintf(`{"type":"local","dst":%q,"dev":"eth0","table":"local","scope":"host"}`, h.address()),
	}
	for index := range hosts {
		if peer := (host{index: index}); index != h.index {
			list = append(list, fmt.Sprintf(`{"dst":"%s/24","gateway":%q,"dev":"eth0"}`, peer.pod(0), peer.address()))
		}
	}
	return "[" + strings.Join(list, ",") + "]"
}

// serviceRules is kube-proxy's nat table for Services of two endpoints each: eleven lines a Service.
func serviceRules(services int) string {
	var chains, rules strings.Builder
	for i := range services {
		service := fmt.Sprintf("KUBE-SVC-%016X", i)
		comment := fmt.Sprintf(`-m comment --comment "default/service-%d:http"`, i)
		match := fmt.Sprintf("-d %s/32 -p tcp %s -m tcp --dport 80", offset("10.96.0.1", i), comment)
		fmt.Fprintf(&chains, ":%s - [0:0]\n", service)
		fmt.Fprintf(&rules, "[0:0] -A KUBE-SERVICES %s -j %s\n", match, service)
		fmt.Fprintf(&rules, "[0:0] -A %s ! -s 10.128.0.0/9 %s -j KUBE-MARK-MASQ\n", service, match)
		for e, choice := range []string{" -m statistic --mode random --probability 0.50000000000", ""} {
			endpoint, pod := fmt.Sprintf("KUBE-SEP-%016X", 2*i+e), offset("10.192.0.1", 2*i+e)
			fmt.Fprintf(&chains, ":%s - [0:0]\n", endpoint)
			fmt.Fprintf(&rules, "[0:0] -A %s %s%s -j %s\n", service, comment, choice, endpoint)
			fmt.Fprintf(&rules, "[0:0] -A %s -s %s/32 %s -j KUBE-MARK-MASQ\n", endpoint, pod, comment)
			fmt.Fprintf(&rules, "[0:0] -A %s -p tcp %s -m tcp -j DNAT --to-destination %s:8080\n", endpoint, comment, pod)
		}
	}
	return `*nat
:PREROUTING ACCEPT [0:0]
:INPUT ACCEPT [0:0]
:OUTPUT ACCEPT [0:0]
:POSTROUTING ACCEPT [0:0]
:KUBE-MARK-MASQ - [0:0]
:KUBE-POSTROUTING - [0:0]
:KUBE-SERVICES - [0:0]
` + chains.String() + `[0:0] -A PREROUTING -j KUBE-SERVICES
[0:0] -A OUTPUT -j KUBE-SERVICES
[0:0] -A POSTROUTING -j KUBE-POSTROUTING
[0:0] -A KUBE-MARK-MASQ -j MARK --set-xmark 0x4000/0x4000
[0:0] -A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
[0:0] -A KUBE-POSTROUTING -j MASQUERADE --random-fully
` + rules.String() + "COMMIT\n"
}
