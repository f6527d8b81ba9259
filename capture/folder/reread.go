package folder

import (
	"errors"
	"fmt"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
)

// Visitor gets a frame and its decoded packet, which are valid only during the call. source.IfaceOf(&p.Link) names the
// interface as the flows' hops do.
type Visitor func(source *capture.Source, frame *pcapfile.Frame, p *packet.Packet) error

// EachFrame reads the evidence's capture files again, one after another, each in its own order. It passes over text.
func EachFrame(evidence *capture.Evidence, visit Visitor) error {
	var paths []string
	sources := map[string][]*capture.Source{}
	for _, host := range evidence.Hosts {
		for _, source := range host.Sources {
			if source.Text {
				continue
			}
			if sources[source.Path] == nil {
				paths = append(paths, source.Path)
			}
			sources[source.Path] = append(sources[source.Path], source)
		}
	}
	decoder, buffer := &packet.Decoder{ExtraVXLANPorts: evidence.VXLANPorts}, make([]byte, bufferSize)
	for _, path := range paths {
		if err := eachFrameOf(sources[path], decoder, buffer, visit); err != nil {
			return err
		}
	}
	return nil
}

// eachFrameOf reads the one file that the sources share.
func eachFrameOf(sources []*capture.Source, decoder *packet.Decoder, buffer []byte, visit Visitor) error {
	path := sources[0].Path
	if sources[0].Open == nil {
		return pathError(path, errors.New("a pipe cannot be read twice"))
	}
	raw, err := sources[0].Open()
	if err != nil {
		return pathError(path, err)
	}
	defer func() { _ = raw.Close() }()
	in, release, err := decompress(raw)
	if err != nil {
		return pathError(path, err)
	}
	defer release()
	reader, err := pcapfile.NewReader(in, buffer)
	if err != nil {
		return pathError(path, err)
	}
	var left int64 // a file that is still growing gives only the frames that were analysed
	for _, source := range sources {
		left += source.Packets
	}
	for origins := map[*pcapfile.Interface]*frameOrigin{}; left > 0; left-- {
		frame, err := reader.Next()
		if err != nil {
			return fmt.Errorf("%s has changed since it was read: %w", path, err)
		}
		at := origins[frame.Interface]
		if at == nil {
			at = originAmong(sources, frame.Interface)
			origins[frame.Interface] = at
		}
		if err := visit(at.source, frame, at.decode(decoder, frame)); err != nil {
			return err
		}
	}
	return nil
}

func originAmong(sources []*capture.Source, iface *pcapfile.Interface) *frameOrigin {
	host, name := hostAndInterface(iface)
	if host == "" {
		host = bareName(sources[0].Path)
	}
	for _, source := range sources {
		if source.Host.Name == host {
			return new(newOrigin(iface, source, name))
		}
	}
	return new(newOrigin(iface, sources[0], name))
}
