package folder

import (
	"path/filepath"
	"slices"
	"strings"
)

const digits = "0123456789"

var (
	compressedExtensions = []string{".gz", ".zst", ".zstd", ".xz", ".bz2"}
	archiveExtensions    = []string{".tar", ".tgz", ".txz", ".tbz", ".zip"}
	captureExtensions    = []string{".pcap", ".pcapng", ".cap", ".dmp", ".dump", ".ntar"}
	textExtensions       = []string{".txt", ".log", ".out", ".md", ".tcpdump"}
)

// bareName is a file's name less its capture extensions, and less the number or time that rotation added.
func bareName(path string) string {
	if path == Stdin {
		return "stdin"
	}
	name, _ := cutExtension(filepath.Base(path), compressedExtensions)
	name, _ = cutExtension(name, captureExtensions)
	name, _ = cutExtension(name, textExtensions)
	return withoutTimestamp(name)
}

// folderName is the name of a folder, or that of an archive less its extensions.
func folderName(dir string) string {
	name := filepath.Base(absolute(dir))
	unpacked, _ := cutExtension(name, compressedExtensions)
	if bare, isArchive := cutExtension(unpacked, archiveExtensions); isArchive {
		return bare
	} else if name == Stdin {
		return bareName(name)
	}
	return name
}

func hasCaptureExtension(path string) bool {
	name, _ := cutExtension(path, compressedExtensions)
	_, found := cutExtension(name, captureExtensions)
	return found
}

// cutExtension also takes the number that tcpdump -C or logrotate puts after the extension: .pcap3, .pcap.3.
func cutExtension(name string, extensions []string) (string, bool) {
	bare := strings.TrimSuffix(strings.TrimRight(name, digits), ".")
	extension := filepath.Ext(bare)
	if len(extension) == len(bare) || !slices.Contains(extensions, strings.ToLower(extension)) {
		return name, false
	}
	return strings.TrimSuffix(bare, extension), true
}

// withoutTimestamp strips what tcpdump -G and dumpcap -b add: node-1-2026-01-31_12:00:00, node-1_00003_20260131120000.
func withoutTimestamp(name string) string {
	const separators, dumpcapCounter = "-_.", "_00000"
	for at := len(strings.TrimRight(name, digits+separators+":TZ")); at < len(name)-1; at++ {
		if at == 0 || !strings.ContainsRune(separators, rune(name[at])) || !startsWithDate(name[at+1:]) {
			continue
		}
		name = name[:at]
		if bare := strings.TrimRight(name, digits); len(name)-len(bare) == len(dumpcapCounter)-1 && len(bare) > 1 {
			if host, found := strings.CutSuffix(bare, "_"); found {
				return host
			}
		}
		break
	}
	return name
}

// startsWithDate knows 20260131, 2026-01-31 and seconds since 1970.
func startsWithDate(text string) bool {
	run := len(text) - len(strings.TrimLeft(text, digits))
	inCentury := strings.HasPrefix(text, "20")
	return inCentury && (run >= 8 || run == 4 && len(text) >= len("2026-01-31")) || run == 10 && text[0] == '1'
}

// splitInterface reads the "host/iface" of a merged file. A router's "Ethernet1/2" is not one.
func splitInterface(name string) (host, iface string, found bool) {
	host, iface, found = strings.Cut(name, "/")
	if !found || host == "" || strings.TrimLeft(iface, digits) != iface {
		return "", name, false
	}
	return host, iface, true
}
