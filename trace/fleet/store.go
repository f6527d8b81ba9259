package fleet

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/capture/stream"
)

// These limits keep a broken or hostile host from filling the disk or the memory.
const (
	maxStateBytes = 512 << 20
	maxLinks      = 1 << 16
	maxLinkName   = 32
	maxNamespaces = 4096
)

var errSizeCap = errors.New("the size cap was reached")

// diskError is a failure on this machine, and not the host's.
type diskError struct{ error }

// store writes one host's folder. It is safe for concurrent use.
type store struct {
	bytesLeft *atomic.Int64 // under the size cap, shared by all hosts

	mu         sync.Mutex
	dir        string
	filter     string
	discarded  bool
	stateBytes int
	links      map[uint32]*pcapfile.Interface
	namespaces map[uint32]bool   // that have state files
	inner      map[uint32]*store // of the namespaces that have packets
	files      []captureFile     // the last is being written
	file       *os.File
	batch      bytes.Buffer
	writer     *pcapfile.Writer
	packets    int64
	lastTime   int64
	truncated  bool // later packets were not saved, so the capture is whole only up to lastTime
}

// captureFile is one of a host's capture files.
type captureFile struct {
	path string
	size int64
}

func newStore(dir string, bytesLeft *atomic.Int64, filter string) *store {
	return &store{
		dir: dir, bytesLeft: bytesLeft, filter: filter,
		links: map[uint32]*pcapfile.Interface{}, namespaces: map[uint32]bool{}, inner: map[uint32]*store{},
	}
}

// addState takes the body of a KindFile frame.
func (s *store) addState(body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.discarded {
		return nil
	}
	name, content, _ := bytes.Cut(body, []byte{0})
	path, ok := s.pathOf(string(name))
	if !ok {
		return fmt.Errorf("it sent a file that is no part of a capture: %.40q", name)
	}
	if s.stateBytes += len(body); s.stateBytes > maxStateBytes {
		return fmt.Errorf("it sent more than %d MB of state", maxStateBytes>>20)
	}
	file, err := s.create(path, os.O_APPEND)
	if err == nil {
		_, err = file.Write(content)
		if err = errors.Join(err, file.Close()); err != nil {
			_ = os.Remove(file.Name()) // half a rule set would mislead
		}
	}
	return asDiskError(err)
}

// pathOf returns where a state file goes in the host's folder. It refuses any other name.
func (s *store) pathOf(name string) (path string, ok bool) {
	idText, file, isInner := strings.Cut(name, "/")
	if !isInner {
		return name, host.IsStateFile(name)
	}
	id, err := strconv.ParseUint(idText, 10, 32)
	s.namespaces[uint32(id)] = true
	isKnown := host.IsStateFile(file) || file == host.NamespaceFile
	return filepath.Join(namespaceDir(uint32(id)), file), err == nil && isKnown && len(s.namespaces) <= maxNamespaces
}

func namespaceDir(id uint32) string { return filepath.Join(host.NamespacesDir, fmt.Sprint(id)) }

// inNamespace calls do with the store of a namespace's packets. The host's own namespace is 0.
func (s *store) inNamespace(id uint32, do func(*store) error) error {
	if id == 0 {
		return do(s)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return nil
	}
	if s.inner[id] == nil {
		if len(s.inner) == stream.MaxInnerCaptures {
			return errors.New("it sent packets of too many namespaces")
		}
		s.inner[id] = newStore(filepath.Join(s.dir, namespaceDir(id)), s.bytesLeft, s.filter)
		if err := s.inner[id].beginFile(filepath.Base(s.file.Name()), 1); err != nil {
			return err
		}
	}
	return do(s.inner[id])
}

func asDiskError(err error) error {
	if err != nil {
		return diskError{err}
	}
	return nil
}

func (s *store) create(name string, flag int) (*os.File, error) {
	if err := os.MkdirAll(filepath.Join(s.dir, filepath.Dir(name)), dirMode); err != nil {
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

// beginFile closes the capture file, if one is open, and starts the next. Only the newest keep files stay.
func (s *store) beginFile(name string, keep int) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.truncated {
		return nil
	}
	if s.file != nil {
		err = s.file.Close()
	}
	for s.file = nil; len(s.files) >= keep; s.files = s.files[1:] {
		err = errors.Join(err, os.Remove(s.files[0].path))
		s.bytesLeft.Add(s.files[0].size)
	}
	if err == nil {
		s.file, err = s.create(name, os.O_EXCL)
	}
	if err != nil {
		return diskError{err}
	}
	s.files = append(s.files, captureFile{path: s.file.Name()})
	s.writer, err = NewPacketWriter(&s.batch, s.filter)
	return errors.Join(err, s.flush())
}

// NewPacketWriter starts a capture file with one interface, without which tcpdump refuses a file that has no packets.
func NewPacketWriter(out io.Writer, filter string) (*pcapfile.Writer, error) {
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
	if s.file == nil || s.truncated {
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
	if err == nil && s.bytesLeft.Load() < int64(s.batch.Len()) {
		err = errSizeCap
	}
	if err == nil {
		err = s.flush()
	}
	if s.truncated = err != nil; !s.truncated {
		s.packets, s.lastTime = s.packets+count, last
	}
	return err
}

func (s *store) flush() error {
	defer s.batch.Reset()
	current := &s.files[len(s.files)-1]
	if _, err := s.file.Write(s.batch.Bytes()); err != nil {
		_ = s.file.Truncate(current.size) // so that the file ends with a whole packet
		return diskError{err}
	}
	current.size += int64(s.batch.Len())
	s.bytesLeft.Add(-int64(s.batch.Len()))
	return nil
}

// progress returns how many packets were saved and, if later ones were not saved, the time of the last.
func (s *store) progress() (packets, cutAt int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.truncated {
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

// discard removes the host's folder, and ignores whatever the host sends later.
func (s *store) discard() {
	_ = s.close() // the file is about to go
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = os.RemoveAll(s.dir) // at worst, some state stays
	s.files, s.discarded = nil, true
}

// reset removes the host's folder, to fill it again.
func (s *store) reset() {
	_ = s.close() // the file is about to go
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = os.RemoveAll(s.dir) // if it stays, beginFile fails
	s.files, s.stateBytes, s.packets, s.lastTime, s.truncated = nil, 0, 0, 0, false
	clear(s.links)
	clear(s.namespaces)
	clear(s.inner)
}

func (s *store) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		err, s.file = s.file.Close(), nil
	}
	for _, inner := range s.inner {
		err = errors.Join(err, inner.close())
	}
	return asDiskError(err)
}
