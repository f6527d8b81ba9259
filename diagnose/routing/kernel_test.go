package routing

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"synpath/capture/host"
	"synpath/internal/lab"
)

// TestAgreesWithKernel loads random links, routes, rules and sysctls, and asks both the kernel and the Router about
// random packets. ROUTING_SEEDS=n tries more hosts.
func TestAgreesWithKernel(t *testing.T) {
	seeds, _ := strconv.Atoi(os.Getenv("ROUTING_SEEDS"))
	verdicts := map[Verdict]int{}
	for seed := range max(seeds, 12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			g := generator{rand.New(rand.NewPCG(uint64(seed), 1)), seed%3 == 2}
			h := lab.New(t, "ip", "sysctl").Host("router")
			h.Sh(g.links() + g.sysctls())
			h.WriteFile("/tmp/routes", g.routes()+g.rules(), 0o600)
			h.Try("ip " + g.familyFlag() + " -force -batch /tmp/routes") // The kernel refuses some.
			router := New(readState(t, h))
			packets := make([]Packet, 400)
			for i := range packets {
				packets[i] = g.packet()
			}
			for i, answer := range askAsConnectDoes(t, h, packets) {
				d := router.Route(packets[i])
				if verdicts[d.Verdict]++; !answer.allows(packets[i], d) {
					t.Errorf("%s\nkernel: %+v\nrouter: %+v", query(packets[i]), answer, d)
				}
			}
			if t.Failed() {
				t.Log(h.Sh(`ip -br addr; ip rule; ip -6 rule; ip route show table all
					sysctl -a -r 'v4.conf.*(rp_f|forw|accept_l)' | grep -v '= 0'`))
			}
		})
	}
	t.Log(verdicts)
	if len(verdicts) > 0 && verdicts[Undecided]*5 > verdicts[Send] {
		t.Errorf("too many are undecided: %v", verdicts)
	}
}

func readState(t *testing.T, h *lab.Host) *host.State {
	t.Helper()
	dir := fstest.MapFS{}
	for name, command := range map[string]string{
		host.LinksFile: "ip -d -j addr", host.RoutesFile: "ip -j route show table all", host.RulesFile: "ip -j rule",
		host.Rules6File: "ip -6 -j rule", host.NeighboursFile: "ip -j neigh",
		host.SysctlFile: "sysctl -a -r '^net.ipv[46].(conf|ip_forward)' 2>&1",
	} {
		dir[name] = &fstest.MapFile{Data: []byte(h.Sh(command))}
	}
	state, notices := host.Read(dir)
	if notices != nil {
		t.Fatal(notices)
	}
	return state
}

func query(p Packet) string {
	q := fmt.Sprintf("route get %s mark %d ipproto %d sport %d dport %d", p.Dst, p.Mark, p.Proto, p.SrcPort, p.DstPort)
	if p.Src.IsValid() {
		q += " from " + p.Src.String()
	}
	if p.In != "" {
		q += " iif " + p.In
	}
	if p.Out != "" {
		q += " oif " + p.Out
	}
	return q
}

type answer struct {
	Error            string
	Type, Dev        string
	Gateway, PrefSrc netip.Addr
}

// askAsConnectDoes asks again, with the source that the kernel chose, about IPv4 packets that had none.
func askAsConnectDoes(t *testing.T, h *lab.Host, packets []Packet) []answer {
	t.Helper()
	first, sourced := askKernel(t, h, packets), slices.Clone(packets)
	for i, a := range first {
		if !packets[i].Src.IsValid() && a.PrefSrc.Is4() && a.Type == "" {
			sourced[i].Src = a.PrefSrc
		}
	}
	second := askKernel(t, h, sourced)
	for i := range second {
		second[i].PrefSrc = first[i].PrefSrc
	}
	return second
}

