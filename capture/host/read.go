package host

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The files of a host's folder.
const (
	LinksFile       = "ip-addr.json"
	RoutesFile      = "ip-route.json"
	RulesFile       = "ip-rule.json"
	Rules6File      = "ip6-rule.json"
	NeighboursFile  = "ip-neigh.json"
	FDBFile         = "bridge-fdb.json"
	IPsecFile       = "ip-xfrm-policy.txt"
	WireGuardFile   = "wg.txt"
	AttachmentsFile = "tc-bpf.json"
	SysctlFile      = "sysctl.txt"
	ListenersFile   = "ss.txt"
	ConntrackFile   = "conntrack.txt"
	IPVSFile        = "ipvs.txt"
	IPVSConnsFile   = "ipvs-conn.txt"
	DropsFile       = "drops.jsonl"
	CountersFile    = "counters.txt"
	IPTablesFile    = "iptables-save.txt"
	IP6TablesFile   = "ip6tables-save.txt"
	NFTFile         = "nft.json"
	IPSetFile       = "ipset.txt"
	EBTablesFile    = "ebtables-save.txt"
)

const maxFileSize = 1 << 30

// BeforeFile returns the name of a file's copy from the start of the capture.
func BeforeFile(name string) string {
	return strings.TrimSuffix(name, path.Ext(name)) + "-before" + path.Ext(name)
}

type stateFile struct {
	name, command string
	// mayBeEmpty is false where the command prints something whenever it works.
	mayBeEmpty bool
	parse      func(text string) error
}

func (s *State) files() []stateFile {
	files := []stateFile{
		{LinksFile, "ip -d -j addr", false, into(&s.Links, parseLinks)},
		{RoutesFile, "ip -j route show table all", false, into(&s.Routes, parseRoutes)},
		{RulesFile, "ip -j rule", false, into(&s.Rules, parseRules)},
		{Rules6File, "ip -6 -j rule", true, into(&s.Rules6, parseRules)},
		{NeighboursFile, "ip -j neigh", false, into(&s.Neighbours, parseNeighbours)},
		{FDBFile, "bridge -j fdb", false, into(&s.FDB, parseFDB)},
		{IPsecFile, "ip xfrm policy", true, into(&s.IPsec, parseIPsecPolicies)},
		{WireGuardFile, "wg show", true, into(&s.WireGuard, parseWireGuard)},
		{BeforeFile(WireGuardFile), "wg show", true, into(&s.WireGuardBefore, parseWireGuard)},
		{AttachmentsFile, "synpath", false, into(&s.Attachments, parseAttachments)},
		{BeforeFile(AttachmentsFile), "synpath", false, into(&s.AttachmentsBefore, parseAttachments)},
		{SysctlFile, "sysctl -a", false, into(&s.Sysctls, parseSysctls)},
		{ListenersFile, "ss -lntup", false, s.parseListeners},
		{ConntrackFile, "conntrack -L", true, into(&s.Conntrack, parseConntrack)},
		{IPVSFile, "ipvsadm -Ln", true, into(&s.IPVS, parseIPVS)},
		{IPVSConnsFile, "ipvsadm -Lnc", true, into(&s.IPVSConns, parseIPVSConnections)},
		{ResolverFile, "cat /etc/resolv.conf", true, into(&s.Resolver, parseResolver)},
		{DropsFile, "synpath", true, into(&s.Drops, parseDrops)},
	}
	files = append(files, counterFiles(&s.Counters, &s.Firewall)...)
	for _, file := range counterFiles(&s.CountersBefore, &s.FirewallBefore) {
		file.name = BeforeFile(file.name)
		files = append(files, file)
	}
	return files
}

func counterFiles(counters *Counters, firewall *FirewallDump) []stateFile {
	verbatim := func(text string) ([]byte, error) { return []byte(text), nil }
	return []stateFile{
		{CountersFile, "cat /proc/net/snmp", false, into(counters, parseCounters)},
		{IPTablesFile, "iptables-save", true, into(&firewall.IPTables, verbatim)},
		{IP6TablesFile, "ip6tables-save", true, into(&firewall.IP6Tables, verbatim)},
		{NFTFile, "nft -j list ruleset", false, into(&firewall.NFT, verbatim)},
		{IPSetFile, "ipset save", true, into(&firewall.IPSet, verbatim)},
		{EBTablesFile, "ebtables-save", true, into(&firewall.EBTables, verbatim)},
	}
}

func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*field, err = parse(text)
		return err
	}
}

// IsStateFile reports whether Read knows a file of this name.
func IsStateFile(name string) bool {
	for _, file := range new(State).files() {
		if file.name == name {
			return true
		}
	}
	return false
}

// Read returns the state saved in a host's folder, or nil if there is none, and a notice for each broken file.
func Read(dir fs.FS) (*State, []string) {
	state, found := new(State), false
	var notices []string
	for _, file := range state.files() {
		text, err := readText(dir, file.name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			notices = append(notices, fmt.Sprintf("%s was not read: %v", file.name, err))
		case !file.mayBeEmpty && strings.TrimSpace(text) == "":
			notices = append(notices, fmt.Sprintf("%s is empty: it should hold the output of `%s`", file.name, file.command))
		default:
			if err := file.parse(text); err != nil {
				notices = append(notices, fmt.Sprintf("%s does not read as the output of `%s`: %v", file.name, file.command, err))
			}
		}
		found = true
	}
	if !found {
		return nil, nil
	}
	return state, notices
}

func readText(dir fs.FS, name string) (string, error) {
	info, err := fs.Stat(dir, name)
	switch {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", errors.New("it is not a regular file")
	case info.Size() > maxFileSize:
		return "", errors.New("it is larger than 1 GiB")
	}
	file, err := dir.Open(name)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	var text strings.Builder
	text.Grow(int(info.Size()))
	buffered := bufio.NewReaderSize(file, int(min(info.Size(), 256<<10)))
	_, err = io.CopyBuffer(&text, transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), make([]byte, 4096))
	return strings.ReplaceAll(strings.ReplaceAll(text.String(), "\r\n", "\n"), "\r", "\n"), err
}
