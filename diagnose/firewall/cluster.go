package firewall

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Cluster is what kube-proxy's rules show.
type Cluster struct {
	Mode     string // "iptables", "nftables", "ipvs", or "" if there are no such rules
	PodCIDRs []netip.Prefix
	Services []Service
}

// Service is one port of a Kubernetes Service, in one IP version.
type Service struct {
	Name      string // "default/web"; "" in ipvs mode
	PortName  string
	Proto     uint8
	ClusterIP netip.AddrPort   // may be zero for a Service with no endpoints
	External  []netip.AddrPort // load-balancer and external addresses
	NodePort  uint16
	Endpoints []netip.AddrPort
	// NoEndpoints means that a rule rejects its traffic. NoLocalEndpoints means that one drops its external traffic
	// on this node, under externalTrafficPolicy Local.
	NoEndpoints, NoLocalEndpoints bool
}

type clusterReader struct {
	Cluster
	index map[serviceKey]int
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
	if r.Mode == "ipvs" {
		r.readIPSets(rs.ipsets())
	}
	for i := range r.Services {
		s := &r.Services[i]
		slices.SortFunc(s.Endpoints, netip.AddrPort.Compare)
		slices.SortFunc(s.External, netip.AddrPort.Compare)
		s.Endpoints, s.External = slices.Compact(s.Endpoints), slices.Compact(s.External)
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
		name, portName, _ := strings.Cut(name, ":")
		r.Services = append(r.Services, Service{Name: name, PortName: portName, Proto: key.proto})
	}
	return &r.Services[i]
}

func (r *clusterReader) addPodCIDR(text string) {
	if p, err := netip.ParsePrefix(text); err == nil && !slices.Contains(r.PodCIDRs, p) {
		r.PodCIDRs = append(r.PodCIDRs, p)
	}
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
	if r.Mode == "" {
		r.Mode = "iptables"
	}
	for _, source := range t.chains["KUBE-SERVICES"].source {
		if strings.Contains(source, "--match-set KUBE-") {
			r.Mode = "ipvs"
		}
	}
	owners := map[string]serviceRef{} // of KUBE-SVC and KUBE-EXT chains
	for _, name := range []string{"KUBE-SERVICES", "KUBE-NODEPORTS"} {
		r.eachKubeRule(t.chains[name], func(s *Service, opts options, remark string) {
			s.addFrontend(frontendOf(opts), remark == "cluster IP")
			owners[chainHash(opts.value("-j"))] = serviceRef{opts.value("--comment"), opts.value("-p")}
		})
	}
	for _, c := range t.ordered {
		if c.name == "KUBE-SERVICES" || hasAnyPrefix(c.name, "KUBE-SVC-", "KUBE-SVL-") {
			r.readServiceChain(c, owners[chainHash(c.name)])
		}
	}
}

type serviceRef struct{ comment, proto string }

// chainHash returns what the chains of one Service port have in common.
func chainHash(name string) string { return name[strings.LastIndexByte(name, '-')+1:] }

// readServiceChain finds the endpoints by their DNAT rules, since in a large cluster those have no comments.
func (r *clusterReader) readServiceChain(c *chain, ref serviceRef) {
	name, _, _ := strings.Cut(ref.comment, " ")
	for _, source := range c.source {
		if strings.Contains(source, "! -s ") && strings.HasSuffix(source, "KUBE-MARK-MASQ") {
			_, rest, _ := strings.Cut(source, "! -s ")
			cidr, _, _ := strings.Cut(rest, " ")
			r.addPodCIDR(cidr)
		}
		target := c.table.chains[source[strings.LastIndexByte(source, ' ')+1:]]
		if name == "" || target == nil || !strings.HasPrefix(target.name, "KUBE-SEP-") {
			continue
		}
		for _, line := range target.source {
			if _, rest, found := strings.Cut(line, "--to-destination "); found {
				to, _, _ := strings.Cut(rest, " ")
				r.service(c.table.family, name, ref.proto).addEndpoint(parseEnd(splitNATTarget(to)))
			}
		}
	}
}

func (s *Service) addEndpoint(at netip.AddrPort) {
	if at.IsValid() {
		s.Endpoints = append(s.Endpoints, at)
	}
}

func (r *clusterReader) readFilter(t *table) {
	for _, name := range []string{"KUBE-SERVICES", "KUBE-EXTERNAL-SERVICES"} {
		r.eachKubeRule(t.chains[name], func(s *Service, opts options, remark string) {
			s.addFrontend(frontendOf(opts), name == "KUBE-SERVICES" && !s.ClusterIP.IsValid())
			s.NoEndpoints = s.NoEndpoints || remark == "has no endpoints"
			s.NoLocalEndpoints = s.NoLocalEndpoints || remark == "has no local endpoints"
		})
	}
}

func (r *clusterReader) readIPSets(sets map[string]*ipset) {
	for _, name := range []string{"KUBE-CLUSTER-IP", "KUBE-6-CLUSTER-IP", "KUBE-LOAD-BALANCER", "KUBE-6-LOAD-BALANCER", "KUBE-EXTERNAL-IP", "KUBE-6-EXTERNAL-IP"} {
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
		if form, body := only(key); form == "elem" {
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
	r.Mode = "nftables"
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
		eachElement(t, name, func(at netip.AddrPort, proto, comment, target string) {
			s := r.service(t.family, comment, proto)
			s.addFrontend(at, clusterIPs[at.Addr().String()])
			s.NoEndpoints, s.NoLocalEndpoints = s.NoEndpoints || target != "", s.NoLocalEndpoints || target == ""
		})
	}
	for _, c := range t.ordered {
		for _, source := range c.source {
			r.readNFTRule(c, source)
		}
	}
}

func (r *clusterReader) readNFTRule(c *chain, source string) {
	switch {
	case hasAnyPrefix(c.name, "endpoint-", "service-", "local-") && strings.Contains(source, `"dnat"`):
		// Newer versions rewrite from a map in the Service's chain, with no chain for each endpoint.
		dnat := gjson.Get(source, "expr.#.dnat|0")
		s := r.nftService(c.table, c.name)
		s.addEndpoint(parseEnd(dnat.Get("addr").Str, dnat.Get("port").Raw))
		for _, to := range dnat.Get("addr.map.data.set.#.1.concat").Array() {
			s.addEndpoint(parseEnd(to.Get("0").Str, to.Get("1").Raw))
		}
	case hasAnyPrefix(c.name, "service-", "services", "masquerading") && strings.Contains(source, `"prefix"`) && len(r.PodCIDRs) < 2:
		for _, match := range gjson.Get(source, "expr.#.match").Array() {
			if prefix := match.Get("right.prefix"); match.Get("op").Str == "!=" && match.Get("left.payload.field").Str == "saddr" {
				r.addPodCIDR(prefix.Get("addr").Str + "/" + prefix.Get("len").Raw)
			}
		}
	}
}
