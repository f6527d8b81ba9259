// Package load writes synthetic captures of any size, together with the totals that are true of them.
package load

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"
)

// A Spec describes a folder of captures. The same Spec always gives the same packets.
type Spec struct {
	Seed    uint64
	Pattern Pattern
	// Hosts is the number of capture files, at most 4,096. A single host sees both ends of every connection.
	Hosts int
	// Flows is the number of connections; for BridgeLoop, of copies.
	Flows int
	// Segments is the number of packets that follow each handshake. With none, only SYN and SYN-ACK are written.
	Segments int
	// Snap cuts each frame to this length, if set.
	Snap int

	IPv6   bool // pods have IPv6 addresses
	VXLAN  bool // each host sees a packet twice: plain, and in the tunnel
	Cooked bool // Linux cooked v2 frames, as from `tcpdump -i any`
	Format Format
	// Services, if set, gives each host a folder of state with kube-proxy's rules for that many Services.
	Services int
}

// A Pattern is a kind of traffic.
type Pattern int

const (
	// Cluster is traffic between pods. A tenth of it has its source rewritten, and a hundredth never arrives.
	Cluster Pattern = iota
	// DistinctPaths is Cluster with addresses that no two connections share.
	DistinctPaths
	// Scan is one sequence number sent to port after port, all closed.
	Scan
	// RoutingLoop is SYNs that pass between two hosts until their TTL of 255 runs out.
	RoutingLoop
	// BridgeLoop is one SYN that circles with no change.
	BridgeLoop
)

// A Format is how the captures are stored.
type Format string

// Each format is named by its file extension.
const (
	Pcap   Format = ".pcap"
	Pcapng Format = ".pcapng"
	Gzip   Format = ".pcap.gz"
	Zstd   Format = ".pcap.zst"
	Text   Format = ".txt" // printed by tcpdump, which must be installed
)

// Totals is what a right analysis of the captures finds.
type Totals struct {
	Packets, Flows, Rewritten int
	// Failed counts the flows whose outcome is not ok.
	Failed int
}

const maxHosts = 4096

// Write fills dir with the captures that spec describes.
func Write(dir string, spec Spec) (_ Totals, err error) {
	if spec.Hosts < 1 || spec.Hosts > maxHosts || spec.Flows < 1 {
		return Totals{}, fmt.Errorf("a load needs 1 to %d hosts and at least one flow", maxHosts)
	}
	if spec.Format == "" {
		spec.Format = Pcap
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return Totals{}, err
	}
	n := &network{Spec: spec, random: rand.New(rand.NewPCG(spec.Seed, 0)), now: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)}
	defer func() {
		for _, h := range n.hosts {
			err = errors.Join(err, h.capture.close())
		}
	}()
	for index := range spec.Hosts {
		h, err := n.newHost(dir, index)
		if err != nil {
			return Totals{}, err
		}
		n.hosts = append(n.hosts, h)
	}
	n.run()
	return n.totals, nil
}
