package report

import (
	"fmt"
	"io"
	"maps"
	"net/netip"
	"runtime/debug"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/correlate"
	"synpath/diagnose"
	"synpath/internal/phrase"
)

// checkFrames returns an error if some of the evidence has no packets to write.
func checkFrames(a *Analysis) error {
	for _, h := range a.Evidence.Hosts {
		for _, source := range h.Sources {
			if source.Text {
				return fmt.Errorf("cannot write pcapng: %s is text, which holds no packets; capture with tcpdump -w instead",
					source.Path)
			}
		}
	}
	return nil
}

// exporter writes the selected flows' packets from all hosts as one file.
type exporter struct {
	*builder
	out          *pcapfile.Writer
	note         []byte // the comment being written
	explanations map[*correlate.Path]diagnose.Explanation
	// lastLink serves for a host that has no packets, since tcpdump reads only files of one link type.
	lastLink   packet.LinkType
	interfaces map[exportedLink]*pcapfile.Interface
	// firstInterfaces holds one interface of each source, to carry the times that it started and stopped.
	firstInterfaces map[*capture.Source]*pcapfile.Interface
}

type exportedLink struct {
	source *capture.Source
	iface  string
	link   packet.LinkType
}

const exportGCPercent = 5

func writePcapng(w io.Writer, analysis *Analysis, clean *sanitizer) error {
	if err := checkFrames(analysis); err != nil {
		return err
	}
	out, err := pcapfile.NewReportWriter(w)
	if err != nil {
		return err
	}
	e := &exporter{
		builder: &builder{Analysis: analysis, clean: clean}, out: out,
		explanations: map[*correlate.Path]diagnose.Explanation{}, interfaces: map[exportedLink]*pcapfile.Interface{},
		lastLink: packet.LinkRaw, firstInterfaces: map[*capture.Source]*pcapfile.Interface{},
	}
	// What the export adds to the heap is small and short-lived. By default it could double the memory of the analysis.
	defer debug.SetGCPercent(debug.SetGCPercent(exportGCPercent))
	addresses := map[capture.Addr]bool{}
	index := analysis.Result.Locator(func(flow *correlate.Flow, _ *correlate.Path) { addAddresses(addresses, flow) })
	if err := e.writeNames(addresses); err != nil {
		return err
	}
	if err := mergeFrames(analysis, index, e.writeFrame); err != nil {
		return err
	}
	return e.writeCaptureTimes()
}

func (e *exporter) writeNames(all map[capture.Addr]bool) error {
	for _, addr := range slices.SortedFunc(maps.Keys(all), capture.Addr.Compare) {
		if name := e.name(addr); isSpecific(name) {
			if err := e.out.WriteName(e.clean.addr(addr.IP()), resolvedName(e.clean.render(name))); err != nil {
				return err
			}
		}
	}
	return nil
}

// resolvedName shortens a name to one word for Wireshark's address columns: "pod default/web on node-2" to pod/default/web.
func resolvedName(name string) string {
	if words := strings.Fields(name); len(words) > 1 && (words[0] == "pod" || words[0] == "service") {
		return words[0] + "/" + strings.TrimSuffix(words[1], ",")
	}
	return strings.NewReplacer("'s ", "/", " ", "-").Replace(strings.TrimPrefix(name, "the "))
}

func (e *exporter) writeFrame(f *flowFrame) error {
	frame, iface := &f.frame, f.iface
	hop := e.comment(f, iface)
	// The file has no host state, so it must carry what the state told: the interface's name, and the direction.
	if frame.Dir = f.packet.Dir; frame.Dir == packet.NoDirection && hop != nil {
		frame.Dir = hop.Dir
	}
	link := frame.Interface.Link
	if e.clean.redactor != nil {
		link, frame.Data, frame.WireLen = e.clean.redactor.Frame(&f.packet, link)
	}
	e.lastLink, frame.Time, frame.Interface = link, f.time, e.interfaceOf(exportedLink{f.source, iface, link})
	return e.out.WriteCommented(frame, e.note)
}

func (e *exporter) interfaceOf(key exportedLink) *pcapfile.Interface {
	iface := e.interfaces[key]
	if iface == nil {
		name := key.iface
		if name == "" {
			name = "any"
		}
		name = e.clean.text(key.source.Host.Name) + "/" + e.clean.text(key.source.Namespace.Qualify(name))
		iface = &pcapfile.Interface{Link: key.link, Name: name}
		if e.clean.redactor == nil {
			iface.Filter = key.source.Filter
		}
		if e.interfaces[key] = iface; e.firstInterfaces[key.source] == nil {
			e.firstInterfaces[key.source] = iface
		}
	}
	return iface
}

