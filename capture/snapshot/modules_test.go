//go:build linux

package snapshot

import (
	"bytes"
	"compress/gzip"
	"testing"
	"testing/fstest"
)

func TestHasModule(t *testing.T) {
	config := func(text string) string {
		var zipped bytes.Buffer
		w := gzip.NewWriter(&zipped)
		_, _ = w.Write([]byte(text))
		_ = w.Close()
		return zipped.String()
	}
	const others, builtIn = "nf_tables_set 1 0 - Live\nnft_x 1 0 nf_tables, Live\n", "lib/modules/6.1/modules.builtin"
	for name, test := range map[string]struct {
		files map[string]string
		want  bool
	}{
		"a kernel without modules": {nil, true},
		"loaded":                   {map[string]string{"proc/modules": "nf_tables 1 0 - Live\n" + others}, true},
		"not loaded":               {map[string]string{"proc/modules": others, builtIn: "kernel/net/ipv6/ipv6.ko\n"}, false},
		"built in": {map[string]string{"proc/modules": others,
			builtIn: "kernel/net/netfilter/nf_tables.ko\n"}, true},
		"built in, by the config": {map[string]string{"proc/modules": others,
			"proc/config.gz": config("#\nCONFIG_NF_TABLES=y\n")}, true},
		"a module, by the config": {map[string]string{"proc/modules": others,
			"proc/config.gz": config("#\nCONFIG_NF_TABLES=m\n")}, false},
		"no way to tell": {map[string]string{"proc/modules": ""}, false},
	} {
		root := fstest.MapFS{"proc/sys/kernel/osrelease": {Data: []byte("6.1\n")}}
		for path, content := range test.files {
			root[path] = &fstest.MapFile{Data: []byte(content)}
		}
		if got := hasModuleIn(root, "nf_tables"); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
