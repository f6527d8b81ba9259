package trace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"synpath/capture"
	"synpath/capture/agent"
	"synpath/capture/folder"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/correlate"
	"synpath/internal/shellword"
	"synpath/trace/fleet"
)

// keepOwnFlows takes every other client's packets, conntrack entries and drops out of the folder. On the way it has the
// hosts save the pods and containers that the command's flows touch.
func (t *tracer) keepOwnFlows(ctx context.Context) error {
	origin := t.adoptDelegated()
	m := &socketMatcher{run: t.Summary(), command: t.Run.Command, conntrack: conntrackOf(origin.Dir())}
	for _, dir := range namespaceDirs(origin) {
		m.conntrack = append(m.conntrack, conntrackOf(dir)...)
	}
	record := m.hostRecord(m.command.Host)
	m.captured = slices.Contains(t.Hosts, origin) && record.Failure == "" && record.Dropped == 0
	attempts := m.attempts()
	t.Run.UDPPorts = withUDPPorts(t.Run.UDPPorts, attempts)

	evidence, err := folder.Load(context.WithoutCancel(ctx), []string{AsInput(t.Dir)},
		folder.Options{UDPPorts: t.Run.UDPPorts})
	if err == nil {
		m.neighbours = evidence.Neighbours
		index := correlate.Correlate(evidence, correlate.Options{Keep: t.mayBeOwn(evidence, attempts)}).Index()
		own := m.choose(attempts, index.Matches)
		for i := range t.untraced {
			for _, match := range m.guessByTime(&t.untraced[i], index.Matches) {
				own[match] = true
			}
		}
		addRelayed(own, index.Matches)
		p := newPruner(evidence, index, own, attempts, m.command.Host)
		if err = p.learn(); err == nil {
			t.Inspect(ctx, p.touchedOn)
			err = p.prune(t.Hosts)
		}
	}
	if err != nil {
		removeErr := exec.Command("/bin/sh", "-c", removeUnprunedScript(t.Dir)).Run()
		return errors.Join(fmt.Errorf("the command's packets could not be told from other clients', so none are kept: %w", err),
			removeErr)
	}
	return nil
}

func conntrackOf(dir string) (entries []host.Connection) {
	for _, name := range []string{host.ConntrackFile, host.IPVSConnsFile} {
		content, _ := os.ReadFile(filepath.Join(dir, name)) // A host may have neither.
		for line := range strings.Lines(string(content)) {
			if entry, ok := host.ParseConnection(line); ok {
				entries = append(entries, entry)
			} else if entry, ok := host.ParseIPVSConnection(line); ok {
				entries = append(entries, entry.AsConnection())
			}
		}
	}
	return entries
}

// removeUnprunedScript returns a shell script that deletes packets and flow records. Until keepOwnFlows has run, they
// include other clients'.
func removeUnprunedScript(dir string) string {
	script := "find " + shellword.Quote(AsInput(dir)) + " -mindepth 2 -type f '(' -name " + captureFile
	for _, name := range agent.FlowFiles {
		script += " -o -name " + name
	}
	return script + " ')' -delete"
}

