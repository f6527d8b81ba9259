package pcapfile

import (
	"bytes"
	"io"
	"math"
	"net/netip"

	"synpath/capture/packet"
)

// Writer writes pcapng with nanosecond times. Each block is one Write, so an unbuffered file is whole after a crash.
type Writer struct {
	out        io.Writer
	block      []byte
	interfaces map[interfaceKey]uint32
}

type interfaceKey struct {
	link packet.LinkType
	name string
}

// NewWriter writes the section header.
func NewWriter(out io.Writer) (*Writer, error) { return newWriter(out, "") }

// reportProgram is named as the writer of a file that only repeats the packets of others.
const reportProgram = "synpath -o pcapng"

// NewReportWriter is NewWriter for a file that IsReport will know.
func NewReportWriter(out io.Writer) (*Writer, error) { return newWriter(out, reportProgram) }

// IsReport reports whether NewReportWriter began the file.
func IsReport(file io.Reader) bool {
	var header bytes.Buffer
	_, _ = NewReportWriter(&header) // a Buffer takes all
	start := make([]byte, header.Len())
	_, err := io.ReadFull(file, start)
	return err == nil && bytes.Equal(start, header.Bytes())
}

func newWriter(out io.Writer, program string) (*Writer, error) {
	const majorVersion, unknownLength = 1, math.MaxUint64
	w := &Writer{out: out, interfaces: map[interfaceKey]uint32{}}
	w.begin(blockSection, byteOrderMagic, majorVersion)
	if w.block = le.AppendUint64(w.block, unknownLength); program != "" {
		w.option(optionProgram, []byte(program))
		w.option(0, nil)
	}
	return w, w.end()
}

// Describe adds an interface, unless one of that name and link type is there. Write does so too, so only an interface
// without frames needs it.
func (w *Writer) Describe(iface *Interface) (index uint32, err error) {
	const nanoseconds = 9
	key := interfaceKey{iface.Link, iface.Name}
	index, described := w.interfaces[key]
	if described {
		return index, nil
	}
	index = uint32(len(w.interfaces))
	w.interfaces[key] = index
	w.begin(blockInterface, uint32(iface.Link), 0)
	if iface.Name != "" {
		w.option(optionName, []byte(iface.Name))
	}
	if iface.Filter != "" {
		w.option(optionFilter, []byte("\x00"+iface.Filter))
	}
	w.option(optionResolution, []byte{nanoseconds})
	w.option(0, nil)
	return index, w.end()
}

// Write adds a frame, with a comment if that is not empty.
func (w *Writer) Write(frame *Frame, comment string) error {
	return w.WriteCommented(frame, []byte(comment))
}

// WriteCommented is Write for a comment that is built in a buffer.
func (w *Writer) WriteCommented(frame *Frame, comment []byte) error {
	index, err := w.Describe(frame.Interface)
	if err != nil {
		return err
	}
	w.begin(blockPacket, index, uint32(frame.Time>>32), uint32(frame.Time), uint32(len(frame.Data)),
		uint32(max(frame.WireLen, len(frame.Data))))
	w.appendPadded(frame.Data)
	if frame.Dir != packet.NoDirection {
		flags := [...]byte{packet.In: flagInbound, packet.Transit: flagInbound | flagPromiscuous, packet.Out: flagOutbound}
		w.option(optionFlags, []byte{flags[frame.Dir], 0, 0, 0})
	}
	if len(comment) > 0 {
		w.option(optionComment, comment)
	}
	if frame.Dir != packet.NoDirection || len(comment) > 0 {
		w.option(0, nil)
	}
	return w.end()
}

// WriteName adds a name-resolution record.
func (w *Writer) WriteName(addr netip.Addr, name string) error {
	const recordIPv4, recordIPv6 = 1, 2
	kind := uint16(recordIPv6)
	if addr.Is4() {
		kind = recordIPv4
	}
	w.begin(blockNames)
	w.option(kind, append(addr.AsSlice(), name+"\x00"...))
	w.option(0, nil)
	return w.end()
}

// WriteStatistics adds the interface's Start, Stop and Dropped.
func (w *Writer) WriteStatistics(iface *Interface) error {
	index, err := w.Describe(iface)
	if err != nil {
		return err
	}
	w.begin(blockStatistics, index, uint32(iface.Stop>>32), uint32(iface.Stop))
	w.option(optionStart, le.AppendUint32(le.AppendUint32(nil, uint32(iface.Start>>32)), uint32(iface.Start)))
	w.option(optionStop, le.AppendUint32(le.AppendUint32(nil, uint32(iface.Stop>>32)), uint32(iface.Stop)))
	w.option(optionDropped, le.AppendUint64(nil, uint64(iface.Dropped)))
	w.option(0, nil)
	return w.end()
}

func (w *Writer) begin(kind uint32, words ...uint32) {
	w.block = le.AppendUint32(le.AppendUint32(w.block[:0], kind), 0)
	for _, word := range words {
		w.block = le.AppendUint32(w.block, word)
	}
}

func (w *Writer) option(code uint16, value []byte) {
	value = value[:min(len(value), math.MaxUint16)]
	w.block = le.AppendUint16(le.AppendUint16(w.block, code), uint16(len(value)))
	w.appendPadded(value)
}

func (w *Writer) appendPadded(b []byte) {
	w.block = append(append(w.block, b...), make([]byte, padded(len(b))-len(b))...)
}

func (w *Writer) end() error {
	size := uint32(len(w.block) + 4)
	le.PutUint32(w.block[4:], size)
	w.block = le.AppendUint32(w.block, size)
	_, err := w.out.Write(w.block)
	return err
}
