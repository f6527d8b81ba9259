package folder

import "io"

// readText reads a file that is not pcap or pcapng.
func (w *worker) readText(f *file, in io.Reader) error { return errNotCapture }