// writeCaptureTimes records how long each capture ran, since that is what makes a silent host or a missing reply evidence.
func (e *exporter) writeCaptureTimes() error {
	for _, h := range e.Evidence.Hosts {
		for _, source := range h.Sources {
			iface := e.firstInterfaces[source]
			if iface == nil {
				iface = e.interfaceOf(exportedLink{source, source.Iface, e.lastLink})
			}
			if source.Last != 0 {
				offset := e.offset(h)
				iface.Start, iface.Stop, iface.Dropped = source.First-offset, source.Last-offset, source.Dropped
			}
			if err := e.out.WriteStatistics(iface); err != nil {
				return err
			}
		}
	}
	return nil
}

// comment notes which flow a packet is of, which of its hops this is, and what changed on the way here.
func (e *exporter) comment(f *flowFrame, iface string) *correlate.Hop {
	flow, p := f.match.Flow, &f.packet
	hops, part := flow.Hops, "request"
	if f.back {
		hops, part = flow.ReplyHops, "reply"
	}
	e.note = appendInt(appendInt(e.note[:0], "flow ", f.match.Number), " (path ", f.match.Path.Number)
	e.write(", ", resultWords(flow), "): ")
	at := findHop(hops, f, iface)
	if at < 0 {
		e.write(part, " direction")
		return nil
	}
	later := p.Kind == packet.TCP && p.Flags&packet.SYN == 0 && (!f.back || flow.Reply != correlate.Reset)
	if later {
		e.write("later segment, ")
	}
	e.note = appendInt(appendInt(append(e.note, part...), " hop ", at+1), " of ", len(hops))
	if flow.Cutoff != nil && f.back && p.Flags&packet.RST != 0 {
		e.write("; reset before any answer")
	}
	if later {
		return &hops[at]
	}
	for _, change := range e.changes(f, at) {
		if !change.Was.IsZero() {
			change.Name = phrase.Join(", ", change.Name, phrase.F("was %s", change.Was))
		}
		e.write("; ", e.clean.render(change.phrase()))
	}
	return &hops[at]
}

func (e *exporter) write(texts ...string) {
	for _, text := range texts {
		e.note = append(e.note, text...)
	}
}

// findHop returns the index of the hop at the packet's place, or -1.
func findHop(hops []correlate.Hop, f *flowFrame, iface string) int {
	p, found := &f.packet, -1
	for i := range hops {
		hop := &hops[i]
		switch {
		case hop.Host != f.source.Host || hop.Namespace != f.source.Namespace:
		case hop.Iface != iface || hop.Tunnel.Kind != p.Tunnel.Kind:
		case p.Dir != packet.NoDirection && p.Dir.Received() != hop.Dir.Received():
		case !isEndpoint(hop.Src, p.Src, p.SrcPort) || !isEndpoint(hop.Dst, p.Dst, p.DstPort):
		case hop.TTL == p.TTL:
			return i
		case found < 0:
			found = i
		}
	}
	return found
}

func isEndpoint(endpoint capture.Endpoint, addr netip.Addr, port uint16) bool {
	return endpoint.Addr.IP() == addr && (endpoint.Port == port || endpoint.Port == 0 || port == 0)
}

func (e *exporter) changes(f *flowFrame, at int) (events []event) {
	flow, source := f.match.Flow, f.match.Path
	last := at == len(flow.Hops)-1 && flow.Outcome != correlate.ReplyLost
	if f.back {
		events = e.replyChanges(&flow.ReplyHops[max(at-1, 0)], &flow.ReplyHops[at])
		last = at == len(flow.ReplyHops)-1 && flow.Outcome == correlate.ReplyLost
	} else {
		for i, rewrite := range flow.Rewrites {
			if min(rewrite.Hop, len(flow.Hops)-1) == at {
				events = append(events, e.explainedRewrite(rewrite, e.explain(source), i))
			}
		}
		for _, rewrite := range flow.TunnelRewrites() {
			if rewrite.Hop == at {
				events = append(events, e.outerRewrite(rewrite))
			}
		}
		events = append(events, details(flow.Hops, at)...)
	}
	if last && flow.Outcome.Failed() && flow.Stall == nil {
		events = append(events, endEvent(flow, e.explain(source)))
	}
	return events
}

func (e *exporter) explain(source *correlate.Path) diagnose.Explanation {
	explanation, ok := e.explanations[source]
	if !ok {
		explanation = e.Diagnosis.Explain(source)
		e.explanations[source] = explanation
	}
	return explanation
}
