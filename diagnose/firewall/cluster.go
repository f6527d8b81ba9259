package firewall

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"synpath/internal/starts"
)

// Cluster is what kube-proxy's rules show.
type Cluster struct {
	PodCIDRs []netip.Prefix
	// ServiceCIDRs show only in nftables mode, which drops what is sent to the range's unused addresses.
	ServiceCIDRs []netip.Prefix
	Services     []Service
}

// Service is one port of a Kubernetes Service, in one IP version.
type Service struct {
	Name      string // "default/web"; "" in ipvs mode
	Proto     uint8
	ClusterIP netip.AddrPort   // may be zero for a Service with no endpoints
	External  []netip.AddrPort // load-balancer and external addresses
	NodePort  uint16
}

type clusterReader struct {
	Cluster
	index    map[serviceKey]int
	usesIPVS bool
}

type serviceKey struct {
	family, name string // the name has the port's after a colon, if that has one
	proto        uint8
}

// Cluster returns what kube-proxy's rules show of the cluster. It reads them all at each call.
func (rs *Ruleset) Cluster() Cluster {
	r := clusterReader{index: map[serviceKey]int{}}
	for _, t := range rs.tables {
		switch {
		case t.backend == NFTables && t.name == "kube-proxy":
			r.readNFT(t)
		case t.backend != NFTables && t.name == "nat" && t.chains["KUBE-SERVICES"] != nil:
			r.readNAT(t)
		}
	}
	// The filter table comes second, as its rules do not say which address is the cluster IP.
	for _, t := range rs.tables {
		if t.backend != NFTables && t.name == "filter" {
			r.readFilter(t)
		}
	}
	if r.usesIPVS {
		r.readIPSets(rs.ipsets())
	}
	for i := range r.Services {
		s := &r.Services[i]
		slices.SortFunc(s.External, netip.AddrPort.Compare)
		s.External = slices.Compact(s.External)
	}
	return r.Cluster
}

// service's result is valid until the next call.
func (r *clusterReader) service(family, name, proto string) *Service {
	number, _ := protoType.parse(proto)
	key := serviceKey{family, name, uint8(number.first.lo)}
	i, found := r.index[key]
	if !found {
		i, r.index[key] = len(r.Services), len(r.Services)
		name, _, _ := strings.Cut(name, ":")
		r.Services = append(r.Services, Service{Name: name, Proto: key.proto})
	}
	return &r.Services[i]
}

func appendCIDR(all []netip.Prefix, text string) []netip.Prefix {
	if p, err := netip.ParsePrefix(text); err == nil && !slices.Contains(all, p) {
		return append(all, p)
	}
	return all
}

func parseEnd(addrText, portText string) netip.AddrPort {
	p, _ := parsePrefix(addrText)
	port, _ := portType.parse(portText)
	return netip.AddrPortFrom(p.Addr(), uint16(port.first.lo))
}

func (s *Service) addFrontend(at netip.AddrPort, isClusterIP bool) {
	switch {
	case !at.Addr().IsValid() || at.Addr().IsLoopback():
		s.NodePort = at.Port()
	case isClusterIP:
		s.ClusterIP = at
	case at != s.ClusterIP:
		s.External = append(s.External, at)
	}
}

// eachKubeRule calls visit for the rules of a chain whose comment starts with a Service's name.
func (r *clusterReader) eachKubeRule(c *chain, visit func(s *Service, opts options, remark string)) {
	if c == nil {
		return
	}
	for _, source := range c.source {
		opts := optionsOfLine(source)
		if name, remark, _ := strings.Cut(opts.value("--comment"), " "); strings.Contains(name, "/") && opts.has("-p") {
			visit(r.service(c.table.family, name, opts.value("-p")), opts, remark)
		}
	}
}

func optionsOfLine(line string) options {
	_, line = cutCounter(line)
	_, line, _ = cutChain(line)
	opts, _ := splitOptions(line)
	return opts
}

func frontendOf(opts options) netip.AddrPort {
	return parseEnd(opts.value("-d"), opts.value("--dport"))
}

func (r *clusterReader) readNAT(t *table) {
	for _, source := range t.chains["KUBE-SERVICES"].source {
		r.usesIPVS = r.usesIPVS || strings.Contains(source, "--match-set KUBE-")
	}
	for _, name := range []string{"KUBE-SERVICES", "KUBE-NODEPORTS"} {
		r.eachKubeRule(t.chains[name], func(s *Service, opts options, remark string) {
			s.addFrontend(frontendOf(opts), remark == "cluster IP")
		})
	}
	for _, c := range t.ordered {
		if c.name == "KUBE-SERVICES" || starts.WithAny(c.name, "KUBE-SVC-", "KUBE-SVL-") {
			r.readPodCIDRs(c)
		}
	}
}

