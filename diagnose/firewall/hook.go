package firewall

import (
	"cmp"
	"math"
	"slices"
)

// layer is a family of hooks.
type layer uint8

const (
	ipv4Layer layer = iota
	ipv6Layer
	bridgeLayer
	deviceLayer
	layerCount
)

// The priorities of the kernel's own hooks.
const (
	conntrackPriority = -200
	dstNATPriority    = -100
	srcNATPriority    = 100
)

// unit is something that is registered at a hook.
type unit struct {
	priority int
	run      func(w *walker, ways []way) []way
}

// plan is the units of every hook, by priority.
type plan [layerCount][hookCount][]unit

func newPlan(tables []*table) *plan {
	var filters, nats plan
	for _, t := range tables {
		for _, c := range t.hooked {
			if t.dormant || (len(c.source) == 0 && c.policy.source == "accept") {
				continue
			}
			for _, l := range layersOf(t.family, c.hook) {
				into := &filters[l][c.hook]
				if c.isNAT && l <= ipv6Layer {
					into = &nats[l][c.hook]
				}
				*into = append(*into, unit{c.priority, c.runAtHook})
			}
		}
	}
	for l := ipv4Layer; l <= ipv6Layer; l++ {
		for _, h := range []Hook{Prerouting, Output} {
			filters[l][h] = append(filters[l][h], unit{conntrackPriority, track}, natUnit(dstNATPriority, nats[l][h]))
		}
		for _, h := range []Hook{Input, Postrouting} {
			filters[l][h] = append(filters[l][h], natUnit(srcNATPriority, nats[l][h]))
		}
	}
	// Older kernels have br_netfilter's forward hook at -1, which is one of the orders of a tie at 0.
	for h, priority := range map[Hook]int{Prerouting: 0, Forward: 0, Postrouting: math.MaxInt32} {
		filters[bridgeLayer][h] = append(filters[bridgeLayer][h], unit{priority, callIP})
	}
	for l := range filters {
		for _, units := range filters[l] {
			sortUnits(units)
		}
	}
	return &filters
}

func layersOf(family string, hook Hook) []layer {
	switch {
	case hook == Ingress || hook == Egress:
		return []layer{deviceLayer}
	case family == "inet":
		return []layer{ipv4Layer, ipv6Layer}
	case family == "ip":
		return []layer{ipv4Layer}
	case family == "ip6":
		return []layer{ipv6Layer}
	case family == "bridge":
		return []layer{bridgeLayer}
	}
	return nil
}

func sortUnits(units []unit) {
	slices.SortStableFunc(units, func(a, b unit) int { return cmp.Compare(a.priority, b.priority) })
}

// natUnit holds a hook's nat chains: whatever their own priorities, the kernel runs them all at one.
func natUnit(priority int, chains []unit) unit {
	sortUnits(chains)
	return unit{priority, func(w *walker, ways []way) []way { return w.translate(chains, ways) }}
}

func track(_ *walker, ways []way) []way {
	for i := range ways {
		if ways[i].tracking == notTrackedYet {
			ways[i].tracking = tracked
		}
	}
	return ways
}

// callIP is br_netfilter, which shows a frame on a bridge to the IP hook of the same name.
func callIP(w *walker, ways []way) []way {
	if !w.BridgeNetfilter {
		return ways
	}
	if w.hook == Prerouting {
		return w.endUnroutable(w.runIP(Prerouting, ways))
	}
	shown, rest := partition(ways, func(y *way) bool { return y.bridged })
	return append(rest, w.runIP(w.hook, shown)...)
}

func (c *chain) runAtHook(w *walker, ways []way) []way {
	switch {
	case c.isNAT:
		return w.runNATChain(c, ways)
	case c.hook != Ingress && c.hook != Egress:
		return w.runBase(c, ways)
	}
	var meeting, passing []way
	for _, y := range ways {
		device := w.inIface(&y.state)
		if c.hook == Egress {
			device = w.outIface(&y.state)
		}
		// Some versions of nft leave a chain's devices out of their JSON.
		unsure := device == "" || len(c.devices) == 0
		attached := slices.Contains(c.devices, device)
		if attached || unsure {
			meeting = append(meeting, y)
		}
		if !attached {
			passing = append(passing, y)
		}
		w.forked = w.forked || unsure
	}
	return merge(append(passing, w.runBase(c, meeting)...))
}

func (w *walker) runIP(hook Hook, ways []way) []way {
	if w.v6 {
		return w.runHook(ipv6Layer, hook, false, ways)
	}
	return w.runHook(ipv4Layer, hook, false, ways)
}

func (w *walker) runBridge(hook Hook, ways []way) []way {
	return w.runHook(bridgeLayer, hook, true, ways)
}

func (w *walker) runHook(l layer, hook Hook, atPort bool, ways []way) []way {
	outerHook, outerAtPort := w.hook, w.atPort
	w.hook, w.atPort = hook, atPort
	ways = w.runUnits(w.plan[l][hook], ways)
	w.hook, w.atPort = outerHook, outerAtPort
	return ways
}

func (w *walker) runUnits(units []unit, ways []way) []way {
	for len(units) > 0 && len(ways) > 0 {
		tied := 1
		for tied < len(units) && units[tied].priority == units[0].priority {
			tied++
		}
		if tied == 1 {
			ways = units[0].run(w, ways)
		} else {
			ways = w.runTied(units[:tied], ways)
		}
		units = units[tied:]
	}
	return ways
}

// runTied runs units of one priority. The kernel orders them by when they were loaded, which no dump shows, so this
// tries each rotation in both directions: every order of up to three, and of more, every order of any three.
func (w *walker) runTied(units []unit, ways []way) []way {
	w.forked = true
	directions := []int{1, len(units) - 1}
	var passed []way
	for _, stride := range slices.Compact(directions) {
		for first := 0; first < len(units) && w.work <= maxWork; first++ {
			these := slices.Clone(ways)
			for i := 0; i < len(units) && len(these) > 0; i++ {
				w.work += matchCost
				these = units[(first+i*stride)%len(units)].run(w, these)
			}
			passed = append(passed, these...)
		}
	}
	return merge(passed)
}
