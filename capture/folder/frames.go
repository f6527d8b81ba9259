package folder

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"synpath/capture"
	"synpath/capture/linklayer"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
)

// captureFile is what the parts of one pcap or pcapng file add up to.
type captureFile struct {
	*file
	open openFunc

	mu         sync.Mutex
	sources    map[string]*capture.Source // by host: a merged file holds several
	interfaces []*pcapfile.Interface
	undecoded  map[packet.LinkType]int64
	encrypted  int64 // Wi-Fi frames
	readError  error // why the file ended early
}

// frameOrigin is where the frames of one of a file's interfaces belong.
type frameOrigin struct {
	iface  *pcapfile.Interface
	source *capture.Source
	name   []byte
	// rare is set for a link type that the fast decoder does not read.
	rare *linklayer.Decoder
}

func newOrigin(iface *pcapfile.Interface, source *capture.Source, name string) frameOrigin {
	origin := frameOrigin{iface: iface, source: source, name: []byte(name)}
	if linklayer.Supported(iface.Link) {
		origin.rare = &linklayer.Decoder{}
	}
	return origin
}

func canDecode(link packet.LinkType) bool { return link.Supported() || linklayer.Supported(link) }

func (l *loader) captureOf(f *file, open openFunc) *captureFile {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.captures[f] == nil {
		l.captures[f] = &captureFile{
			file: f, open: open, sources: map[string]*capture.Source{}, undecoded: map[packet.LinkType]int64{},
		}
	}
	return l.captures[f]
}

// hostAndInterface returns the host that an interface's name gives, if any, and the link's own name.
func hostAndInterface(iface *pcapfile.Interface) (host, name string) {
	host, name, merged := splitInterface(iface.Name)
	switch {
	case name == "any" || name == "-":
		return host, ""
	case name == "" && iface.Index > 0 && !merged && iface.Link != packet.LinkCooked2: // whose frames tell their link
		return host, "#" + strconv.Itoa(iface.Index)
	}
	return host, name
}

func (c *captureFile) originOf(collector *capture.Collector, iface *pcapfile.Interface) frameOrigin {
	host, name := hostAndInterface(iface)
	if host == "" || c.hostGiven {
		host = c.host
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sources[host] == nil {
		source := &capture.Source{Host: collector.Host(host), Path: c.path, Open: c.open, Iface: c.iface}
		source.Namespace = source.Host.Namespace(c.namespace)
		if source.Iface == "" && (iface.Link == packet.LinkCooked || iface.Link == packet.LinkCooked2) {
			source.Iface = "any"
		}
		if iface.Link == linklayer.PFLog { // it holds only what a rule logs, from every interface
			source.Excerpt, source.Iface = true, "any"
		}
		c.sources[host] = collector.AddSource(source)
	}
	return newOrigin(iface, c.sources[host], name)
}

// decode reads a frame, and fills in what only its file knows.
func (l *frameOrigin) decode(decoder *packet.Decoder, frame *pcapfile.Frame) *packet.Packet {
	var p *packet.Packet
	if l.rare != nil {
		p = l.rare.Decode(decoder, frame.Interface.Link, frame.Data, frame.WireLen)
	} else {
		p = decoder.Decode(frame.Interface.Link, frame.Data, frame.WireLen)
	}
	if len(l.name) > 0 && len(p.IfName) == 0 {
		p.IfName = l.name
	}
	if p.Dir == packet.NoDirection {
		p.Dir = frame.Dir
	}
	return p
}

func (w *worker) readFrames(c *captureFile, reader *pcapfile.Reader, progress *atomic.Int64) error {
	const checkEvery = 1 << 8
	var (
		origins   []frameOrigin // by the interface's index
		undecoded = map[packet.LinkType]int64{}
		reported  = reader.Offset()
	)
	for count := 1; ; count++ {
		batch, err := reader.NextBatch()
		if err != nil {
			progress.Add(reader.Offset() - reported)
			c.partEnded(reader.Interfaces, origins, undecoded, err)
			return reader.CheckBoundary()
		}
		iface := batch.Interface
		if iface.Index >= len(origins) {
			origins = append(origins, make([]frameOrigin, iface.Index+1-len(origins))...)
		}
		at := &origins[iface.Index]
		if at.iface != iface {
			*at = c.originOf(w.collector, iface)
		}
		if !canDecode(iface.Link) {
			undecoded[iface.Link] += int64(len(batch.Frames))
		}
		w.record(at, batch)
		if count%checkEvery == 0 {
			if err := w.interrupted(); err != nil {
				return err
			}
			progress.Add(reader.Offset() - reported)
			reported = reader.Offset()
		}
	}
}

func (w *worker) record(at *frameOrigin, batch *pcapfile.Batch) {
	w.recorder.Use(at.source)
	var frame pcapfile.Frame
	for i := 0; i < len(batch.Frames); i++ {
		if skimmed := w.decoder.Skim(at.iface.Link, batch.Buffer, batch.Frames[i:], w.segments[:]); skimmed > 0 {
			w.recorder.AddSegments(at.name, batch.Buffer, w.segments[:skimmed], func(j int) *packet.Packet {
				batch.Frame(i+j, &frame)
				return at.decode(&w.decoder, &frame)
			})
			i += skimmed
		}
		if i < len(batch.Frames) {
			batch.Frame(i, &frame)
			if p := at.decode(&w.decoder, &frame); at.rare != nil && at.rare.Blocked != nil {
				w.recorder.AddLogged(frame.Time, p, at.rare.Blocked)
			} else {
				w.recorder.Add(frame.Time, p)
			}
		}
	}
}

func (c *captureFile) partEnded(
	interfaces []*pcapfile.Interface, origins []frameOrigin, undecoded map[packet.LinkType]int64, readError error,
) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, origin := range origins {
		if origin.rare != nil {
			c.encrypted += origin.rare.Encrypted
		}
	}
	c.interfaces = append(c.interfaces, interfaces...)
	for linkType, count := range undecoded {
		c.undecoded[linkType] += count
	}
	if !errors.Is(readError, io.EOF) {
		c.readError = readError
	}
}

