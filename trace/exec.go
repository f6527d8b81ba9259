package trace

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/capture/launch"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/capture/stream"
	"synpath/trace/fleet"
)

// `docker exec` and `kubectl exec` have a daemon start the program, so its system calls cannot be traced. Its sockets are
// worked out from what was captured inside the container instead.

// KubectlExec returns nil unless the command is `kubectl exec`, perhaps after words such as sudo or k3s.
func KubectlExec(args []string) *launch.Exec {
	const maxLeadingWords = 3
	for i := range min(len(args), maxLeadingWords+1) {
		if e := launch.ParseExec(args[i:]); e != nil && e.IsKubectl() {
			return e
		}
	}
	return nil
}

// execPod is the pod of a `kubectl exec`.
type execPod struct {
	*cluster.Pod
	node *fleet.Host
}

// watchExecPod has the pod of a `kubectl exec` captured. It does nothing for any other command.
func (t *tracer) watchExecPod(fetch *fleet.ClusterFetch) error {
	e := KubectlExec(t.options.Args)
	if e == nil {
		return nil
	}
	ref := strings.TrimPrefix(cmp.Or(e.Options["n"], e.Options["namespace"])+"/"+e.Target, "/")
	_, pod, node, err := lookUpPod(fetch, ref, "")
	if err != nil {
		return fmt.Errorf("to follow kubectl exec, synpath must find its pod: %w", err)
	}
	h := cmp.Or(t.HostOfNode(node), t.hostAtAddressOf(node))
	if h == nil {
		return fmt.Errorf("the pod %s runs on %s, which is not among the hosts: add --nodes, or --hosts %[2]s", pod, node.Name)
	} else if err := h.Failure(); err != nil {
		return fmt.Errorf("%s, where the pod %s runs: %w", h.Name, pod, err)
	}
	t.execPod = &execPod{pod, h}
	if !pod.HostNetwork {
		t.WatchedPod = pod.Addrs[0]
	}
	if strings.Contains(e.Target, "/") { // For deploy/web, kubectl might choose another of the pods.
		t.options.Args = slices.Clone(t.options.Args)
		t.options.Args[slices.Index(t.options.Args, e.Target)] = pod.Name
	}
	return nil
}

// adoptDelegated adds the sockets of the programs that the command had started in containers. It returns the host on
// which the command's connections begin.
func (t *tracer) adoptDelegated() (origin *fleet.Host) {
	record, origin := t.Run.Command, t.Client
	reachedAPI := len(record.Sockets) == 0 || slices.ContainsFunc(record.Sockets, func(s capture.Socket) bool {
		return s.Proto == "tcp" && s.Answered
	})
	if t.execPod != nil && reachedAPI { // Otherwise kubectl's own connection is the one that failed.
		origin, record.Sockets, t.untraced = t.execPod.node, nil, nil
		record.Host, record.Pod = origin.Name, t.execPod.String()
		run := stream.Exit{Began: origin.Record().Start, Ended: math.MaxInt64 / 2, Delegated: []string{""}}
		if dirs := namespaceDirs(origin); len(dirs) > 0 {
			run.Delegated[0] = filepath.Base(dirs[0])
		}
		t.delegated = []stream.Exit{run}
	}
	for _, run := range t.delegated {
		for _, id := range run.Delegated {
			if _, err := strconv.ParseUint(id, 10, 32); err != nil {
				t.untraced = append(t.untraced, run)
				t.Noticef(origin.Name, "the command has a daemon start a program, whose sockets are unknown, "+
					"so other programs' connections from that moment may be among its own")
			} else {
				t.adoptSockets(origin, id, &run)
			}
		}
	}
	return origin
}

