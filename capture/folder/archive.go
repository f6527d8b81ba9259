package folder

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"synpath/internal/starts"
)

// An archive is read as a folder, and none of its names ever becomes a file on this machine. A zip is read in place.
// A tar has no index, so it is first copied to a zip in a temporary file that has no name.

const (
	// maxUnpacked, in bytes, bounds the temporary file and the time that a small archive can cost.
	maxUnpacked = 4 << 30
	// maxMembers is enough for the state of some hundred pods on each of some hundred hosts.
	maxMembers = 500_000
)

var errLargeArchive = fmt.Errorf("the archive holds more than %d GiB, or more than %d files: unpack it, and give the folder",
	maxUnpacked>>30, maxMembers)

func isZip(start []byte) bool { return starts.WithAny(string(start), "PK\x03\x04", "PK\x05\x06") }

func isTar(start []byte) bool {
	const magicAt = 257
	return len(start) > magicAt && starts.WithAny(string(start[magicAt:]), "ustar\x00", "ustar  \x00")
}

// openArchive returns the files of a zip or a tar. If raw is neither, it returns nil, and what it has read of raw.
func openArchive(raw io.Reader) (archive fs.FS, consumed []byte, err error) {
	const tarHeaderLen = 512
	var start bytes.Buffer
	in, release, err := decompress(io.TeeReader(raw, &start))
	if err != nil {
		return nil, start.Bytes(), nil // reading it as a capture reports the error
	}
	magic, _ := in.Peek(tarHeaderLen)
	if release(); !isZip(magic) && !isTar(magic) {
		return nil, start.Bytes(), nil
	}
	file, _ := raw.(*os.File)
	if _, err := file.Seek(0, io.SeekCurrent); err != nil || !isZip(start.Bytes()) {
		if file, err = copyAsZip(io.MultiReader(&start, raw), isTar(magic)); err != nil {
			return nil, nil, err
		}
	}
	archive, err = openZip(file)
	return archive, nil, err
}

// copyAsZip copies a tar, or a zip that cannot be read in place, to a temporary file.
func copyAsZip(raw io.Reader, fromTar bool) (file *os.File, err error) {
	in, release, err := decompress(raw)
	if err != nil {
		return nil, err
	}
	defer release()
	if file, err = namelessFile(); err != nil {
		return nil, err
	}
	if fromTar {
		err = tarToZip(tar.NewReader(in), zip.NewWriter(file))
	} else if _, err = io.CopyN(file, in, maxUnpacked); err == nil {
		err = errLargeArchive
	} else if errors.Is(err, io.EOF) {
		err = nil
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// openZip keeps the file open for as long as the result is in use, since a report may read the packets again.
func openZip(file *os.File) (fs.FS, error) {
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	archive, err := zip.NewReader(file, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, fmt.Errorf("the archive is cut off or damaged (%w)", err)
	}
	var total uint64
	for _, member := range archive.File {
		if total += min(member.UncompressedSize64, maxUnpacked+1); member.Flags&1 != 0 {
			return nil, errors.New("the archive has a password: unpack it, and give the folder")
		}
	}
	if total > maxUnpacked || len(archive.File) > maxMembers {
		return nil, errLargeArchive
	}
	return archive, nil
}

// tarToZip copies the regular files. Links are left out, since they could lead anywhere.
func tarToZip(in *tar.Reader, out *zip.Writer) error {
	var total int64
	for members := 1; ; members++ {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return out.Close()
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("the archive is cut off or damaged (%w)", err)
		}
		if total += min(header.Size, maxUnpacked+1); total > maxUnpacked || members > maxMembers {
			return errLargeArchive
		}
		if header.Typeflag != tar.TypeReg && header.Typeflag != tar.TypeGNUSparse {
			continue
		}
		member, err := out.CreateHeader(&zip.FileHeader{Name: path.Clean("/" + header.Name)[1:], Method: zip.Store})
		if err == nil {
			_, err = io.Copy(member, in)
		}
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("the archive is cut off inside %q", header.Name)
		} else if err != nil {
			return err
		}
	}
}

// innermostFolder skips the folders that only lead to the files, as in an archive of /home/ada/saved.
func (t fileTree) innermostFolder(dir string) string {
	entries, _ := fs.ReadDir(t, dir) // listing it again reports the error
	if entries = slices.DeleteFunc(entries, isHidden); len(entries) == 1 && entries[0].IsDir() {
		return t.innermostFolder(filepath.Join(dir, entries[0].Name()))
	}
	return dir
}

// isHidden also knows the folder that macOS adds to a zip.
func isHidden(entry fs.DirEntry) bool {
	return strings.HasPrefix(entry.Name(), ".") || entry.Name() == "__MACOSX"
}

// namelessFile returns a file that only this program can reach, and that is gone however the program ends.
func namelessFile() (*os.File, error) {
	file, err := os.CreateTemp("", "synpath-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}

// fileTree is this machine's files, with each archive as a folder at its own path: saved.zip/node-1/any.pcap.
type fileTree map[string]fs.FS

// find returns the archive that holds a path and the name inside it, or nil.
func (t fileTree) find(file string) (fs.FS, string) {
	file = filepath.Clean(file)
	for dir := file; len(t) > 0 && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if archive := t[dir]; archive != nil {
			return archive, path.Clean("./" + filepath.ToSlash(file[len(dir):]))
		}
	}
	return nil, ""
}

func (t fileTree) Open(file string) (fs.File, error) {
	if archive, name := t.find(file); archive != nil {
		return archive.Open(name)
	}
	return os.Open(file)
}

func (t fileTree) Stat(file string) (fs.FileInfo, error) {
	if archive, name := t.find(file); archive != nil {
		return fs.Stat(archive, name)
	}
	return os.Stat(file)
}