// finish completes the file's sources once every part is read, and reports what was wrong with it.
func (c *captureFile) finish(collector *capture.Collector) error {
	names := map[*capture.Source]string{}
	for _, iface := range c.interfaces {
		at := c.originOf(collector, iface)
		if known, ok := names[at.source]; !ok {
			names[at.source] = string(at.name)
		} else if known != string(at.name) {
			names[at.source] = ""
		}
		at.source.Filter = cmp.Or(at.source.Filter, iface.Filter)
		at.source.Dropped += iface.Dropped
		extendTimes(at.source, iface.Start, iface.Stop)
	}
	c.reportShortSnapshot(collector)
	var packets int64
	for source, name := range names {
		source.Iface = cmp.Or(name, source.Iface)
		packets += source.Packets
		if source.Dropped > 0 {
			collector.Notice(source.Host.Name, "the kernel dropped %d packets before %s got them",
				source.Dropped, displayPath(c.path))
		}
	}
	return c.reportProblems(collector, packets)
}

func (c *captureFile) reportShortSnapshot(collector *capture.Collector) {
	const throughTCPHeader = 14 + 40 + 20 // with Ethernet and IPv6
	for _, iface := range c.interfaces {
		if iface.SnapLen > 0 && iface.SnapLen < throughTCPHeader {
			collector.Notice(c.host, "%s keeps only %d bytes of each packet, and one whose headers are cut cannot be followed: "+
				"capture with -s 256",
				displayPath(c.path), iface.SnapLen)
			return
		}
	}
}

func (c *captureFile) reportProblems(collector *capture.Collector, packets int64) error {
	if packets == 0 && len(c.interfaces) == 1 && !canDecode(c.interfaces[0].Link) {
		c.undecoded[c.interfaces[0].Link] = 0
	}
	if c.encrypted > 0 {
		for _, source := range c.sources {
			source.Excerpt = true
		}
		collector.Notice(c.host, "%s: %d Wi-Fi frames are encrypted, and cannot be read. Capture on the wireless interface "+
			"without monitor mode, or decrypt the file with airdecap-ng", displayPath(c.path), c.encrypted)
	}
	for linkType, count := range c.undecoded {
		if count == packets {
			return fmt.Errorf("cannot decode link type %d: capture on an Ethernet or IP interface, or with tcpdump -i any",
				linkType)
		}
		collector.Notice(c.host, "%s: %d packets of link type %d cannot be decoded", displayPath(c.path), count, linkType)
	}
	switch {
	case c.readError == nil && len(c.interfaces) == 0:
		h := collector.Host(c.host)
		collector.AddSource(&capture.Source{Host: h, Namespace: h.Namespace(c.namespace), Path: c.path, Open: c.open})
	case c.readError == nil:
	case packets == 0 && (len(c.interfaces) == 0 || !errors.Is(c.readError, pcapfile.ErrTruncated)):
		return c.readError
	default:
		collector.Notice(c.host, "%s is %v; it was read up to packet %d",
			displayPath(c.path), describeReadError(c.readError), packets)
	}
	return nil
}

// withdraw takes back the sources of a file that gave no packet, since they would be evidence that none came.
func (c *captureFile) withdraw() {
	for _, source := range c.sources {
		source.Host.Sources = slices.DeleteFunc(source.Host.Sources, func(s *capture.Source) bool { return s == source })
		if ns := source.Namespace; ns != nil {
			ns.Sources = slices.DeleteFunc(ns.Sources, func(s *capture.Source) bool { return s == source })
		}
	}
}

func describeReadError(err error) error {
	if _, damaged := errors.AsType[*pcapfile.DamageError](err); damaged || errors.Is(err, pcapfile.ErrTruncated) {
		return err
	}
	return fmt.Errorf("unreadable from some point on (%w)", err)
}