func (t *tracer) adoptSockets(origin *fleet.Host, id string, run *stream.Exit) {
	record, dir := t.Run.Command, filepath.Join(origin.Dir(), host.NamespacesDir, id)
	state, _ := host.Read(os.DirFS(dir)) // The analysis reports a broken file.
	if state == nil {
		t.untraced = append(t.untraced, *run)
		return
	}
	var info host.NamespaceInfo
	content, _ := os.ReadFile(filepath.Join(dir, host.NamespaceFile))
	if record.Namespace = id; json.Unmarshal(content, &info) == nil && info.Kind == host.Container && record.Pod == "" {
		record.Container = info.Name
	}
	found := socketFinder{state: state, run: run, byEnds: map[socketEnds]int{}, names: namesIn(record.Args)}
	found.readPackets(filepath.Join(dir, captureFile))
	found.readDrops()
	sockets, certain := found.ofCommand(targetsIn(record.Args))
	if !certain {
		t.Noticef(origin.Name, "the connections that began in the %s %s while the command ran are taken for the command's",
			info.Kind, info.Name)
	}
	for _, socket := range sockets[:min(len(sockets), stream.MaxSockets)] {
		socket.Namespace = id
		record.Sockets = append(record.Sockets, socket)
	}
}

// socketFinder works out which sockets were opened in a namespace during a run.
type socketFinder struct {
	state   *host.State
	run     *stream.Exit
	sockets []capture.Socket
	// byEnds has the index of each socket, by its ends as packets show them. It has -1 for a flow that came in.
	byEnds map[socketEnds]int
	// names are the words of the command line that may be host names. named has the addresses that DNS gave for them, and
	// asked the sockets that asked.
	names []string
	named []netip.Addr
	asked []netip.AddrPort
}

type socketEnds struct {
	proto         uint8
	local, remote netip.AddrPort
}

func (f *socketFinder) readPackets(path string) {
	content, _ := os.ReadFile(path) // Without packets, the drops may still tell.
	reader, err := pcapfile.NewReader(bytes.NewReader(content), make([]byte, stream.ChunkLen))
	for decoder := new(packet.Decoder); err == nil; {
		var frame *pcapfile.Frame
		if frame, err = reader.Next(); err == nil {
			f.addPacket(frame.Time, decoder.Decode(frame.Interface.Link, frame.Data, frame.WireLen))
		}
	}
}

func (f *socketFinder) addPacket(time int64, p *packet.Packet) {
	src, dst := netip.AddrPortFrom(p.Src, p.SrcPort), netip.AddrPortFrom(p.Dst, p.DstPort)
	opens, answers := p.Kind == packet.UDP, p.Kind == packet.UDP
	switch p.Kind {
	case packet.TCP:
		opens, answers = p.Flags&(packet.SYN|packet.ACK) == packet.SYN, p.Flags&(packet.SYN|packet.ACK) == packet.SYN|packet.ACK
	case packet.DNS:
		opens, answers = !p.DNSReply, p.DNSReply
		f.noteLookUp(p)
	case packet.EchoRequest:
		opens, src = true, netip.AddrPortFrom(p.Src, p.EchoID)
	case packet.EchoReply:
		answers, dst = true, netip.AddrPortFrom(p.Dst, p.EchoID)
	default:
	}
	at, isReply := f.byEnds[socketEnds{p.Proto, dst, src}]
	switch sentHere := p.Dir == packet.Out || p.IfIndex == packet.LoopbackIndex; {
	case isReply && at >= 0:
		f.sockets[at].Answered = f.sockets[at].Answered || answers
	case isReply || !opens:
	case sentHere:
		f.add(time, socketEnds{p.Proto, src, dst})
	default:
		f.byEnds[socketEnds{p.Proto, src, dst}] = -1
	}
}

func (f *socketFinder) noteLookUp(p *packet.Packet) {
	isAsked := func(name string) bool { return strings.HasPrefix(strings.ToLower(string(p.Question))+".", name+".") }
	switch {
	case !slices.ContainsFunc(f.names, isAsked):
	case p.DNSReply:
		f.named = append(f.named, p.Answer.Addrs...)
	default:
		f.asked = append(f.asked, netip.AddrPortFrom(p.Src, p.SrcPort))
	}
}

// readDrops adds the sockets whose packets never reached a link.
func (f *socketFinder) readDrops() {
	for _, drop := range f.state.Drops {
		isRequest := drop.Proto != packet.ProtoTCP || drop.Flags == packet.SYN
		_, isReply := f.byEnds[socketEnds{drop.Proto, drop.Dst, drop.Src}]
		if drop.In == "" && isRequest && !isReply && f.state.Owns(drop.Src.Addr()) {
			f.add(min(drop.Time, f.run.Ended), socketEnds{drop.Proto, drop.Src, drop.Dst})
		}
	}
}

