//go:build linux

package snapshot

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"synpath/capture/host"
	"synpath/capture/netns"
)

// nfTables says what nftables holds.
type nfTables struct {
	// iptables has the families with a table that iptables-nft may have made. Other is any table besides.
	iptables map[byte]bool
	other    bool
	ebtables bool // there is a table that ebtables-nft may have made
}

func listNFTables() (nfTables, error) {
	tables := nfTables{iptables: map[byte]bool{}}
	if !hasModule("nf_tables") {
		return tables, nil
	}
	const getTables = unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETTABLE
	err := dump(unix.NETLINK_NETFILTER, getTables, &nl.Nfgenmsg{}, func(message []byte) {
		family := nl.DeserializeNfgenmsg(message).NfgenFamily
		name := attribute(message[nl.SizeofNfgenmsg:]).get(unix.NFTA_TABLE_NAME).string()
		isIP := family == unix.AF_INET || family == unix.AF_INET6
		if isIP && slices.Contains([]string{"filter", "nat", "mangle", "raw", "security"}, name) {
			tables.iptables[family] = true
		} else {
			tables.other = true
			tables.ebtables = tables.ebtables || family == unix.NFPROTO_BRIDGE && (name == "filter" || name == "nat")
		}
	})
	noNFTables := errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EPROTONOSUPPORT)
	if noNFTables || errors.Is(err, nl.ErrDumpInterrupted) {
		err = nil
	}
	return tables, err
}

// ruleDump is the output of one tool that prints rules. Its zero value means that the tool has no rules to print.
type ruleDump struct {
	text []byte
	err  error
}

func saveFirewall(ctx context.Context, c *collection) {
	tables, err := listNFTables()
	if err != nil {
		c.notice("the firewall was not saved: list nftables' tables: %v", err)
		return
	}
	var running sync.WaitGroup
	var overNFT, legacy [2]ruleDump
	nft := ruleDump{text: []byte(`{"nftables": []}` + "\n")}
	if tables.other || len(tables.iptables) > 0 {
		c.goInside(&running, func() { nft.text, nft.err = runTool(ctx, "nft", "-j", "list", "ruleset") })
	}
	for i, ip := range []string{"ip", "ip6"} {
		c.goInside(&running, func() { legacy[i] = listLegacy(ctx, ip) })
		if tables.iptables[[]byte{unix.AF_INET, unix.AF_INET6}[i]] {
			c.goInside(&running, func() { overNFT[i] = listOverNFT(ctx, ip) })
		}
	}
	saveEBTables(ctx, c, tables.ebtables)
	running.Wait()

	// Either of nft and iptables-nft will do for the tables that both can show.
	needNFT, usesSets := tables.other, false
	for i, name := range []string{host.IPTablesFile, host.IP6TablesFile} {
		needNFT = needNFT || overNFT[i].err != nil || bytes.Contains(overNFT[i].text, []byte("' is incompatible"))
		text := slices.Concat(overNFT[i].text, legacy[i].text)
		if len(text) > 0 || overNFT[i].err == nil && legacy[i].err == nil {
			c.save(name, text, nil)
		}
		if legacy[i].err != nil {
			c.notice("the rules of legacy iptables were not saved: %v", legacy[i].err)
		}
		if overNFT[i].err != nil && (nft.err != nil || bytes.Contains(nft.text, []byte(`"xt"`))) {
			c.notice("the rules of iptables were not saved in full: %v", overNFT[i].err)
		}
		usesSets = usesSets || bytes.Contains(text, []byte(" --match-set "))
	}
	if nft.err == nil || needNFT {
		c.save(host.NFTFile, nft.text, nft.err)
	}
	if usesSets { // So ipset's module is loaded.
		sets, err := runTool(ctx, "ipset", "save")
		c.save(host.IPSetFile, sets, err)
	}
}

// saveEBTables saves the rules of bridges. nft shows those of ebtables-nft too, but without most of their matches.
func saveEBTables(ctx context.Context, c *collection, overNFT bool) {
	var text []byte
	if overNFT && hasModule("nft_compat") {
		text, _ = runTool(ctx, saveTool("eb", "nft"), "-c") // A host without the tool has only nft's own tables.
	}
	if hasModule("ebtable_filter") && findTool(saveTool("eb", "legacy")) != "" {
		legacy, _ := runTool(ctx, saveTool("eb", "legacy"))
		text = append(text, legacy...)
	}
	if len(text) > 0 {
		c.save(host.EBTablesFile, text, nil)
	}
}

func listLegacy(ctx context.Context, ip string) ruleDump {
	names, err := os.ReadFile(netns.ProcNet(ip + "_tables_names"))
	if len(names) == 0 {
		return ruleDump{err: ignoreMissing(err)}
	}
	tool := saveTool(ip, "legacy")
	if findTool(tool) != "" {
		text, err := runTool(ctx, tool, "-c")
		return ruleDump{text, err}
	}
	// A container's tool cannot list the tables: in that container's /proc, it is no process.
	var all ruleDump
	for table := range strings.FieldsSeq(string(names)) {
		text, err := runTool(ctx, tool, "-c", "-t", table)
		if all.text = append(all.text, text...); err != nil {
			return ruleDump{err: err}
		}
	}
	return all
}

func listOverNFT(ctx context.Context, ip string) ruleDump {
	// The tool asks nft_compat about the matches that it prints.
	if !hasModule("nft_compat") {
		return ruleDump{err: errors.New(ip + "tables-save would load the module nft_compat")}
	}
	text, err := runTool(ctx, saveTool(ip, "nft"), "-c")
	return ruleDump{text, err}
}

// saveTool names the program for a back end. A system that has only one calls it plain iptables-save.
func saveTool(ip, backEnd string) string {
	exact, plain := ip+"tables-"+backEnd+"-save", ip+"tables-save"
	if findTool(exact) != "" || findTool(plain) == "" {
		return exact
	}
	if target, _ := filepath.EvalSymlinks(findTool(plain)); strings.Contains(filepath.Base(target), "nft") == (backEnd == "nft") {
		return plain
	}
	return exact
}
