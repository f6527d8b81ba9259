package remote

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// maxIncludeDepth is ssh's own limit.
	maxIncludeDepth = 16
	// lookUpTimeout bounds the DNS look-ups of all names together. maxLookUps run at a time.
	lookUpTimeout = 3 * time.Second
	maxLookUps    = 64
)

// Directory holds the hosts that the user has named somewhere, to find the one that has an address. It logs in nowhere.
type Directory struct {
	entries []directoryEntry
	resolve sync.Once
}

type directoryEntry struct {
	target   Target
	hostName string // what ssh would connect to
	addrs    []netip.Addr
	// otherPort is often a forwarded port, behind which is another machine than the address's own.
	otherPort bool
}

// DirectoryFiles are where hosts are named.
type DirectoryFiles struct {
	SSHConfigs []string
	EtcHosts   string
}

// UsersFiles returns the files that ssh reads by default.
func UsersFiles() DirectoryFiles {
	home, _ := os.UserHomeDir() // without one, only the system's files count
	return DirectoryFiles{[]string{filepath.Join(home, ".ssh/config"), "/etc/ssh/ssh_config"}, "/etc/hosts"}
}

// NewDirectory holds the listed targets, then the hosts of the ssh configuration, and then those of the hosts file.
func NewDirectory(listed []Target, files DirectoryFiles) *Directory {
	var config sshConfig
	for _, file := range files.SSHConfigs {
		config.read(file, filepath.Dir(file), []string{"*"}, 0)
	}
	d := &Directory{}
	add := func(target Target, addrs ...netip.Addr) {
		alias := target.Address[strings.LastIndex(target.Address, "@")+1:]
		hostName := strings.ReplaceAll(cmp.Or(config.value(alias, "hostname"), alias), "%h", alias)
		if addr, err := netip.ParseAddr(hostName); err == nil {
			addrs, hostName = append(addrs, addr), ""
		}
		d.entries = append(d.entries, directoryEntry{target, hostName, addrs, cmp.Or(config.value(alias, "port"), "22") != "22"})
	}
	for _, target := range listed {
		add(target)
	}
	for _, alias := range config.aliases {
		if target, err := ParseTarget(alias); err == nil && target.Address == alias {
			add(target)
		}
	}
	d.addEtcHosts(files.EtcHosts)
	return d
}

// addEtcHosts gives a host that is known already a further address, which may be on another network than its ssh.
func (d *Directory) addEtcHosts(file string) {
	content, _ := os.ReadFile(file) // it is optional
	for line := range strings.Lines(string(content)) {
		line, _, _ = strings.Cut(line, "#")
		fields := append(strings.Fields(line), "", "")
		addr, err := netip.ParseAddr(fields[0])
		if err != nil || !addr.IsGlobalUnicast() {
			continue
		}
		at := slices.IndexFunc(d.entries, func(e directoryEntry) bool { return slices.Contains(fields[1:], e.target.Name) })
		if at >= 0 {
			d.entries[at].addrs = append(d.entries[at].addrs, addr)
		} else if target, err := ParseTarget(fields[1]); err == nil && target.Address == fields[1] {
			d.entries = append(d.entries, directoryEntry{target: target, addrs: []netip.Addr{addr}})
		}
	}
}

// Find returns the host that has an address. It asks DNS about the names only if no host is known by that very address.
func (d *Directory) Find(ctx context.Context, addr netip.Addr) (Target, bool) {
	if entry := d.holder(addr); entry != nil && !entry.otherPort {
		return entry.target, true
	}
	d.resolve.Do(func() { d.lookUpNames(ctx) })
	if entry := d.holder(addr); entry != nil {
		return entry.target, true
	}
	return Target{}, false
}

// Within returns the hosts that have an address in a subnet, each once.
func (d *Directory) Within(ctx context.Context, subnet netip.Prefix) map[netip.Addr]Target {
	d.resolve.Do(func() { d.lookUpNames(ctx) })
	found := map[netip.Addr]Target{}
	for _, entry := range d.entries {
		if at := slices.IndexFunc(entry.addrs, subnet.Contains); at >= 0 {
			found[entry.addrs[at]] = d.holder(entry.addrs[at]).target
		}
	}
	return found
}

func (d *Directory) holder(addr netip.Addr) (found *directoryEntry) {
	for i := range d.entries {
		if entry := &d.entries[i]; slices.Contains(entry.addrs, addr) && (found == nil || found.otherPort && !entry.otherPort) {
			found = entry
		}
	}
	return found
}

func (d *Directory) lookUpNames(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	var lookUps errgroup.Group
	lookUps.SetLimit(maxLookUps)
	for i := range d.entries {
		if entry := &d.entries[i]; entry.hostName != "" {
			lookUps.Go(func() error {
				// a name may be known only behind a jump host
				addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", entry.hostName)
				for _, addr := range addrs {
					entry.addrs = append(entry.addrs, addr.Unmap())
				}
				return nil
			})
		}
	}
	_ = lookUps.Wait()
}

// sshConfig is as much of ssh_config(5) as says which hosts there are. `ssh -G` answers for one host, and cannot list them.
// Match blocks are skipped.
type sshConfig struct {
	aliases  []string // the names after Host that are no patterns
	settings []sshSetting
}

type sshSetting struct {
	patterns       []string
	keyword, value string
}

func (c *sshConfig) read(file, baseDir string, patterns []string, depth int) {
	content, _ := os.ReadFile(file) // ssh itself reports a file that it cannot read
	for line := range strings.Lines(string(content)) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"", r) })
		if len(words) < 2 {
			continue
		}
		switch keyword := strings.ToLower(words[0]); keyword {
		case "host":
			patterns = words[1:]
			for _, name := range patterns {
				if !strings.ContainsAny(name, "*?!") {
					c.aliases = append(c.aliases, name)
				}
			}
		case "match":
			patterns = nil
		case "include":
			for _, included := range expandInclude(words[1:], baseDir) {
				if depth < maxIncludeDepth && included != file {
					c.read(included, baseDir, patterns, depth+1)
				}
			}
		case "hostname", "port":
			c.settings = append(c.settings, sshSetting{patterns, keyword, words[1]})
		}
	}
}

func expandInclude(globs []string, baseDir string) (files []string) {
	for _, glob := range globs {
		if rest, inHome := strings.CutPrefix(glob, "~/"); inHome {
			home, _ := os.UserHomeDir()
			glob = filepath.Join(home, rest)
		} else if !filepath.IsAbs(glob) {
			glob = filepath.Join(baseDir, glob)
		}
		matches, _ := filepath.Glob(glob)
		files = append(files, matches...)
	}
	return files
}

// value returns the first setting that applies to a host, as ssh takes it, or "".
func (c *sshConfig) value(alias, keyword string) string {
	for _, setting := range c.settings {
		if setting.keyword == keyword && matchesHost(setting.patterns, alias) {
			return setting.value
		}
	}
	return ""
}

func matchesHost(patterns []string, alias string) (matches bool) {
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if ok, _ := path.Match(pattern, alias); ok && negated {
			return false
		} else if ok {
			matches = true
		}
	}
	return matches
}