// readPodCIDRs finds the range whose outside a chain masquerades.
func (r *clusterReader) readPodCIDRs(c *chain) {
	for _, source := range c.source {
		if _, rest, found := strings.Cut(source, "! -s "); found && strings.HasSuffix(source, "KUBE-MARK-MASQ") {
			cidr, _, _ := strings.Cut(rest, " ")
			r.PodCIDRs = appendCIDR(r.PodCIDRs, cidr)
		}
	}
}

func (r *clusterReader) readFilter(t *table) {
	for _, name := range []string{"KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES"} {
		r.eachKubeRule(t.chains[name], func(s *Service, opts options, _ string) {
			s.addFrontend(frontendOf(opts), name == "KUBE-SERVICES" && !s.ClusterIP.IsValid())
		})
	}
}

func (r *clusterReader) readIPSets(sets map[string]*ipset) {
	for _, name := range []string{"KUBE-CLUSTER-IP", "KUBE-6-CLUSTER-IP", "KUBE-LOAD-BALANCER", "KUBE-6-LOAD-BALANCER",
		"KUBE-EXTERNAL-IP", "KUBE-6-EXTERNAL-IP"} {
		if sets[name] == nil {
			continue
		}
		for _, entry := range sets[name].entries {
			entry, _, _ = strings.Cut(entry, " ")
			addr, port, _ := strings.Cut(entry, ",")
			proto, port, _ := strings.Cut(port, ":")
			number, _ := protoType.parse(proto)
			s := Service{Proto: uint8(number.first.lo)}
			s.addFrontend(parseEnd(addr, port), strings.HasSuffix(name, "CLUSTER-IP"))
			r.Services = append(r.Services, s)
		}
	}
}

// nftService finds the Service of a chain such as "service-HASH-namespace/name/tcp/portname".
func (r *clusterReader) nftService(t *table, chain string) *Service {
	parts := strings.SplitN(chain, "-", 3)
	path, _, _ := strings.Cut(parts[len(parts)-1], "__")
	if parts = strings.Split(path, "/"); len(parts) < 4 {
		return &Service{}
	}
	return r.service(t.family, strings.TrimSuffix(parts[0]+"/"+parts[1]+":"+parts[3], ":"), parts[2])
}

// eachElement calls visit for the elements of one of kube-proxy's maps, whose keys are [address .] protocol . port.
func eachElement(t *table, name string, visit func(at netip.AddrPort, proto, comment, target string)) {
	if t.sets[name] == nil {
		return
	}
	gjson.Get(t.sets[name].source, "elem").ForEach(func(_, pair gjson.Result) bool {
		key, comment := pair.Get("0"), ""
		if form, body := soleMember(key); form == "elem" {
			key, comment = body.Get("val"), body.Get("comment").Str
		}
		if parts := append([]string{""}, words(key.Get("concat"))...); len(parts) >= 3 {
			parts = parts[len(parts)-3:]
			visit(parseEnd(parts[0], parts[2]), parts[1], comment, pair.Get("1.goto.target").Str)
		}
		return true
	})
}

func (r *clusterReader) readNFT(t *table) {
	clusterIPs := map[string]bool{}
	if s := t.sets["cluster-ips"]; s != nil {
		for _, addr := range words(gjson.Get(s.source, "elem")) {
			clusterIPs[addr] = true
		}
	}
	for _, name := range []string{"service-ips", "service-nodeports"} {
		eachElement(t, name, func(at netip.AddrPort, _, _, target string) {
			r.nftService(t, target).addFrontend(at, clusterIPs[at.Addr().String()])
		})
	}
	for _, name := range []string{"no-endpoint-services", "no-endpoint-nodeports"} {
		eachElement(t, name, func(at netip.AddrPort, proto, comment, _ string) {
			r.service(t.family, comment, proto).addFrontend(at, clusterIPs[at.Addr().String()])
		})
	}
	for _, c := range t.ordered {
		switch {
		case c.name == "cluster-ips-check":
			r.ServiceCIDRs = appendMatched(r.ServiceCIDRs, c, "daddr", "==")
		case starts.WithAny(c.name, "service-", "services", "masquerading") && len(r.PodCIDRs) < 2:
			r.PodCIDRs = appendMatched(r.PodCIDRs, c, "saddr", "!=")
		}
	}
}

// appendMatched appends the prefixes that a chain's rules compare an address field with.
func appendMatched(all []netip.Prefix, c *chain, field, op string) []netip.Prefix {
	for _, source := range c.source {
		if !strings.Contains(source, `"prefix"`) {
			continue
		}
		for _, match := range gjson.Get(source, "expr.#.match").Array() {
			if match.Get("op").Str != op || match.Get("left.payload.field").Str != field {
				continue
			}
			for _, prefix := range append(match.Get("right.set.#.prefix").Array(), match.Get("right.prefix")) {
				all = appendCIDR(all, prefix.Get("addr").Str+"/"+prefix.Get("len").Raw)
			}
		}
	}
	return all
}
