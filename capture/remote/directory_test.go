package remote

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
)

func TestDirectoryFindsOnlyNamedHosts(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"config": "Include *.conf\nHost guest\n HostName 10.0.0.1\n Port 2201\nHost kvm hypervisor # the big one\r\n " +
			"Hostname=\"10.0.0.1\"\r\n" +
			"Host 10.0.9.*\n User root\nHost 10.0.0.5\nMatch user x\n HostName 10.0.0.6\nHost 7 8\nHost ? !8\n HostName " +
			"10.0.0.%h\n",
		"a.conf": "Host router\n HostName 10.0.0.2\nHost -oProxyCommand\n HostName 10.0.0.3\nInclude a.conf\n",
		"hosts":  "127.0.0.1 localhost\n10.1.0.1 gw router\n10.1.0.2 nas # storage\n#10.1.0.3 old\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	listed := []Target{{Name: "db", Address: "pi@10.2.0.1"}}
	directory := NewDirectory(listed, DirectoryFiles{[]string{filepath.Join(dir, "config")}, filepath.Join(dir, "hosts")})
	directory.resolve.Do(func() {}) // a test asks no DNS server
	for addr, want := range map[string]string{
		"10.0.0.1": "kvm", "10.0.0.2": "router", "10.0.0.5": "10.0.0.5", "10.0.0.7": "7", "10.1.0.1": "router", "10.1.0.2": "nas",
		"10.2.0.1": "pi@10.2.0.1", "10.0.0.3": "", "10.0.0.6": "", "10.0.0.8": "", "10.0.9.1": "",
		"10.1.0.3": "", "127.0.0.1": "",
	} {
		if got, _ := directory.Find(t.Context(), netip.MustParseAddr(addr)); got.Address != want {
			t.Errorf("%s is %q, want %q", addr, got.Address, want)
		}
	}
}
