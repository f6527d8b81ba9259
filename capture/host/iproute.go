package host

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
)

type jsonNexthop struct {
	Dev     string
	Gateway netip.Addr
	Via     struct{ Host netip.Addr } // a gateway of the other family
	Flags   []string
}

type jsonRoute struct {
	jsonNexthop
	Type, Dst, From, TOS, Table, Protocol, Scope scalar
	Pref                                         scalar
	Metric                                       uint32
	PrefSrc                                      netip.Addr
	Metrics                                      []struct{ MTU int }
	Nexthops                                     []jsonNexthop
}

func parseRoutes(text string) ([]Route, error) { return parseList(text, (*jsonRoute).convert) }

func (j *jsonRoute) convert() (route Route, err error) {
	route = Route{
		Type: cmp.Or(string(j.Type), "unicast"), Table: tableName(cmp.Or(j.Table, "main")), Protocol: string(j.Protocol),
		Scope: j.Scope.scope(), Metric: j.Metric, Src: j.PrefSrc,
	}
	if j.TOS != "0" {
		route.TOS = string(j.TOS)
	}
	switch j.Pref {
	case "low":
		route.Pref = -1
	case "high":
		route.Pref = 1
	}
	for _, metrics := range j.Metrics {
		route.MTU = max(route.MTU, metrics.MTU)
	}
	for _, hop := range append(j.Nexthops, j.jsonNexthop) {
		if hop.Dev != "" {
			route.Nexthops = append(route.Nexthops, Nexthop{
				Iface: hop.Dev, Gateway: cmp.Or(hop.Gateway, hop.Via.Host), Dead: slices.Contains(hop.Flags, "dead"),
			})
		}
	}
	if j.From != "" {
		if route.From, err = parsePrefix(j.From); err != nil {
			return route, err
		}
	}
	if j.Dst == "default" {
		route.Dst = netip.PrefixFrom(j.anyAddress(), 0)
		return route, nil
	}
	route.Dst, err = parsePrefix(j.Dst)
	return route, err
}

// anyAddress tells the family of a default route, which ip does not print. Only IPv6 routes have a preference.
func (j *jsonRoute) anyAddress() netip.Addr {
	if j.Pref != "" || j.Gateway.Is6() || j.PrefSrc.Is6() || len(j.Nexthops) > 0 && j.Nexthops[0].Gateway.Is6() {
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}

func parsePrefix(text scalar) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(string(text)); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(string(text))
	if err != nil {
		return prefix, fmt.Errorf("%.60q is no address or prefix", text)
	}
	return prefix.Masked(), nil
}

func tableName(table scalar) string {
	switch table {
	case "253":
		return "default"
	case "254":
		return "main"
	case "255":
		return "local"
	}
	return string(table)
}

// jsonRule is a map, so that a selector that is newer than this program is noticed.
type jsonRule map[string]scalar

func parseRules(text string) ([]Rule, error) {
	rules, err := parseList(text, func(j *jsonRule) (Rule, error) { return j.convert() })
	if len(rules) == 0 { // The kernel always has some, unless it was built without policy routing.
		return nil, err
	}
	return rules, nil
}

// take returns a key's value and removes it.
func (j jsonRule) take(key string) scalar {
	value := j[key]
	delete(j, key)
	return value
}

func (j jsonRule) convert() (Rule, error) {
	if j["priority"] == "" {
		return Rule{}, errors.New("a rule has no priority")
	}
	rule := Rule{
		Priority: j.take("priority").number(), Not: j.take("not") != "", In: string(j.take("iif")), Out: string(j.take("oif")),
		SrcPorts: j.takePorts("sport"), DstPorts: j.takePorts("dport"),
	}
	if mark := j.take("fwmark"); mark != "" {
		rule.Mark, rule.MarkMask = mark.number(), math.MaxUint32
		if mask := j.take("fwmask"); mask != "" {
			rule.MarkMask = mask.number()
		}
	}
	if rule.Proto = ProtoNumber(string(j["ipproto"])); rule.Proto != 0 {
		delete(j, "ipproto")
	}
	j.takeAction(&rule)
	var fromErr, toErr error
	rule.From, fromErr = j.takePrefix("src")
	rule.To, toErr = j.takePrefix("dst")
	for _, key := range []string{"protocol", "iif_detached", "oif_detached", "unresolved", "flow_from", "flow_to", "flags"} {
		delete(j, key)
	}
	for _, key := range slices.Sorted(maps.Keys(j)) {
		rule.Other = append(rule.Other, strings.TrimSuffix(key+" "+string(j[key]), " null"))
	}
	return rule, cmp.Or(fromErr, toErr)
}

func (j jsonRule) takeAction(rule *Rule) {
	rule.Action, rule.Table = cmp.Or(string(j.take("action")), "lookup"), tableName(j.take("table"))
	if target := j.take("goto"); target != "" {
		rule.Action, rule.Goto = "goto", target.number()
	}
	if j.take("nop") != "" {
		rule.Action = "nop"
	}
	if length := j.take("suppress_prefixlen"); length != "" {
		rule.MinPrefixLen = int(min(length.number(), 128)) + 1
	}
	rule.SuppressGroup = string(j.take("suppress_ifgroup"))
}

func (j jsonRule) takePrefix(key string) (netip.Prefix, error) {
	addr, length := j.take(key), j.take(key+"len")
	switch {
	case addr == "" || addr == "all" || addr == "0":
		return netip.Prefix{}, nil
	case length != "":
		addr += "/" + length
	}
	return parsePrefix(addr)
}

func (j jsonRule) takePorts(key string) PortRange {
	if j[key+"_mask"] != "" && j[key+"_mask"].number() != math.MaxUint16 {
		return PortRange{}
	}
	delete(j, key+"_mask")
	only := j.take(key)
	return PortRange{uint16(cmp.Or(j.take(key+"_start"), only).number()), uint16(cmp.Or(j.take(key+"_end"), only).number())}
}
