package report

import (
	"cmp"
	"errors"
	"iter"
	"slices"

	"synpath/capture"
	"synpath/capture/folder"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/correlate"
)

// flowFrame is a frame of a selected flow. It is valid until the next one of its file is read.
type flowFrame struct {
	source *capture.Source
	frame  *pcapfile.Frame
	packet *packet.Packet
	time   int64            // corrected for its host's clock
	number int              // of its flow
	match  *correlate.Match // set only while it is visited
	back   bool
}

// captureFile yields the selected frames of one file.
type captureFile struct {
	sources []*capture.Source
	// head is the next frame. Until the file is opened, it has only a time, which no frame of the file is ahead of.
	head flowFrame
	next func() (struct{}, bool)
	stop func()
	err  error
}

// offset returns how far a host's clock is ahead of the reference, in nanoseconds.
func (a *Analysis) offset(h *capture.Host) int64 {
	if clock := a.Result.Clocks[h.Index]; clock.Known {
		return int64(clock.Offset)
	}
	return 0
}

// mergeFrames visits the selected frames of all files by corrected time. It holds one frame of each, and opens a file
// only when its time has come, so that a long run of rotated files costs no more than one.
func mergeFrames(a *Analysis, index *correlate.Locator, visit func(*flowFrame) error) error {
	files := captureFiles(a)
	defer func() {
		for _, file := range files {
			if file.stop != nil {
				file.stop()
			}
		}
	}()
	for len(files) > 0 {
		file := files[0]
		if file.next == nil {
			file.next, file.stop = iter.Pull(file.frames(a, index))
		} else {
			file.head.match = index.Match(file.head.number)
			if err := visit(&file.head); err != nil {
				return err
			}
		}
		if _, more := file.next(); !more {
			if file.err != nil {
				return file.err
			}
			files = files[1:]
			continue
		}
		ahead, _ := slices.BinarySearchFunc(files[1:], file, byHeadTime)
		copy(files, files[1:ahead+1])
		files[ahead] = file
	}
	return nil
}

func byHeadTime(a, b *captureFile) int { return cmp.Compare(a.head.time, b.head.time) }

func captureFiles(a *Analysis) (files []*captureFile) {
	byPath := map[string]*captureFile{}
	for _, h := range a.Evidence.Hosts {
		for _, source := range h.Sources {
			first, file := source.First-a.offset(h), byPath[source.Path]
			if file == nil {
				file = &captureFile{head: flowFrame{time: first}}
				files, byPath[source.Path] = append(files, file), file
			}
			file.sources, file.head.time = append(file.sources, source), min(file.head.time, first)
		}
	}
	slices.SortStableFunc(files, byHeadTime)
	return files
}

var errStopped = errors.New("stopped")

// frames yields each time that it has set head.
func (c *captureFile) frames(a *Analysis, index *correlate.Locator) iter.Seq[struct{}] {
	alone := &capture.Evidence{Hosts: []*capture.Host{{Sources: c.sources}}, VXLANPorts: a.Evidence.VXLANPorts}
	return func(yield func(struct{}) bool) {
		c.err = folder.EachFrame(alone, func(source *capture.Source, frame *pcapfile.Frame, p *packet.Packet) error {
			if number, back := index.Find(source.Host, frame.Time, p); number != 0 {
				c.head = flowFrame{source, frame, p, frame.Time - a.offset(source.Host), number, nil, back}
				if !yield(struct{}{}) {
					return errStopped
				}
			}
			return nil
		})
	}
}