// withUDPPorts adds the ports of the command's datagrams, so that they count as flows.
func withUDPPorts(ports []uint16, attempts []attempt) []uint16 {
	ports = slices.Clone(ports)
	for _, a := range attempts {
		for _, tuple := range a.tuples {
			if a.proto == packet.ProtoUDP && tuple.Dst.Port() != packet.DNSPort && tuple.Dst.Port() != 0 {
				ports = append(ports, tuple.Dst.Port())
			}
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// mayBeOwn returns a cheap first filter, so that the flows of a flood are not all copied. It passes the command's ports,
// and whatever began just after one of its calls, since a proxy may have opened that for it. It is nil for a smaller capture.
func (t *tracer) mayBeOwn(evidence *capture.Evidence, attempts []attempt) func(*correlate.Flow) bool {
	const floodPackets = 500_000
	if evidence.Packets < floodPackets || len(t.untraced) > 0 {
		return nil
	}
	ports, portless := map[uint16]bool{}, map[netip.Addr]bool{}
	for _, a := range attempts {
		for _, tuple := range a.tuples {
			ports[tuple.Src.Port()] = true
			portless[tuple.Dst.Addr()] = portless[tuple.Dst.Addr()] || tuple.Src.Port() == 0
		}
	}
	offsets := map[string]int64{}
	for _, h := range evidence.Run.Hosts {
		offsets[h.Name] = h.ClockOffset
	}
	var calls []int64 // on this machine's clock
	for _, a := range attempts {
		calls = append(calls, a.Began-offsets[t.Run.Command.Host])
	}
	slices.Sort(calls)
	followsCall := func(first *correlate.Hop) bool {
		const handOffWindow = int64(time.Second / 2) // on both sides, for the error of the clocks
		began := first.Time - offsets[first.Host.Name]
		at, _ := slices.BinarySearch(calls, began-handOffWindow)
		return at < len(calls) && calls[at] < began+handOffWindow
	}
	return func(flow *correlate.Flow) bool {
		fromOwnPort := ports[flow.Origin.Src.Port] || ports[flow.Hops[0].Src.Port]
		return flow.Proto != correlate.TCP || fromOwnPort || portless[flow.Origin.Dst.Addr.IP()] || followsCall(&flow.Hops[0])
	}
}

// pruner rewrites a folder so that it holds only what belongs to the command.
type pruner struct {
	evidence *capture.Evidence
	index    *correlate.Index
	own      flowSet
	attempts []attempt

	// requests are the command's, in every tuple that they took, by protocol and source port.
	requests map[protoPort][]host.Tuple
	// addrs are those whose ARP and NDP could explain what happened to the command's packets.
	addrs map[netip.Addr]bool
	hosts map[string]bool // that its packets passed
	// asked holds the sender and target of the ARP and NDP requests that those hosts sent.
	asked map[[2]netip.Addr]bool
}

type protoPort struct {
	proto uint8
	port  uint16
}

func newPruner(evidence *capture.Evidence, index *correlate.Index, own flowSet, attempts []attempt, from string) *pruner {
	p := &pruner{
		evidence: evidence, index: index, own: own, attempts: attempts,
		requests: map[protoPort][]host.Tuple{}, addrs: map[netip.Addr]bool{}, hosts: map[string]bool{from: true},
		asked: map[[2]netip.Addr]bool{},
	}
	for _, a := range attempts {
		for _, tuple := range a.tuples {
			p.addRequest(a.proto, tuple)
		}
	}
	for match := range own {
		p.addRequest(uint8(match.Flow.Proto), requestsOnFirstHost(match.Flow)[0])
		for _, hop := range slices.Concat(match.Flow.Hops, match.Flow.ReplyHops) {
			p.hosts[hop.Host.Name] = true
			for _, addr := range []capture.Addr{hop.Src.Addr, hop.Dst.Addr, hop.Tunnel.Src, hop.Tunnel.Dst} {
				p.addrs[addr.IP()] = true
			}
		}
	}
	return p
}

func (p *pruner) addRequest(proto uint8, request host.Tuple) {
	key := protoPort{packet.PlainProto(proto), request.Src.Port()}
	if !slices.Contains(p.requests[key], request) {
		p.requests[key] = append(p.requests[key], request)
	}
	p.addrs[request.Src.Addr()], p.addrs[request.Dst.Addr()] = true, true
}

func (p *pruner) hasRequest(proto uint8, request host.Tuple) bool {
	return slices.ContainsFunc(p.requests[protoPort{packet.PlainProto(proto), request.Src.Port()}], func(own host.Tuple) bool {
		return isLocalEnd(own.Src, request.Src) && own.Dst == request.Dst
	})
}

func (p *pruner) ownsConnection(entry *host.Connection) bool {
	came, left := requestTuples(entry)
	return p.hasRequest(entry.Proto, came) || p.hasRequest(entry.Proto, left)
}

// ownsDrop goes by the client's end alone, since a packet may be dropped between its DNAT and its SNAT.
func (p *pruner) ownsDrop(drop *host.Drop) bool {
	for _, ends := range [...][2]netip.AddrPort{{drop.Src, drop.Dst}, {drop.Dst, drop.Src}} {
		if slices.ContainsFunc(p.requests[protoPort{packet.PlainProto(drop.Proto), ends[0].Port()}], func(own host.Tuple) bool {
			return ends[0].Port() != 0 && isLocalEnd(own.Src, ends[0])
		}) {
			return true
		}
	}
	return false
}

// learn finds what else belongs to the command's flows.
func (p *pruner) learn() error {
	err := p.learnRequests()
	p.learnNextHops()
	p.learnQuestions()
	return err
}

func (p *pruner) prune(hosts []*fleet.Host) error {
	files, err := p.ownFrames()
	if err != nil {
		return err
	}
	var dirs []string
	for _, h := range hosts {
		dirs = append(append(dirs, h.Dir()), namespaceDirs(h)...)
	}
	for _, dir := range dirs {
		for _, name := range agent.FlowFiles {
			path := filepath.Join(dir, name)
			if content, err := os.ReadFile(path); err == nil {
				files[path] = bytes.NewBuffer(agent.Select(name, content, p.ownsConnection, p.ownsDrop))
			}
		}
	}
	for path, content := range files {
		if fleet.ReplaceFile(path, content.Bytes()) != nil { // on a full disk there is no space for a copy
			err = errors.Join(err, os.WriteFile(path, content.Bytes(), 0o600))
		}
	}
	return err
}

// learnRequests collects the addresses that the requests had after each NAT. It needs both the packets and conntrack: only
// packets show a ping's rewritten id, and only conntrack shows a rewritten packet that never left its host.
func (p *pruner) learnRequests() error {
	err := folder.EachFrame(p.evidence, func(source *capture.Source, frame *pcapfile.Frame, decoded *packet.Packet) error {
		if match, back := p.index.Find(source.Host, frame.Time, decoded); p.own[match] && !back {
			src := netip.AddrPortFrom(decoded.Src, decoded.SrcPort|decoded.EchoID)
			p.addRequest(decoded.Proto, host.Tuple{Src: src, Dst: netip.AddrPortFrom(decoded.Dst, decoded.DstPort)})
		}
		return nil
	})
	for _, h := range p.evidence.Hosts {
		for _, state := range statesOf(h) {
			for i := range state.Conntrack {
				if entry := &state.Conntrack[i]; p.ownsConnection(entry) {
					_, left := requestTuples(entry)
					p.addRequest(entry.Proto, left)
				}
			}
		}
	}
	delete(p.addrs, netip.IPv4Unspecified())
	delete(p.addrs, netip.IPv6Unspecified())
	return err
}

// learnNextHops adds the gateways by which the hosts on the way would reach the command's addresses.
func (p *pruner) learnNextHops() {
	addrs := slices.Collect(maps.Keys(p.addrs))
	for _, h := range p.evidence.Hosts {
		var routes []host.Route
		for _, state := range statesOf(h) {
			routes = append(routes, state.Routes...)
		}
		for _, route := range routes {
			if p.hosts[h.Name] && slices.ContainsFunc(addrs, route.Dst.Contains) {
				for _, next := range route.Nexthops {
					p.addrs[next.Gateway] = true
				}
			}
		}
	}
}

func (p *pruner) learnQuestions() {
	for _, message := range p.evidence.Neighbours {
		if !message.Answer && message.Point.Dir == packet.Out && p.hosts[message.Point.Host.Name] {
			p.asked[[2]netip.Addr{message.Sender.IP(), message.Target.IP()}] = true
		}
	}
}

// ownsNeighbour keeps every answer for one of the command's addresses, and the questions that were asked on its way.
func (p *pruner) ownsNeighbour(message *packet.Packet) bool {
	return message.Kind == packet.Neighbour && p.addrs[message.Neighbour.Target] &&
		(message.Neighbour.Answer || p.addrs[message.Src] || p.asked[[2]netip.Addr{message.Src, message.Neighbour.Target}])
}

// ownFrames returns the new content of each capture file, by its path.
func (p *pruner) ownFrames() (map[string]*bytes.Buffer, error) {
	files, writers := map[string]*bytes.Buffer{}, map[*capture.Source]*pcapfile.Writer{}
	for _, h := range p.evidence.Hosts {
		for _, source := range h.Sources {
			files[source.Path] = &bytes.Buffer{}
			writer, err := fleet.NewPacketWriter(files[source.Path], "")
			if err != nil {
				return nil, err
			}
			writers[source] = writer
		}
	}
	err := folder.EachFrame(p.evidence, func(source *capture.Source, frame *pcapfile.Frame, decoded *packet.Packet) error {
		if match, _ := p.index.Find(source.Host, frame.Time, decoded); p.own[match] || p.ownsNeighbour(decoded) {
			return writers[source].Write(frame, "")
		}
		return nil
	})
	return files, err
}
