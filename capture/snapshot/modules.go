//go:build linux

package snapshot

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
)

// hasModule reports whether the module is loaded or built in, so that using it makes the kernel load nothing.
func hasModule(module string) bool { return hasModuleIn(os.DirFS("/"), module) }

func hasModuleIn(root fs.FS, module string) bool {
	loaded, err := fs.ReadFile(root, "proc/modules")
	if errors.Is(err, fs.ErrNotExist) { // a kernel without modules
		return true
	}
	if bytes.Contains(append([]byte("\n"), loaded...), []byte("\n"+module+" ")) {
		return true
	}
	release, _ := fs.ReadFile(root, "proc/sys/kernel/osrelease")
	builtIn, _ := fs.ReadFile(root, path.Join("lib/modules", strings.TrimSpace(string(release)), "modules.builtin"))
	if bytes.Contains(builtIn, []byte("/"+module+".ko\n")) {
		return true
	}
	// Without that list, as in a container, only the kernel's configuration tells.
	return builtIn == nil && builtInByConfig(root, module)
}

// configOptions gives the kernel configuration's name for each module that is asked about.
var configOptions = map[string]string{
	"nf_tables": "NF_TABLES", "nft_compat": "NFT_COMPAT", "nf_conntrack_netlink": "NF_CT_NETLINK",
	"tcp_diag": "INET_TCP_DIAG", "udp_diag": "INET_UDP_DIAG",
	"wireguard": "WIREGUARD", "xfrm_user": "XFRM_USER",
	"ebtable_filter": "BRIDGE_EBT_T_FILTER",
}

func builtInByConfig(root fs.FS, module string) bool {
	file, err := root.Open("proc/config.gz")
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return false
	}
	config, _ := io.ReadAll(unzipped)
	return bytes.Contains(config, []byte("\nCONFIG_"+configOptions[module]+"=y\n"))
}
