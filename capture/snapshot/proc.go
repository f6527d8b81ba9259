//go:build linux

package snapshot

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"

	"synpath/capture/host"
	"synpath/capture/netns"
)

// ignoreMissing returns nil if the error is about a file that this kernel does not have.
func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// scanLines stops when visit returns false.
func scanLines(ctx context.Context, name string, visit func(line string) (more bool)) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewScanner(file)
	for ctx.Err() == nil && lines.Scan() {
		if !visit(lines.Text()) {
			break
		}
	}
	return errors.Join(lines.Err(), ctx.Err())
}

func saveCounters(_ context.Context, c *collection) {
	all, err := os.ReadFile(netns.ProcNet("snmp"))
	for _, name := range []string{"netstat", "snmp6", "stat/nf_conntrack", "xfrm_stat"} {
		content, readErr := os.ReadFile(netns.ProcNet(name))
		all, err = append(all, content...), errors.Join(err, ignoreMissing(readErr))
	}
	c.save(host.CountersFile, all, err)
}

// saveIPVS reads in large pieces. Where several namespaces use IPVS, the kernel can skip services between two reads.
func saveIPVS(_ context.Context, c *collection) {
	file, err := os.Open(netns.ProcNet("ip_vs"))
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	table := bytes.NewBuffer(make([]byte, 0, 64<<10))
	if err == nil {
		defer file.Close()
		_, err = table.ReadFrom(file)
	}
	c.save(host.IPVSFile, table.Bytes(), err)
}
