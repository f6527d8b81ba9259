package firewall

import (
	"cmp"
	"math"
	"slices"
)

// hookFamily is a family of hooks.
type hookFamily uint8

const (
	ipv4Hooks hookFamily = iota
	ipv6Hooks
	bridgeHooks
	deviceHooks
	familyCount
)

// The priorities of the kernel's own hooks.
const (
	conntrackPriority = -200
	dstNATPriority    = -100
	srcNATPriority    = 100
)

// hookEntry is something that is registered at a hook.
type hookEntry struct {
	priority int
	run      func(w *walker, branches []branch) []branch
}

// hookTable is the entries of every hook, by priority.
type hookTable [familyCount][hookCount][]hookEntry

func (rs *Ruleset) newHookTable() *hookTable {
	var filters, nats hookTable
	for _, t := range rs.tables {
		for _, c := range t.hooked {
			doesNothing := len(c.source) == 0 && c.policy.source == "accept" && rs.edited[c] == nil
			if t.dormant || doesNothing {
				continue
			}
			for _, l := range hookFamiliesOf(t.family, c.hook) {
				into := &filters[l][c.hook]
				if c.isNAT && l <= ipv6Hooks {
					into = &nats[l][c.hook]
				}
				*into = append(*into, hookEntry{c.priority, c.runAtHook})
			}
		}
	}
	for l := ipv4Hooks; l <= ipv6Hooks; l++ {
		for _, h := range []Hook{Prerouting, Output} {
			filters[l][h] = append(filters[l][h], hookEntry{conntrackPriority, track}, natEntry(dstNATPriority, nats[l][h]))
		}
		for _, h := range []Hook{Input, Postrouting} {
			filters[l][h] = append(filters[l][h], natEntry(srcNATPriority, nats[l][h]))
		}
	}
	// Older kernels have br_netfilter's forward hook at -1, which is one of the orders of a tie at 0.
	for h, priority := range map[Hook]int{Prerouting: 0, Forward: 0, Postrouting: math.MaxInt32} {
		filters[bridgeHooks][h] = append(filters[bridgeHooks][h], hookEntry{priority, bridgeNetfilter})
	}
	for l := range filters {
		for _, entries := range filters[l] {
			sortByPriority(entries)
		}
	}
	return &filters
}

func hookFamiliesOf(family string, hook Hook) []hookFamily {
	switch {
	case hook == Ingress || hook == Egress:
		return []hookFamily{deviceHooks}
	case family == "inet":
		return []hookFamily{ipv4Hooks, ipv6Hooks}
	case family == "ip":
		return []hookFamily{ipv4Hooks}
	case family == "ip6":
		return []hookFamily{ipv6Hooks}
	case family == "bridge":
		return []hookFamily{bridgeHooks}
	}
	return nil
}

func sortByPriority(entries []hookEntry) {
	slices.SortStableFunc(entries, func(a, b hookEntry) int { return cmp.Compare(a.priority, b.priority) })
}

// natEntry holds a hook's nat chains: whatever their own priorities, the kernel runs them all at one.
func natEntry(priority int, chains []hookEntry) hookEntry {
	sortByPriority(chains)
	return hookEntry{priority, func(w *walker, branches []branch) []branch { return w.translate(chains, branches) }}
}

func track(w *walker, branches []branch) []branch {
	for i := range branches {
		if branches[i].tracking == notTrackedYet {
			branches[i].tracking = tracked
			w.lookUpEntry(&branches[i].packetState)
		}
	}
	return branches
}

// bridgeNetfilter is br_netfilter, which shows a frame on a bridge to the IP hook of the same name.
func bridgeNetfilter(w *walker, branches []branch) []branch {
	if !w.BridgeNetfilter {
		return branches
	}
	if w.hook == Prerouting {
		return w.endUnroutable(w.runIP(Prerouting, branches))
	}
	shown, rest := partition(branches, func(br *branch) bool { return br.bridged })
	return append(rest, w.runIP(w.hook, shown)...)
}

func (c *chain) runAtHook(w *walker, branches []branch) []branch {
	switch {
	case c.isNAT:
		return w.runNATChain(c, branches)
	case c.hook != Ingress && c.hook != Egress:
		return w.runBase(c, branches)
	}
	var meeting, passing []branch
	for _, br := range branches {
		device := w.inIface(&br.packetState)
		if c.hook == Egress {
			device = w.outIface(&br.packetState)
		}
		// Some versions of nft leave a chain's devices out of their JSON.
		unsure := device == "" || len(c.devices) == 0
		attached := slices.Contains(c.devices, device)
		if attached || unsure {
			meeting = append(meeting, br)
		}
		if !attached {
			passing = append(passing, br)
		}
		w.forked = w.forked || unsure
	}
	return merge(append(passing, w.runBase(c, meeting)...))
}

func (w *walker) runIP(hook Hook, branches []branch) []branch {
	if w.v6 {
		return w.runHook(ipv6Hooks, hook, false, branches)
	}
	return w.runHook(ipv4Hooks, hook, false, branches)
}

func (w *walker) runBridge(hook Hook, branches []branch) []branch {
	return w.runHook(bridgeHooks, hook, true, branches)
}

func (w *walker) runHook(l hookFamily, hook Hook, atPort bool, branches []branch) []branch {
	outerHook, outerAtPort := w.hook, w.atPort
	w.hook, w.atPort = hook, atPort
	branches = w.runEntries(w.ruleset.hookTable[l][hook], branches)
	w.hook, w.atPort = outerHook, outerAtPort
	return branches
}

func (w *walker) runEntries(entries []hookEntry, branches []branch) []branch {
	for len(entries) > 0 && len(branches) > 0 {
		tied := 1
		for tied < len(entries) && entries[tied].priority == entries[0].priority {
			tied++
		}
		if tied == 1 {
			branches = entries[0].run(w, branches)
		} else {
			branches = w.runEqualPriority(entries[:tied], branches)
		}
		entries = entries[tied:]
	}
	return branches
}

// runEqualPriority runs entries of one priority. The kernel orders them by when they were loaded, which no dump shows, so this
// tries each rotation in both directions: every order of up to three, and of more, every order of any three.
func (w *walker) runEqualPriority(entries []hookEntry, branches []branch) []branch {
	w.forked = true
	directions := []int{1, len(entries) - 1}
	var passed []branch
	for _, stride := range slices.Compact(directions) {
		for first := 0; first < len(entries) && w.work <= maxWork; first++ {
			these := slices.Clone(branches)
			for i := 0; i < len(entries) && len(these) > 0; i++ {
				w.work += matchCost
				these = entries[(first+i*stride)%len(entries)].run(w, these)
			}
			passed = append(passed, these...)
		}
	}
	return merge(passed)
}