func (f *socketFinder) add(time int64, ends socketEnds) {
	proto := map[uint8]string{packet.ProtoTCP: "tcp", packet.ProtoUDP: "udp",
		packet.ProtoICMP: "icmp"}[packet.PlainProto(ends.proto)]
	if _, known := f.byEnds[ends]; known || proto == "" || time < f.run.Began || time > f.run.Ended {
		return
	}
	socket := capture.Socket{Proto: proto, Local: ends.local, Remote: ends.remote, Began: time, Returned: time}
	for i := range f.state.Conntrack { // A rule inside may have redirected it before any capture.
		entry := &f.state.Conntrack[i]
		came, left := requestTuples(entry)
		if entry.Proto == ends.proto && left == (host.Tuple{Src: ends.local, Dst: ends.remote}) {
			socket.Local, socket.Remote = came.Src, came.Dst
		}
	}
	f.byEnds[ends], f.byEnds[socketEnds{ends.proto, socket.Local, socket.Remote}] = len(f.sockets), len(f.sockets)
	f.sockets = append(f.sockets, socket)
}

// ofCommand returns the sockets that lead to the names and addresses on the command line, or else all. It is certain in
// the first case.
func (f *socketFinder) ofCommand(targets []netip.AddrPort) (sockets []capture.Socket, certain bool) {
	for _, socket := range f.sockets {
		isTarget := func(target netip.AddrPort) bool { return target.Addr() == socket.Remote.Addr() }
		byName := slices.Contains(f.named, socket.Remote.Addr()) || socket.Proto == "udp" && slices.Contains(f.asked,
			socket.Local)
		if byName || slices.ContainsFunc(targets, isTarget) {
			sockets = append(sockets, socket)
		}
	}
	if len(sockets) > 0 {
		return sockets, true
	}
	for _, target := range targets {
		if socket, wasTried := f.unsentTo(target); wasTried {
			sockets = append(sockets, socket)
		}
	}
	if len(sockets) > 0 {
		return sockets, true
	}
	return f.sockets, len(f.sockets) == 0
}

// unsentTo makes up the socket of a connection that left no packet and no drop, if the kernel's counters show one. That is so
// where there is no route, or where the command gave up while the kernel still waited for ARP.
func (f *socketFinder) unsentTo(target netip.AddrPort) (socket capture.Socket, wasTried bool) {
	proto, noRoutes := "tcp", "IpOutNoRoutes"
	if target.Port() == 0 {
		proto = "icmp"
	}
	if target.Addr().Is6() {
		noRoutes = "Ip6OutNoRoutes"
	}
	socket = capture.NewSocket(proto, target, f.run.Began)
	socket.Returned = socket.Began
	if rise, _ := f.state.Growth(noRoutes); rise > 0 {
		socket.Errno = "ENETUNREACH"
		return socket, true
	}
	opens, _ := f.state.Growth("TcpActiveOpens")
	return socket, proto == "tcp" && opens > 0 && len(f.sockets) == 0
}

// namesIn returns the words of a command line that could be host names, as in "db", "db:5432" or "http://db/".
func namesIn(args []string) []string {
	isSeparator := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune(".-_", r)
	}
	names := strings.FieldsFunc(strings.ToLower(strings.Join(args, " ")), isSeparator)
	for i := range names {
		names[i] = strings.TrimSuffix(names[i], ".")
	}
	return names
}

// targetsIn returns the IP addresses on a command line. The port is 0 where none is given.
func targetsIn(args []string) (targets []netip.AddrPort) {
	words := strings.Fields(strings.Join(args, " "))
	for i, word := range words {
		name, port := strings.TrimPrefix(word, "@"), ""
		if i+1 < len(words) {
			port = words[i+1] // as for nc and telnet
		}
		if !strings.Contains(word, "://") {
			word = "//" + word
		}
		if _, err := netip.ParseAddr(name); err != nil {
			parsed, err := url.Parse(word)
			if err != nil {
				continue
			}
			name, port = parsed.Hostname(), cmp.Or(parsed.Port(), map[string]string{"http": "80", "https": "443"}[parsed.Scheme])
		}
		if addr, err := netip.ParseAddr(name); err == nil {
			number, _ := strconv.ParseUint(port, 10, 16)
			targets = append(targets, netip.AddrPortFrom(addr, uint16(number)))
		}
	}
	return targets
}
