package folder

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"synpath/capture/pcapfile"
	"synpath/internal/starts"
)

// sniffLen is how much of a file's start tells its format.
const sniffLen = 4096

// errNotCapture means that a file is neither a capture nor a capture's text.
var errNotCapture = errors.New("not a capture: it is neither pcap nor pcapng, nor tcpdump's text")

// decompress unpacks gzip, zstd, xz and bzip2, and passes anything else through.
func decompress(raw io.Reader) (in *bufio.Reader, release func(), err error) {
	in = bufio.NewReader(raw)
	magic, _ := in.Peek(4) // a failure comes back with the next read
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		unpacked, err := gzip.NewReader(bufio.NewReaderSize(in, bufferSize))
		if err != nil {
			return nil, nil, fmt.Errorf("gzip: %w", err)
		}
		return bufio.NewReader(unpacked), func() {}, nil
	case bytes.HasPrefix(magic, []byte("BZh")):
		return bufio.NewReader(bzip2.NewReader(in)), func() {}, nil
	case bytes.Equal(magic, []byte("\xfd7zX")):
		unpacked, err := xz.NewReader(in)
		if err != nil {
			return nil, nil, fmt.Errorf("xz: %w", err)
		}
		return bufio.NewReader(unpacked), func() {}, nil
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		unpacked, err := zstd.NewReader(in)
		if err != nil {
			return nil, nil, fmt.Errorf("zstd: %w", err)
		}
		return bufio.NewReader(unpacked), unpacked.Close, nil
	}
	return in, func() {}, nil
}

// checkText refuses a file that the text reader would misread, since it passes over whatever is not text.
func checkText(start []byte) error {
	if isZip(start) || isTar(start) {
		return fmt.Errorf("%w. To read an archive, give its own path or send it to standard input", errNotCapture)
	}
	if starts.WithAny(string(start), "7z\xbc\xaf", "Rar!\x1a", "\x04\x22\x4d\x18") { // 7z, RAR and lz4
		return fmt.Errorf("%w. Unpack it first", errNotCapture)
	}
	if at := pcapfile.FindHeader(start); at >= 0 {
		return fmt.Errorf("%w. A capture starts after %d bytes, as when a login's or tcpdump's messages went to the same file: "+
			"cut them off with tail -c +%d", errNotCapture, at, at+1)
	}
	if isBinary(start) {
		return errNotCapture
	}
	return nil
}

// isBinary reports whether more than a twentieth of the bytes are control codes that no terminal log has. In random or
// compressed data, a tenth are. Zeros do not count, since UTF-16 is half zeros.
func isBinary(start []byte) bool {
	controls := 0
	for _, b := range start {
		if b < ' ' && bytes.IndexByte([]byte("\x00\a\b\t\n\r\x1b"), b) < 0 {
			controls++
		}
	}
	isUTF16 := starts.WithAny(string(start), "\xff\xfe", "\xfe\xff")
	return controls > len(start)/20 && !isUTF16
}
