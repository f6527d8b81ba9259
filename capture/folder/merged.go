package folder

import (
	"bytes"
	"io"
)

// noteMergedFile warns of a file that mergecap made of other captures. If those are of several hosts,
// nothing in it says which host saw a packet, and their clocks would put the hops in a false order.
func (l *loader) noteMergedFile(f *file) {
	if !f.regular || f.hostGiven && !f.inFolder {
		return
	}
	file, err := l.tree.Open(f.path)
	if err != nil {
		return // reading it reports the error
	}
	defer func() { _ = file.Close() }()
	const headerLen = 512 // enough for the first block, which names the program that wrote the file
	if start, _ := io.ReadAll(io.LimitReader(file, headerLen)); bytes.Contains(start, []byte("Mergecap (Wireshark)")) {
		l.collector.Notice(f.host, "mergecap made %s of several captures, and it is read as one host's. If they are of "+
			"several hosts, the path may be wrong: give the original files. If they are of one, name it: HOST=%[1]s", f.path)
	}
}
