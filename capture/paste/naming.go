package paste

import (
	"cmp"
	"path"
	"strings"

	"synpath/internal/phrase"
)

// hostNamer gives runs their hosts.
type hostNamer struct {
	Options
	// first is the first host that the text names. It keeps that name only if there are several.
	first   string
	several bool
	// readers are the hosts at which several capture files were read. Each file is then a host, as it would be if given.
	readers map[string]bool
	// These are the hosts of the sections that no prompt names: see assignHosts.
	hostFromLine map[int]string
	hostOfMargin map[string]string
	remarks      []phrase.Text
}

// firstPass learns from the runs at a text's start how to name those of the whole.
func (n *hostNamer) firstPass(runs []*Run) {
	files := map[string]string{}
	n.readers = map[string]bool{}
	var moved, stayed bool
	for _, run := range runs {
		at := run.origin()
		moved, stayed = moved || run.command.moved, stayed || run.command.captures && at.host == ""
		n.several = n.several || at.host != "" && n.first != "" && at.host != n.first
		if n.first = cmp.Or(n.first, at.host); at.file != "" {
			files[at.host] = cmp.Or(files[at.host], at.file)
			n.readers[at.host] = n.readers[at.host] || files[at.host] != at.file
		}
	}
	n.several = n.several || moved && stayed
}

func (n *hostNamer) name(at origin) string {
	switch {
	case at.file != "" && n.readers[at.host]:
		return strings.TrimSuffix(path.Base(at.file), path.Ext(at.file))
	case at.host == "" || at.host == unnamedHost, !n.several && !n.PreferPrompt && at.host == cmp.Or(n.first, at.host):
		return n.Host
	}
	return at.host
}
