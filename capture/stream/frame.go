// Package stream is the protocol between synpath and its agent: frames of a kind byte, a length and a body, on the
// agent's standard input and output.
package stream

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
)

const (
	headerLen = 5
	maxBody   = 4 << 20
	// ChunkLen is how much of a file, or of a run of packets, goes in one frame.
	ChunkLen = 64 << 10
)

var le = binary.LittleEndian

// Writer sends frames. It is safe for concurrent use.
type Writer struct {
	mu     sync.Mutex
	out    io.Writer
	buffer []byte
}

// NewWriter returns a Writer that makes one write to out for each frame.
func NewWriter(out io.Writer) *Writer { return &Writer{out: out} }

// Send writes a frame whose body is the parts, one after the other.
func (w *Writer) Send(kind Kind, parts ...[]byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.buffer = append(w.buffer[:0], byte(kind), 0, 0, 0, 0)
	for _, part := range parts {
		w.buffer = append(w.buffer, part...)
	}
	le.PutUint32(w.buffer[1:], uint32(len(w.buffer)-headerLen))
	_, err := w.out.Write(w.buffer)
	return err
}

// SendJSON writes a frame whose body is the message.
func (w *Writer) SendJSON(kind Kind, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return w.Send(kind, body)
}

// SendFile writes a state file, in as many frames as it takes. An empty one takes one.
func (w *Writer) SendFile(name string, content []byte) error {
	for {
		size := min(len(content), ChunkLen)
		if err := w.Send(KindFile, []byte(name), []byte{0}, content[:size]); err != nil || size == len(content) {
			return err
		}
		content = content[size:]
	}
}

// InnerFile returns the name under which a file of another namespace than the host's own is sent.
func InnerFile(namespace uint32, name string) string { return fmt.Sprint(namespace, "/", name) }

// Reader receives frames.
type Reader struct {
	in   *bufio.Reader
	body []byte
}

// NewReader returns a Reader of in.
func NewReader(in io.Reader) *Reader { return &Reader{in: bufio.NewReader(in)} }

// Next returns the next frame. Its body is valid until the next call.
func (r *Reader) Next() (Kind, []byte, error) {
	var header [headerLen]byte
	if _, err := io.ReadFull(r.in, header[:]); err != nil {
		return 0, nil, err
	}
	kind, size := Kind(header[0]), le.Uint32(header[1:])
	if kind == 0 || kind >= kindCount || size > maxBody {
		return 0, nil, fmt.Errorf("the stream is garbled at %q", header)
	}
	r.body = slices.Grow(r.body[:0], int(size))[:size]
	_, err := io.ReadFull(r.in, r.body)
	return kind, r.body, err
}