func askKernel(t *testing.T, h *lab.Host, packets []Packet) []answer {
	t.Helper()
	var batch strings.Builder
	for _, p := range packets {
		batch.WriteString(query(p) + "\n")
	}
	h.WriteFile("/tmp/queries", batch.String(), 0o600)
	result := h.Try("ip -j -force -batch /tmp/queries")
	answers := make([]answer, len(packets))
	for _, failure := range regexp.MustCompile(`(.*)\nCommand failed .*:(\d+)`).FindAllStringSubmatch(result.Stderr, -1) {
		line, _ := strconv.Atoi(failure[2])
		answers[line-1].Error = strings.TrimPrefix(failure[1], "RTNETLINK answers: ")
	}
	decoder := json.NewDecoder(strings.NewReader(result.Stdout))
	for i := range answers {
		if answers[i].Error == "" {
			if err := decoder.Decode(&[]*answer{&answers[i]}); err != nil {
				t.Fatal(err, result.Stderr)
			}
		}
	}
	return answers
}

func (a answer) allows(p Packet, d Decision) bool {
	if d.Verdict.Drops() && p.In != "" && p.Dst.Is4() && a.Error == "Invalid argument" {
		return true // Since Linux 6.13, every refusal of a packet that arrived reads so.
	}
	switch d.Verdict {
	case Undecided:
		return d.Candidates == nil || slices.ContainsFunc(d.Candidates, func(c Decision) bool { return a.allows(p, c) })
	case Send:
		return a.Error == "" && a.Type == "" && slices.ContainsFunc(d.Hops, func(hop Hop) bool {
			return hop.Iface == a.Dev && hop.Gateway == a.Gateway && (p.Src.IsValid() || hop.Src == a.PrefSrc)
		})
	case Local:
		return a.Type == "local" || a.Type == "anycast"
	case Broadcast:
		return a.Type == "broadcast"
	case ForwardingOff:
		return a.Error == "No route to host"
	case NoRoute:
		return a.Error == "Network is unreachable"
	case Unreachable:
		return d.Route != nil && a.Error == "No route to host" || d.Route == nil && a.Error == "Network is unreachable"
	case Prohibit:
		return a.Error == "Permission denied"
	case RPFilter:
		return a.Error == "Invalid cross-device link"
	default:
		return a.Error == "Invalid argument"
	}
}

// generator keeps to few addresses, so that routes, rules and packets meet.
type generator struct {
	*rand.Rand
	ipv6 bool
}

