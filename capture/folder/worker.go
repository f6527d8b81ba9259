package folder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"sync/atomic"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
)

// bufferSize keeps what a read has just copied in the processor's cache.
const bufferSize = 256 << 10

// worker reads one job after another.
type worker struct {
	*loader
	ctx      context.Context
	recorder *capture.Recorder
	decoder  packet.Decoder
	segments [pcapfile.BatchLen]packet.Segment
	buffer   []byte
}

func newWorker(ctx context.Context, l *loader) *worker {
	return &worker{
		loader: l, ctx: ctx, recorder: l.collector.NewRecorder(), buffer: make([]byte, bufferSize),
		decoder: packet.Decoder{ExtraVXLANPorts: l.VXLANPorts},
	}
}

// interrupted returns the reason to stop reading, if there is one. Call it every few thousand packets.
func (w *worker) interrupted() error { return errors.Join(w.ctx.Err(), w.recorder.Err()) }

func (w *worker) read(j job) (err error) {
	w.recorder.Break()
	if j.part != nil {
		err = w.readPart(j)
	} else {
		err = w.readWhole(j.file)
	}
	switch {
	case err == nil || w.interrupted() != nil:
		return w.interrupted()
	case errors.Is(err, pcapfile.ErrPartBoundary):
		return err
	case errors.Is(err, errNotCapture) && j.inFolder && !hasCaptureExtension(j.path):
		w.collector.Notice("", "%s is left out: %v", j.path, err)
	case errors.Is(err, errNotCapture) && host.IsStateFile(filepath.Base(j.path)):
		w.leaveOut(j.path, errors.New("it is a part of a host's state: give the folder that holds it"))
	default:
		w.leaveOut(j.path, err)
	}
	return nil
}

func (w *worker) readPart(j job) error {
	reader, err := j.part.Open(w.buffer)
	if err != nil {
		return err
	}
	return w.readFrames(w.captureOf(j.file, w.opener(j.path)), reader, &w.Progress.Done)
}

func (w *worker) readWhole(f *file) error {
	raw, reopen, err := w.open(f)
	if err != nil {
		return err
	}
	defer func() { _ = raw.Close() }()
	in, release, err := decompress(countingReader{raw, &w.Progress.Done})
	if err != nil {
		return err
	}
	defer release()
	start, err := in.Peek(sniffLen)
	switch {
	case len(start) == 0 && errors.Is(err, io.EOF) && f.inFolder && !hasCaptureExtension(f.path):
		return errNotCapture
	case len(start) == 0 && errors.Is(err, io.EOF):
		return errors.New("it is empty, without even a header, so it is no evidence that nothing came. " +
			"tcpdump writes nothing until it ends, unless it has -U")
	case len(start) == 0 && errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the compressed file is cut off before anything can be unpacked")
	case len(start) == 0:
		return err
	case !pcapfile.IsCapture(start):
		if err := checkText(start); err != nil {
			return err
		}
		return w.readText(f, &fewZeros{Reader: in})
	}
	reader, err := pcapfile.NewReader(in, w.buffer)
	if errors.Is(err, pcapfile.ErrTruncated) {
		return errors.New("the file ends inside its header")
	} else if err != nil {
		return err
	}
	return w.readFrames(w.captureOf(f, reopen), reader, &atomic.Int64{})
}

type openFunc = func() (io.ReadCloser, error)

func (l *loader) opener(path string) openFunc {
	tree := l.tree // the evidence keeps the function, and must not keep the whole loader
	return func() (io.ReadCloser, error) { return tree.Open(path) }
}

// open returns a file's bytes, and a way to get them again if there is one.
func (w *worker) open(f *file) (raw io.ReadCloser, reopen openFunc, err error) {
	if f.path == Stdin {
		raw = io.NopCloser(w.Stdin)
	} else if raw, err = w.tree.Open(f.path); err != nil || f.regular {
		return raw, w.opener(f.path), err
	}
	if !w.KeepFrames {
		return raw, nil, nil
	}
	defer func(pipe io.Closer) { _ = pipe.Close() }(raw)
	if reopen, err = copyToTempFile(raw); err != nil {
		return nil, nil, fmt.Errorf("keeping a copy of the input: %w", err)
	}
	raw, err = reopen()
	return raw, reopen, err
}

// copyToTempFile copies a pipe to a file that has no name, and so is gone when the program ends.
func copyToTempFile(pipe io.Reader) (openFunc, error) {
	copied, err := namelessFile()
	if err != nil {
		return nil, err
	}
	size, err := io.Copy(copied, pipe)
	return func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(copied, 0, size)), nil }, err
}

// countingReader adds up the bytes read through it.
type countingReader struct {
	io.Reader
	total *atomic.Int64
}

func (c countingReader) Read(b []byte) (int, error) {
	n, err := c.Reader.Read(b)
	c.total.Add(int64(n))
	return n, err
}
