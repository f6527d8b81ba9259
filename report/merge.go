package report

import (
	"cmp"
	"errors"
	"slices"

	"synpath/capture"
	"synpath/capture/folder"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/correlate"
)

// flowFrame is a frame of a selected flow. It is valid only while it is visited.
type flowFrame struct {
	source *capture.Source
	iface  string
	frame  pcapfile.Frame
	packet packet.Packet
	time   int64 // corrected for its host's clock
	number int   // of its flow
	match  *correlate.Match
	back   bool
}

// frameBatch is some of a file's selected frames, in order. bytes holds their data.
type frameBatch struct {
	frames []flowFrame
	bytes  []byte
}

// A batch is large enough that handing it over costs little, and small enough that hundreds of files can each have some.
const (
	batchFrames    = 128
	batchBytes     = 32 << 10
	batchesPerFile = 3
)

// captureFile is one file, which a goroutine of its own reads ahead.
type captureFile struct {
	sources []*capture.Source
	// time is that of the next frame. Until the file is opened, it is one that no frame of the file is ahead of.
	time       int64
	batch      *frameBatch
	next       int // in batch
	full, free chan *frameBatch
	err        error // set when full is closed
}

// offset returns how far a host's clock is ahead of the reference, in nanoseconds.
func (a *Analysis) offset(h *capture.Host) int64 {
	if clock := a.Result.Clocks[h.Index]; clock.Known {
		return int64(clock.Offset)
	}
	return 0
}

// mergeFrames visits the selected frames of all files by corrected time. It opens a file only when its time has come,
// so that a long run of rotated files costs no more than one.
func mergeFrames(a *Analysis, index *correlate.Locator, visit func(*flowFrame) error) error {
	stop := make(chan struct{})
	defer close(stop)
	for files := captureFiles(a); len(files) > 0; {
		file := files[0]
		if file.full == nil {
			file.full, file.free = make(chan *frameBatch, batchesPerFile), make(chan *frameBatch, batchesPerFile)
			go file.read(a, index, stop)
		} else {
			f := &file.batch.frames[file.next]
			f.match = index.Match(f.number)
			if err := visit(f); err != nil {
				return err
			}
		}
		if !file.advance() {
			if file.err != nil {
				return file.err
			}
			files[0], files = nil, files[1:]
			continue
		}
		ahead, _ := slices.BinarySearchFunc(files[1:], file, byTime)
		copy(files, files[1:ahead+1])
		files[ahead] = file
	}
	return nil
}

// advance moves to the next frame, and reports whether there is one.
func (c *captureFile) advance() bool {
	if c.next++; c.batch == nil || c.next == len(c.batch.frames) {
		if c.batch != nil {
			c.free <- c.batch
		}
		if c.batch, c.next = <-c.full, 0; c.batch == nil {
			return false
		}
	}
	c.time = c.batch.frames[c.next].time
	return true
}

func byTime(a, b *captureFile) int { return cmp.Compare(a.time, b.time) }

func captureFiles(a *Analysis) (files []*captureFile) {
	byPath := map[string]*captureFile{}
	for _, h := range a.Evidence.Hosts {
		for _, source := range h.Sources {
			first, file := source.First-a.offset(h), byPath[source.Path]
			if file == nil {
				file = &captureFile{time: first}
				files, byPath[source.Path] = append(files, file), file
			}
			file.sources, file.time = append(file.sources, source), min(file.time, first)
		}
	}
	slices.SortStableFunc(files, byTime)
	return files
}

var errStopped = errors.New("stopped")

// read sends the selected frames to full, until the file ends or stop is closed.
func (c *captureFile) read(a *Analysis, index *correlate.Locator, stop <-chan struct{}) {
	defer close(c.full)
	for range batchesPerFile - 1 {
		c.free <- &frameBatch{}
	}
	batch := &frameBatch{}
	alone := &capture.Evidence{Hosts: []*capture.Host{{Sources: c.sources}}, VXLANPorts: a.Evidence.VXLANPorts}
	c.err = folder.EachFrame(alone, func(source *capture.Source, frame *pcapfile.Frame, p *packet.Packet) error {
		number, back := index.Find(source.Host, frame.Time, p)
		if number == 0 {
			return nil
		}
		f := batch.add(frame, p)
		f.source, f.iface, f.time, f.number, f.back = source, source.IfaceOf(&p.Link), frame.Time-a.offset(source.Host), number,
			back
		if len(batch.frames) < batchFrames && len(batch.bytes) < batchBytes {
			return nil
		}
		c.full <- batch // it has room for every batch
		select {
		case batch = <-c.free:
			batch.frames, batch.bytes = batch.frames[:0], batch.bytes[:0]
			return nil
		case <-stop:
			return errStopped
		}
	})
	if c.err == nil && len(batch.frames) > 0 {
		c.full <- batch
	}
}

// add copies a frame and its packet, whose bytes the reader is about to use again.
func (b *frameBatch) add(frame *pcapfile.Frame, p *packet.Packet) *flowFrame {
	keep := func(data []byte) []byte {
		b.bytes = append(b.bytes, data...)
		return b.bytes[len(b.bytes)-len(data):]
	}
	b.frames = slices.Grow(b.frames, 1)[:len(b.frames)+1]
	f := &b.frames[len(b.frames)-1]
	f.frame, f.packet = *frame, *p
	f.frame.Data, f.packet.Question, f.packet.IfName = keep(frame.Data), keep(p.Question), nil
	return f
}
