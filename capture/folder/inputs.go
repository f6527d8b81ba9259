package folder

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/capture/pcapfile"
)

// inputs is what the arguments name, before any of it is read.
type inputs struct {
	tree  fileTree
	stdin io.Reader
	files []*file
	// unreadable are the errors of what a folder lists but does not let be read.
	unreadable []error
	stateDirs  map[string]string // by host
	// stateNamed holds the hosts that are one only because a folder that the user gave holds state.
	stateNamed   map[string]bool
	exports      []string // left out, since they repeat the other files' packets
	clusterFiles []string
	runFiles     []string
	seen         map[string]bool // absolute paths
}

// file may hold a capture.
type file struct {
	path string
	host string
	// hostGiven means that the user or a host's folder named the host, and not merely the file's name.
	hostGiven bool
	// inFolder means that it was found in a folder, where a file that is no capture is passed over.
	inFolder bool
	regular  bool
	size     int64
	// iface stands in for the name of the interface, where the file gives none.
	iface string
	// namespace is the id of the pod or container that it was captured in, if any.
	namespace string
}

func findInputs(args []string, stdin io.Reader) (*inputs, error) {
	in := &inputs{
		tree: fileTree{}, stdin: stdin, stateDirs: map[string]string{}, stateNamed: map[string]bool{}, seen: map[string]bool{},
	}
	for _, arg := range args {
		name, path := splitArgument(arg)
		if path == "" {
			return nil, fmt.Errorf("the argument %q names no file", arg)
		}
		if err := in.add(name, path); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(in.files, func(a, b *file) int { return strings.Compare(a.path, b.path) })
	in.skipOwnExports()
	in.renameDuplicateHosts()
	return in, nil
}

// splitArgument splits HOST=PATH, unless the whole is the name of a file.
func splitArgument(arg string) (name, path string) {
	name, path, found := strings.Cut(arg, "=")
	if _, err := os.Lstat(arg); err == nil || !found || name == "" || strings.ContainsRune(name, filepath.Separator) {
		return "", arg
	}
	return name, path
}

func (in *inputs) add(name, path string) error {
	if err := in.mountArchive(path); err != nil {
		return pathError(path, err)
	}
	dir, isArchive := path, in.tree[filepath.Clean(path)] != nil
	if isArchive {
		dir = in.tree.innermostFolder(path)
	} else if path == Stdin {
		in.addFile(&file{path: path, host: name})
		return nil
	}
	info, err := in.tree.Stat(dir)
	switch {
	case err != nil:
		return pathError(path, err)
	case info.IsDir():
		before := len(in.seen)
		if err := in.addDir(name, dir, true); err != nil || len(in.seen) > before || in.seen[absolute(dir)] {
			return err
		}
		return errors.Join(append(in.unreadable, fmt.Errorf("%s holds no captures and no host state", displayPath(path)))...)
	case !in.addManifest(path):
		in.addFile(&file{path: path, host: name, regular: info.Mode().IsRegular(), size: info.Size()})
	}
	return nil
}

// mountArchive makes the path a folder of the tree, if it is an archive. Other pipes than standard input are not
// looked at, since they cannot be opened twice.
func (in *inputs) mountArchive(path string) (err error) {
	var archive fs.FS
	if path == Stdin {
		var consumed []byte
		archive, consumed, err = openArchive(in.stdin)
		in.stdin = io.MultiReader(bytes.NewReader(consumed), in.stdin)
	} else if info, _ := os.Stat(path); info != nil && info.Mode().IsRegular() && !hasCaptureExtension(path) {
		file, failure := os.Open(path)
		if failure != nil {
			return nil // reading it later reports the error
		}
		if archive, _, err = openArchive(file); archive == nil {
			_ = file.Close()
		}
	}
	if archive != nil {
		in.tree[filepath.Clean(path)] = archive
	}
	return err
}

// addManifest adds a file that describes the cluster or the whole capture, and reports whether it is one.
func (in *inputs) addManifest(path string) bool {
	var paths *[]string
	switch filepath.Base(path) {
	case cluster.File:
		paths = &in.clusterFiles
	case capture.RunFile:
		paths = &in.runFiles
	default:
		return false
	}
	if in.markSeen(path) {
		*paths = append(*paths, path)
	}
	return true
}

func (in *inputs) addFile(f *file) {
	if f.hostGiven = f.host != ""; !f.hostGiven {
		f.host = bareName(f.path)
	}
	if in.markSeen(f.path) {
		in.files = append(in.files, f)
	}
}

// markSeen reports whether a path is new, so that naming a file twice does not count its packets twice.
func (in *inputs) markSeen(path string) bool {
	path = absolute(path)
	known := in.seen[path]
	in.seen[path] = true
	return !known
}

// addDir adds a folder's files. They are all of one host if it has a name, if it holds state, or if it is a sub-folder.
func (in *inputs) addDir(name, dir string, top bool) error {
	entries, err := fs.ReadDir(in.tree, dir)
	if err != nil {
		in.unreadable = append(in.unreadable, pathError(dir, err))
		return nil
	}
	entries = slices.DeleteFunc(entries, isHidden)
	hasState := slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return host.IsStateFile(e.Name()) })
	if name == "" && (hasState || !top && !holdsHosts(entries)) {
		name = folderName(dir)
		in.stateNamed[name] = top
	}
	if hasState && in.markSeen(dir) {
		if other := in.stateDirs[name]; other != "" {
			return fmt.Errorf("%s and %s both hold the state of %s: analyze one, or compare them with --baseline",
				other, dir, name)
		}
		in.stateDirs[name] = dir
		in.addInnerCaptures(name, dir)
	}
	for _, entry := range entries {
		if err := in.addEntry(name, filepath.Join(dir, entry.Name()), entry); err != nil {
			return err
		}
	}
	return nil
}

