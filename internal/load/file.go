package load

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// A captureFile is written by gopacket, so that it shares no mistake with the reader that it tests.
type captureFile struct {
	writePacket func(gopacket.CaptureInfo, []byte) error
	snap        int
	closers     []func() error // from the disk upwards
	err         error          // the first failure, kept for close
}

func createCapture(path string, spec Spec) (*captureFile, error) {
	file, err := os.Create(path + string(spec.Format))
	if err != nil {
		return nil, err
	}
	c := &captureFile{snap: cmp.Or(spec.Snap, 262_144), closers: []func() error{file.Close}}
	if c.err = c.start(file, spec); c.err != nil {
		return nil, c.close()
	}
	return c, nil
}

func (c *captureFile) start(file *os.File, spec Spec) error {
	encoder, err := c.encode(file, spec.Format)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriterSize(encoder, 64<<10)
	c.closers = append(c.closers, buffer.Flush)
	link := layers.LinkTypeEthernet
	if spec.Cooked {
		link = layers.LinkTypeLinuxSLL2
	}
	if spec.Format != Pcapng {
		w := pcapgo.NewWriter(buffer)
		c.writePacket = w.WritePacket
		return w.WriteFileHeader(uint32(c.snap), link)
	}
	w, err := pcapgo.NewNgWriterInterface(buffer, pcapgo.NgInterface{Name: "eth0", LinkType: link, SnapLength: uint32(c.snap)},
		pcapgo.NgWriterOptions{})
	if err != nil {
		return err
	}
	c.writePacket, c.closers = w.WritePacket, append(c.closers, w.Flush)
	return nil
}

// encode returns the writer that turns a capture into what the format keeps on disk.
func (c *captureFile) encode(file *os.File, format Format) (w io.WriteCloser, err error) {
	switch format {
	case Gzip:
		w = gzip.NewWriter(file)
	case Zstd:
		w, err = zstd.NewWriter(file)
	case Text:
		tcpdump := exec.Command("tcpdump", "-nn", "-r", "-")
		tcpdump.Stdout = file
		if w, err = tcpdump.StdinPipe(); err == nil {
			err = tcpdump.Start()
			c.closers = append(c.closers, tcpdump.Wait)
		}
	default:
		return file, nil
	}
	if err == nil {
		c.closers = append(c.closers, w.Close)
	}
	return w, err
}

func (c *captureFile) write(when time.Time, frame []byte) {
	if c.err == nil {
		kept := frame[:min(len(frame), c.snap)]
		c.err = c.writePacket(gopacket.CaptureInfo{Timestamp: when, CaptureLength: len(kept), Length: len(frame)}, kept)
	}
}

func (c *captureFile) close() error {
	for _, finish := range slices.Backward(c.closers) {
		c.err = errors.Join(c.err, finish())
	}
	return c.err
}
