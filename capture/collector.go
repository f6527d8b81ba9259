package capture

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"synpath/internal/phrase"
)

// DefaultLimit is the default of Collector.Limit. That many take about 4 GB.
const DefaultLimit = 60_000_000

// LimitError means that the captures hold more than an analysis may keep in memory.
type LimitError struct{ Limit int64 }

func (e *LimitError) Error() string {
	return fmt.Sprintf("the captures hold more than %d sightings (a flow seen on two hosts makes four). "+
		"Narrow the run: give fewer files, or cut them down with tcpdump -r FILE -w SMALLER 'port 443'. "+
		"With memory to spare, raise --max-sightings", e.Limit)
}

// Collector gathers the work of several Recorders into one Evidence. It is safe for concurrent use.
type Collector struct {
	// UDPPorts are those on which plain UDP is followed. Limit bounds the sightings kept. Set both before recording.
	UDPPorts []uint16
	Limit    int64

	held atomic.Int64

	mu         sync.Mutex
	hosts      map[string]*Host
	taps       map[tapKey]*Tap
	neighbours map[neighbourKey]*Neighbour
	evidence   Evidence
}

type tapKey struct {
	host      *Host
	namespace *Namespace
	iface     string
}

// NewCollector returns an empty Collector.
func NewCollector() *Collector {
	return &Collector{
		Limit: DefaultLimit, hosts: map[string]*Host{}, taps: map[tapKey]*Tap{}, neighbours: map[neighbourKey]*Neighbour{},
		evidence: Evidence{Sightings: &Sightings{}},
	}
}

// Host returns the host of this name, adding it if it is new.
func (c *Collector) Host(name string) *Host {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hosts[name] == nil {
		c.hosts[name] = &Host{Name: name}
	}
	return c.hosts[name]
}

// AddSource adds a source to its host.
func (c *Collector) AddSource(source *Source) *Source {
	c.mu.Lock()
	defer c.mu.Unlock()
	source.Host.Sources = append(source.Host.Sources, source)
	if ns := source.Namespace; ns != nil {
		ns.Sources = append(ns.Sources, source)
	}
	return source
}

// Notice adds a remark about the evidence.
func (c *Collector) Notice(host, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.evidence.Notices = append(c.evidence.Notices, NewNotice(host, phrase.F(format, args...)))
}

func (c *Collector) tap(source *Source, iface string) *Tap {
	c.mu.Lock()
	defer c.mu.Unlock()
	key, all := tapKey{source.Host, source.Namespace, iface}, c.evidence.Sightings
	if c.taps[key] == nil {
		c.taps[key] = &Tap{
			ID: uint32(len(all.Taps)), Host: source.Host, Namespace: source.Namespace, Iface: iface,
			points: map[pointKey]uint32{}, places: map[pointKey]uint32{},
		}
		all.Taps = append(all.Taps, c.taps[key])
	}
	return c.taps[key]
}

func (c *Collector) addPoint(point *PlacedPoint) uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := c.evidence.Sightings
	all.points = append(all.points, point)
	return uint32(len(all.points) - 1)
}

// Evidence returns all that was collected, in an order that does not depend on who recorded what. Every Recorder must
// be closed first.
func (c *Collector) Evidence() *Evidence {
	evidence := &c.evidence
	evidence.UDPPorts = c.UDPPorts
	for i, name := range slices.Sorted(maps.Keys(c.hosts)) {
		host := c.hosts[name]
		host.Index, evidence.Hosts = i, append(evidence.Hosts, host)
		slices.SortStableFunc(host.Sources, func(a, b *Source) int { return cmp.Compare(a.Path, b.Path) })
		for _, source := range host.Sources {
			evidence.Packets += source.Packets
		}
	}
	for key, neighbour := range c.neighbours {
		neighbour.Point = &evidence.Sightings.points[key.point].Point
		evidence.Neighbours = append(evidence.Neighbours, *neighbour)
	}
	slices.SortFunc(evidence.Neighbours, compareNeighbours)
	slices.SortStableFunc(evidence.Notices, func(a, b Notice) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Text, b.Text))
	})
	return evidence
}