// holdsHosts reports whether a sub-folder is not a host, but a folder of hosts.
func holdsHosts(entries []fs.DirEntry) bool {
	return !slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return hasCaptureExtension(e.Name()) }) &&
		slices.ContainsFunc(entries, fs.DirEntry.IsDir)
}

func (in *inputs) addEntry(name, path string, entry fs.DirEntry) error {
	info, err := in.tree.Stat(path)
	switch {
	case err != nil:
		in.unreadable = append(in.unreadable, pathError(path, err))
	case info.IsDir() && !entry.IsDir() && name != "": // a link below a host's folder may lead in a circle
	case info.IsDir() && !entry.IsDir():
		return in.addDir(entry.Name(), path, false)
	case info.IsDir():
		return in.addDir(name, path, false)
	case !info.Mode().IsRegular() || host.IsStateFile(entry.Name()):
	case !in.addManifest(path):
		in.addFile(&file{path: path, host: name, inFolder: true, regular: true, size: info.Size()})
	}
	return nil
}

// skipOwnExports passes over the output of -o pcapng where it was saved among the captures that it was made from.
func (in *inputs) skipOwnExports() {
	var captures []*file
	var exports []string
	for _, f := range in.files {
		if f.inFolder && filepath.Ext(f.path) == ".pcapng" && in.isExport(f.path) {
			exports = append(exports, f.path)
		} else {
			captures = append(captures, f)
		}
	}
	if slices.ContainsFunc(captures, func(f *file) bool { return f.inFolder && hasCaptureExtension(f.path) }) {
		in.files, in.exports = captures, exports
	}
}

func (in *inputs) isExport(path string) bool {
	file, err := in.tree.Open(path)
	if err != nil {
		return false // reading the file later reports the error
	}
	defer func() { _ = file.Close() }()
	return pcapfile.IsReport(file)
}

// renameDuplicateHosts names a/any.pcap and b/any.pcap after their folders: they are not rotated files of a host "any".
func (in *inputs) renameDuplicateHosts() {
	for _, rename := range []func(dir string) string{
		folderName,
		func(dir string) string { return dir },
	} {
		dirs, clash := map[string]string{}, map[string]bool{}
		for _, f := range in.files {
			if dir := filepath.Dir(absolute(f.path)); !f.hostGiven {
				clash[f.host] = clash[f.host] || dirs[f.host] != "" && dirs[f.host] != dir
				dirs[f.host] = dir
			}
		}
		for _, f := range in.files {
			if !f.hostGiven && clash[f.host] {
				f.host = rename(filepath.Dir(f.path))
			}
		}
	}
}

func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}

// pathError reads "PATH: no such file or directory", without the name of the system call.
func pathError(path string, err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("%s: %w", displayPath(path), err)
}

// displayPath is a path as messages give it.
func displayPath(path string) string {
	if path == Stdin {
		return "standard input"
	}
	return path
}
