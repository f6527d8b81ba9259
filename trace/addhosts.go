package trace

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/remote"
	"synpath/trace/discover"
	"synpath/trace/fleet"
)

// addHosts adds the machines that the leads point at, if --discover was given. It takes only those that the user's own
// files or the cluster name, and never an address that only a packet held.
func (t *tracer) addHosts(leads []discover.Lead) (added bool, err error) {
	if !t.options.Discover {
		return false, nil
	}
	leads = slices.Clone(leads)
	slices.SortStableFunc(leads, func(a, b discover.Lead) int { return int(a.Strength - b.Strength) })
	for i, lead := range leads {
		if added && lead.Strength != leads[i-1].Strength {
			break
		}
		for _, lead := range t.withAddresses(lead) {
			target, found, err := t.targetOf(&lead)
			if err != nil {
				return false, err
			}
			if found && !t.WasAdded(target) {
				t.Console.Printf("adding %s: %s, %s", target.Name, lead.Role, lead.Addr)
				t.Add(target)
				added = true
			}
		}
	}
	return added, nil
}

// maxGuesses is how many hosts of a LAN are tried, where any of them could be the one. If there are more, none is.
const maxGuesses = 3

// withAddresses turns a lead to a LAN into one for each of the user's other hosts there.
func (t *tracer) withAddresses(lead discover.Lead) (leads []discover.Lead) {
	if !lead.Subnet.IsValid() {
		return []discover.Lead{lead}
	}
	hosts := t.directory().Within(t.Running, lead.Subnet)
	for _, addr := range slices.SortedFunc(maps.Keys(hosts), netip.Addr.Compare) {
		isCaptured := t.Find(func(h *fleet.Host) bool { return slices.Contains(h.Ready.Addrs, addr) }) != nil
		if lead.Addr = addr; !isCaptured && !t.WasAdded(hosts[addr]) {
			leads = append(leads, lead)
		}
	}
	if len(leads) > maxGuesses {
		return nil
	}
	return leads
}

func (t *tracer) targetOf(lead *discover.Lead) (target remote.Target, found bool, err error) {
	dialer, addrs := &t.Inventory.Dialer, []netip.Addr{lead.Addr}
	if lead.Node != nil {
		if h := t.HostOfNode(lead.Node); h != nil {
			return h.Target, true, nil
		}
		if addrs = lead.Node.Addrs; dialer.Pods != nil {
			addrs = nil
		}
	}
	for _, addr := range addrs {
		if target, found := t.directory().Find(t.Running, addr); found {
			return target, true, nil
		}
	}
	if lead.Node == nil {
		return target, false, nil
	}
	target, err = dialer.NodeTarget(t.Running, lead.Node.Name, lead.Node.Addrs)
	return target, err == nil, err
}

func newDirectory(inventory *fleet.Inventory) *remote.Directory {
	files := remote.UsersFiles()
	if via := inventory.Dialer.Via; via != "" && !strings.Contains(via, "ssh") {
		files.SSHConfigs = nil
	}
	return remote.NewDirectory(inventory.Candidates, files)
}

// nameUnknownHosts says how to add the machines that the search could not, if the cause is still unknown. It saves the run.
func (t *tracer) nameUnknownHosts(last *discover.Result) error {
	for _, lead := range last.Leads {
		if !t.options.Discover || last.HasCause || lead.Strength == discover.Likely {
			continue
		}
		switch target, found, _ := t.targetOf(&lead); {
		case lead.Subnet.IsValid():
			t.Noticef("", "the packet was lost inside %s: if these hosts are virtual, add their hypervisor with --hosts",
				lead.Subnet)
		case !found:
			t.Noticef("", "%s is %s. Your ssh configuration, hosts file and cluster name no host with that address, so "+
				"synpath did not log in. If it is yours, add it: --hosts USER@%[1]s", lead.Addr, lead.Role)
		case !t.WasAdded(target):
			t.Noticef("", "the search stopped before %s, %s: add it with --hosts", target.Name, lead.Role)
		}
	}
	return t.SaveLast()
}
