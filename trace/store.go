package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/capture/stream"
)

// A host is not trusted to be modest.
const (
	maxStateBytes = 512 << 20
	maxLinks      = 1 << 16
	maxLinkName   = 32
)

var errSizeCap = errors.New("the size cap was reached")

// diskError is a failure on this machine, and not the host's.
type diskError struct{ error }

// store writes one host's folder. It is safe for concurrent use.
type store struct {
	room *atomic.Int64 // bytes left under the size cap, shared by all hosts

	mu         sync.Mutex
	dir        string
	filter     string
	discarded  bool
	stateBytes int
	links      map[uint32]*pcapfile.Interface
	parts      []part // the last is being written
	file       *os.File
	batch      bytes.Buffer
	writer     *pcapfile.Writer
	packets    int64
	lastTime   int64
	cut        bool // packets were turned away, so the capture is whole only up to lastTime
}

// part is one of a host's capture files.
type part struct {
	path string
	size int64
}

func newStore(dir string, room *atomic.Int64, filter string) *store {
	return &store{dir: dir, room: room, filter: filter, links: map[uint32]*pcapfile.Interface{}}
}

// addState takes the body of a KindFile frame.
func (s *store) addState(body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.discarded {
		return nil
	}
	name, content, _ := bytes.Cut(body, []byte{0})
	if !host.IsStateFile(string(name)) || !filepath.IsLocal(string(name)) {
		return fmt.Errorf("it sent a file that is no part of a capture: %.40q", name)
	}
	if s.stateBytes += len(body); s.stateBytes > maxStateBytes {
		return fmt.Errorf("it sent more than %d MB of state", maxStateBytes>>20)
	}
	file, err := s.create(string(name), os.O_APPEND)
	if err == nil {
		_, err = file.Write(content)
		if err = errors.Join(err, file.Close()); err != nil {
			_ = os.Remove(file.Name()) // half a rule set would mislead
		}
	}
	return onDisk(err)
}

func onDisk(err error) error {
	if err != nil {
		return diskError{err}
	}
	return nil
}

func (s *store) create(name string, flag int) (*os.File, error) {
	if err := os.MkdirAll(s.dir, dirMode); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(s.dir, name), os.O_WRONLY|os.O_CREATE|flag, fileMode)
}

func (s *store) addLink(link stream.Link) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.links) >= maxLinks || len(link.Name) > maxLinkName {
		return errors.New("it named too many interfaces, or too long a one")
	}
	// No interface has these in its name, and in a capture file they would set a host's name apart.
	name := strings.NewReplacer("/", "_", ":", "_", " ", "_").Replace(link.Name)
	s.links[link.Index] = &pcapfile.Interface{Link: packet.LinkCooked2, Name: name, Filter: s.filter}
	return nil
}

// beginPart closes the capture file, if one is open, and starts the next. Only the newest keep files stay.
func (s *store) beginPart(name string, keep int) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cut {
		return nil
	}
	if s.file != nil {
		err = s.file.Close()
	}
	for s.file = nil; len(s.parts) >= keep; s.parts = s.parts[1:] {
		err = errors.Join(err, os.Remove(s.parts[0].path))
		s.room.Add(s.parts[0].size)
	}
	if err == nil {
		s.file, err = s.create(name, os.O_EXCL)
	}
	if err != nil {
		return diskError{err}
	}
	s.parts = append(s.parts, part{path: s.file.Name()})
	s.writer, err = newPacketWriter(&s.batch, s.filter)
	return errors.Join(err, s.flush())
}

// newPacketWriter starts a capture file with one interface, without which tcpdump refuses a file that has no packets.
func newPacketWriter(out io.Writer, filter string) (*pcapfile.Writer, error) {
	writer, err := pcapfile.NewWriter(out)
	if err == nil {
		_, err = writer.Describe(&pcapfile.Interface{Link: packet.LinkCooked2, Name: "any", Filter: filter})
	}
	return writer, err
}

// addPackets takes the body of a KindPackets frame, and has it on the disk before it returns.
func (s *store) addPackets(body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil || s.cut {
		return nil
	}
	count, last := int64(0), s.lastTime
	err := stream.EachPacket(body, func(p *stream.Packet) error {
		link := s.links[p.IfIndex()]
		if link == nil {
			return errors.New("it sent a packet of an interface that it had not named")
		}
		count, last = count+1, p.Time
		return s.writer.Write(&pcapfile.Frame{Time: p.Time, Data: p.Data, WireLen: p.WireLen, Interface: link}, "")
	})
	if err == nil && s.room.Load() < int64(s.batch.Len()) {
		err = errSizeCap
	}
	if err == nil {
		err = s.flush()
	}
	if s.cut = err != nil; !s.cut {
		s.packets, s.lastTime = s.packets+count, last
	}
	return err
}

func (s *store) flush() error {
	defer s.batch.Reset()
	current := &s.parts[len(s.parts)-1]
	if _, err := s.file.Write(s.batch.Bytes()); err != nil {
		_ = s.file.Truncate(current.size) // so that the file ends with a whole packet
		return diskError{err}
	}
	current.size += int64(s.batch.Len())
	s.room.Add(-int64(s.batch.Len()))
	return nil
}

// progress returns how many packets were saved and, if later ones were turned away, the time of the last.
func (s *store) progress() (packets, cutAt int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cut {
		cutAt = max(s.lastTime, 1)
	}
	return s.packets, cutAt
}

// moveTo renames the host's folder. No capture file may be open yet.
func (s *store) moveTo(dir string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := os.Rename(s.dir, dir)
	if s.dir = dir; errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// discard removes the host's folder, for good.
func (s *store) discard() {
	_ = s.close() // the file is about to go
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = os.RemoveAll(s.dir) // at worst, some state stays
	s.parts, s.discarded = nil, true
}

func (s *store) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		err, s.file = s.file.Close(), nil
	}
	return onDisk(err)
}
