//go:build !linux || !(amd64 || arm64)

package folder

import (
	"io"
	"os"
)

func quickReaderAt(file *os.File) io.ReaderAt { return file }
