package folder

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"synpath/capture/host"
)

// State is held in memory whole, so its size is limited. The limits are in bytes.
const (
	// maxStateFile holds a full internet routing table, or a conntrack table of a million entries.
	maxStateFile = 256 << 20
	// maxStateTotal holds the rules of 10,000 Services on 100 hosts.
	maxStateTotal = 2 << 30
	// maxStateLine is far more than any tool prints in a line of text. JSON is one line, so it is exempt.
	maxStateLine = 1 << 20
)

// maxStateEntries is the most objects and list items in all JSON files together. Each can take some hundred bytes of
// memory, however short its text is. A full routing table has a million. nft.json is exempt, since it stays text.
const maxStateEntries = 4_000_000

var (
	errLargeStateFile = fmt.Errorf("it is larger than %d MiB", maxStateFile>>20)
	errManyEntries    = fmt.Errorf("with it, the saved state has more than %d JSON entries", maxStateEntries)
	errLongStateLine  = fmt.Errorf("it has a line of more than %d MiB", maxStateLine>>20)
)

// checkStateSize refuses too much state before any of it is read.
func checkStateSize(in *inputs) error {
	var total int64
	add := func(path string) {
		if info, err := in.tree.Stat(path); err == nil && info.Size() <= maxStateFile {
			total += info.Size()
		}
	}
	for _, path := range slices.Concat(in.clusterFiles, in.runFiles) {
		add(path)
	}
	for _, dir := range in.stateDirs {
		// What cannot be listed cannot be read either, and reading reports that.
		_ = fs.WalkDir(in.tree, dir, func(path string, _ fs.DirEntry, _ error) error {
			if name := filepath.Base(path); host.IsStateFile(name) || name == host.NamespaceFile {
				add(path)
			}
			return nil
		})
	}
	if total > maxStateTotal {
		return fmt.Errorf("the hosts' saved state is %d MiB in all, and the limit is %d MiB: give fewer hosts' folders",
			total>>20, maxStateTotal>>20)
	}
	return nil
}

// stateFS is a folder whose files cannot be read past the limits.
type stateFS struct {
	tree    fileTree
	dir     string
	entries *atomic.Int64
}

func (l *loader) stateIn(dir string) stateFS { return stateFS{l.tree, dir, &l.stateEntries} }

func (s stateFS) Stat(name string) (fs.FileInfo, error) {
	return s.tree.Stat(filepath.Join(s.dir, name))
}

func (s stateFS) Open(name string) (fs.File, error) {
	info, err := s.Stat(name)
	switch {
	case err != nil:
		return nil, err
	case !info.IsDir() && !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > maxStateFile:
		return nil, errLargeStateFile
	}
	file, err := s.tree.Open(filepath.Join(s.dir, name))
	switch {
	case err != nil || info.IsDir() || strings.HasPrefix(filepath.Base(name), "nft"):
		return file, err
	case filepath.Ext(name) == ".json":
		return &fewEntries{File: file, total: s.entries}, nil
	}
	return &shortLines{File: file}, nil
}

func (l *loader) readStateFile(path string) ([]byte, error) {
	return fs.ReadFile(l.stateIn(filepath.Dir(path)), filepath.Base(path))
}

// fewEntries fails once the JSON that was read holds more than maxStateEntries.
type fewEntries struct {
	fs.File
	total *atomic.Int64
	own   int64
}

func (f *fewEntries) Read(b []byte) (int, error) {
	n, err := f.File.Read(b[:min(len(b), maxStateLine)])
	count := func(mark byte) int { return bytes.Count(b[:n], []byte{mark}) }
	// A comma between the members of an object has a colon after it. The other commas are between the items of a list.
	entries := int64(max(count('{'), count(',')-count(':')))
	if f.own += entries; f.total.Add(entries) > maxStateEntries {
		f.total.Add(-f.own) // the file is left out, so the others may have its room
		f.own = 0
		return 0, errManyEntries
	}
	return n, err
}

// shortLines fails once a line has grown past maxStateLine.
type shortLines struct {
	fs.File
	lineLen int
}

func (s *shortLines) Read(b []byte) (int, error) {
	n, err := s.File.Read(b[:min(len(b), maxStateLine)])
	if end := bytes.LastIndexAny(b[:n], "\r\n"); end >= 0 {
		s.lineLen = n - end
	} else if s.lineLen += n; s.lineLen > maxStateLine {
		return 0, errLongStateLine
	}
	return n, err
}

// maxZeros is the longest run of zero bytes in text. A crash can leave some blocks of them in a log.
const maxZeros = 16 << 20

// fewZeros fails once it has read maxZeros zero bytes in a row, since a sparse file or a device may have no end of them.
type fewZeros struct {
	io.Reader
	zeros int
}

func (f *fewZeros) Read(b []byte) (int, error) {
	n, err := f.Reader.Read(b)
	if n > 0 && (b[0] != 0 || bytes.Count(b[:n], []byte{0}) < n) {
		f.zeros = 0
	} else if f.zeros += n; f.zeros > maxZeros {
		return 0, fmt.Errorf("%w: it holds more than %d MiB of zero bytes in a row", errNotCapture, maxZeros>>20)
	}
	return n, err
}
