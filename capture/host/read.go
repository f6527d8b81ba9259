package host

import "io/fs"

// The files of a host's folder.
const (
	LinksFile      = "ip-addr.json"
	RoutesFile     = "ip-route.json"
	RulesFile      = "ip-rule.json"
	Rules6File     = "ip6-rule.json"
	NeighboursFile = "ip-neigh.json"
	SysctlFile     = "sysctl.txt"
	ListenersFile  = "ss.txt"
	ConntrackFile  = "conntrack.txt"
	IPVSFile       = "ipvs.txt"
	IPVSConnsFile  = "ipvs-conn.txt"
	DropsFile      = "drops.jsonl"
	CountersFile   = "counters.txt"
	IPTablesFile   = "iptables-save.txt"
	IP6TablesFile  = "ip6tables-save.txt"
	NFTFile        = "nft.json"
	IPSetFile      = "ipset.txt"
)

// IsStateFile reports whether Read knows a file of this name.
func IsStateFile(name string) bool { return false }

// Read returns the state saved in a host's folder, or nil if there is none, and a notice for each broken file.
func Read(dir fs.FS) (*State, []string) { return nil, nil }
