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
	"syscall"

	"synpath/capture/host"
)

// nfTables says what nftables holds.
type nfTables struct {
	// iptables has the families with a table that iptables-nft may have made. Other is any table besides.
	iptables map[byte]bool
	other    bool
}

func listNFTables(ctx context.Context) (nfTables, error) {
	const getTable, tableName = 10<<8 | 1, 1
	tables := nfTables{iptables: map[byte]bool{}}
	if !loadsNothing("nf_tables") {
		return tables, nil
	}
	err := request{netlinkNetfilter, getTable, flagDump, make([]byte, netfilterHeaderLen)}.do(ctx, func(body []byte) {
		family, name := value(body).uint8(), value(after(body, netfilterHeaderLen)).get(tableName).string()
		if (family == familyIPv4 || family == familyIPv6) && slices.Contains([]string{"filter", "nat", "mangle", "raw", "security"}, name) {
			tables.iptables[family] = true
		} else {
			tables.other = true
		}
	})
	if errors.Is(err, errInterrupted) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EPROTONOSUPPORT) {
		err = nil // The last two are from a kernel without nftables.
	}
	return tables, err
}

// listing is one tool's account of the rules. Its zero value says that there are none for it to show.
type listing struct {
	text []byte
	err  error
}

func saveFirewall(ctx context.Context, c *collection) {
	tables, err := listNFTables(ctx)
	if err != nil {
		c.notice("the firewall was not saved: list nftables' tables: %v", err)
		return
	}
	var running sync.WaitGroup
	var overNFT, legacy [2]listing
	nft := listing{text: []byte(`{"nftables": []}` + "\n")}
	if tables.other || len(tables.iptables) > 0 {
		running.Go(func() { nft.text, nft.err = runTool(ctx, "nft", "-j", "list", "ruleset") })
	}
	for i, ip := range []string{"ip", "ip6"} {
		running.Go(func() { legacy[i] = listLegacy(ctx, ip) })
		if tables.iptables[[]byte{familyIPv4, familyIPv6}[i]] {
			running.Go(func() { overNFT[i] = listOverNFT(ctx, ip) })
		}
	}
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

func listLegacy(ctx context.Context, ip string) listing {
	names, err := os.ReadFile("/proc/net/" + ip + "_tables_names")
	if len(names) == 0 {
		return listing{err: optional(err)}
	}
	text, err := runTool(ctx, saveTool(ip, "legacy"), "-c")
	return listing{text, err}
}

func listOverNFT(ctx context.Context, ip string) listing {
	// The tool asks nft_compat about the matches that it prints.
	if !loadsNothing("nft_compat") {
		return listing{err: errors.New(ip + "tables-save would load the module nft_compat")}
	}
	text, err := runTool(ctx, saveTool(ip, "nft"), "-c")
	return listing{text, err}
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