func oneOf[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) sometimes(oneIn int, format string, args ...any) string {
	if g.IntN(oneIn) != 0 {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

func (g generator) familyFlag() string {
	if g.ipv6 {
		return "-6"
	}
	return "-4"
}

// addr is in subnet n of link en, for n up to 2. The host is number 1 there, and in subnet 3 on e0.
func (g generator) addr(subnet, number int) netip.Addr {
	if g.ipv6 {
		return netip.MustParseAddr(fmt.Sprintf("%s:%d::%d", []string{"fd00:0", "2001:db8"}[subnet%2], subnet, number))
	}
	return netip.AddrFrom4([4]byte{10, byte(subnet / 4), byte(subnet), byte(number)})
}

func (g generator) anyAddr() netip.Addr {
	return g.addr(g.IntN(8), oneOf(g, 0, 1, 2, 2, 3, 3, 130, 130, 255))
}

func (g generator) prefix() netip.Prefix {
	bits := oneOf(g, 0, 8, 16, 22, 23, 24, 24, 25, 32)
	if g.ipv6 {
		bits = oneOf(g, 0, 16, 32, 46, 47, 64, 64, 120, 128)
	}
	return netip.PrefixFrom(g.anyAddr(), bits).Masked()
}

func (g generator) link() string { return fmt.Sprint("e", g.IntN(4)) } // e3 has no address

func (g generator) links() string {
	script := "sysctl -qw net.ipv6.conf.default.addr_gen_mode=1 net.ipv6.conf.default.accept_dad=0\n"
	for i := range 4 {
		script += fmt.Sprintf("ip link add e%d up group %d type veth peer name p%[1]d; ip link set p%[1]d up\n", i, i%2)
	}
	for subnet := range 4 {
		bits := map[bool]int{false: 24, true: 64}[g.ipv6]
		script += fmt.Sprintf("ip addr add %s/%d dev e%d\n", g.addr(subnet, 1), bits, subnet%3)
	}
	return script
}

func (g generator) sysctls() string {
	script := "sysctl -qw net.ipv6.conf.all.forwarding=1"
	for _, link := range []string{"all", "e0", "e1", "e2", "e3"} {
		conf := " net.ipv4.conf." + link
		script += fmt.Sprint(conf, ".rp_filter=", oneOf(g, 0, 0, 0, 1, 1, 2)) + g.sometimes(6, "%s.accept_local=1", conf) +
			g.sometimes(4, "%s.src_valid_mark=1", conf) + g.sometimes(10, "%s.forwarding=0", conf)
	}
	return script + "\n"
}

func (g generator) table() string { return oneOf(g, "main", "main", "10", "20", "default") }

func (g generator) nexthop() string {
	subnet := g.IntN(4)
	return fmt.Sprintf("via %s dev e%d", g.addr(subnet, 2+g.IntN(2)), subnet%3)
}

func (g generator) routes() (batch string) {
	for range 30 {
		route := fmt.Sprintf("%s table %s metric %d", g.prefix(), g.table(), 1+g.IntN(3))
		switch g.IntN(12) {
		case 0, 1:
			route = oneOf(g, "blackhole ", "unreachable ", "prohibit ", "throw ", "throw ") + route
		case 2:
			route += " nexthop " + g.nexthop() + " nexthop " + g.nexthop()
		case 3, 4, 5:
			route += " dev " + g.link()
		default:
			route += " " + g.nexthop() + g.sometimes(4, " src %s", g.addr(g.IntN(4), 1))
		}
		batch += "route " + oneOf(g, "add ", "add ", "append ") + route + "\n"
	}
	// Last, since the kernel ignores a gateway that a local route covered when it was added.
	return batch + g.sometimes(2, "route add local %s table %s dev lo\n", g.prefix(), g.table())
}

func (g generator) rules() (batch string) {
	for range oneOf(g, 0, 4, 8, 12) {
		priority := 1 + g.IntN(12)
		batch += fmt.Sprint("rule add priority ", priority) + g.sometimes(8, " not") + g.sometimes(3, " from %s", g.prefix()) +
			g.sometimes(3, " to %s", g.prefix()) + g.sometimes(4, " iif %s", oneOf(g, g.link(), g.link(), "lo")) +
			g.sometimes(12, " oif %s", g.link()) + g.sometimes(3, " fwmark %s", oneOf(g, "1", "2/2", "0/1", "3/3")) +
			g.sometimes(8, " ipproto %s", oneOf(g, "tcp", "udp")) + g.sometimes(8, " dport %s", oneOf(g, "80", "50-100")) +
			g.sometimes(12, " sport 53")
		switch g.IntN(12) {
		case 0:
			batch += oneOf(g, " blackhole", " unreachable", " prohibit", " nop")
		case 1, 2:
			batch += fmt.Sprint(" goto ", oneOf(g, priority+1+g.IntN(4), 32766))
		default:
			batch += " lookup " + g.table() + g.sometimes(4, " suppress_prefixlength %d", oneOf(g, 0, 16, 24, 64)) +
				g.sometimes(12, " suppress_ifgroup 1")
		}
		batch += "\n"
	}
	return batch
}

func (g generator) packet() Packet {
	p := Packet{
		Dst: g.anyAddr(), Proto: oneOf[uint8](g, 6, 17), SrcPort: oneOf[uint16](g, 53, 4000),
		DstPort: oneOf[uint16](g, 53, 80, 443),
		Mark:    uint32(g.IntN(4)), MarkKnown: WholeMark,
	}
	switch g.IntN(8) {
	case 0:
	case 1:
		p.Src = g.addr(g.IntN(4), 1)
	default:
		p.Src, p.In = g.anyAddr(), g.link()
	}
	if p.In == "" && !g.ipv6 && g.IntN(4) == 0 {
		p.Out = g.link()
	}
	return p
}
