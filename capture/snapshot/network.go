package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"synpath/capture/host"
)

// The requests of rtnetlink.
const (
	getLink      = 18
	getAddr      = 22
	getRoute     = 26
	getNeighbour = 30
	getRule      = 34
)

// maxListLen bounds the agent's memory on a router that has the whole Internet's routes.
const maxListLen = 16 << 20

// object is an element of ip -j's output.
type object map[string]any

// set adds a key that ip leaves out unless it applies.
func (o object) set(applies bool, key string, value any) {
	if applies {
		o[key] = value
	}
}

func (o object) setAddr(key string, v value) {
	o.set(v.addr().IsValid() && !v.addr().IsUnspecified(), key, v.addr())
}

func (o object) setMAC(key string, v value) { o.set(len(v) == 6, key, net.HardwareAddr(v).String()) }

// linkNames are by interface index.
type linkNames map[uint32]string

func (names linkNames) of(index uint32) string {
	if name, ok := names[index]; ok {
		return name
	}
	return fmt.Sprint("if", index)
}

func saveNetwork(ctx context.Context, c *collection) {
	names, links, err := listLinks(ctx)
	if c.save(host.LinksFile, links, err); err != nil {
		return
	}
	routes, err := list(ctx, getRoute, names.route, familyIPv4, familyIPv6)
	c.save(host.RoutesFile, routes, err)
	neighbours, err := list(ctx, getNeighbour, names.neighbour, familyIPv4, familyIPv6)
	c.save(host.NeighboursFile, neighbours, err)
	for name, family := range map[string]byte{host.RulesFile: familyIPv4, host.Rules6File: familyIPv6} {
		// Without policy routing, the kernel refuses the question.
		if rules, err := list(ctx, getRule, rule, family); !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, syscall.EAFNOSUPPORT) {
			c.save(name, rules, err)
		}
	}
}

// dump asks again, after a call of restart, when the table changes meanwhile. Visit gets each answer's fixed header,
// which starts with its family, and its attributes.
func dump(ctx context.Context, kind uint16, family byte, restart func(), visit func(header []byte, attrs value)) (err error) {
	size := 12
	switch kind {
	case getLink:
		size = 16
	case getAddr:
		size = 8
	}
	ask := request{netlinkRoute, kind, flagDump, append([]byte{family}, make([]byte, size-1)...)}
	for range 5 {
		restart()
		err = ask.do(ctx, func(body []byte) {
			// Asked for a family that it lacks, the kernel answers for all.
			if len(body) >= size && (family == 0 || body[0] == family) {
				visit(body[:size], body[size:])
			}
		})
		if !errors.Is(err, errInterrupted) {
			break
		}
	}
	return err
}

// list returns a table as a JSON array with an element a line, leaving out what convert returns nil for.
func list(ctx context.Context, kind uint16, convert func([]byte, value) object, families ...byte) ([]byte, error) {
	var all array
	for _, family := range families {
		start := len(all)
		err := dump(ctx, kind, family, func() { all = all[:start] }, func(header []byte, attrs value) {
			if len(all) <= maxListLen {
				all.add(convert(header, attrs))
			}
		})
		if err != nil {
			return nil, err
		}
	}
	if len(all) > maxListLen {
		return nil, fmt.Errorf("it is larger than %d MiB", maxListLen>>20)
	}
	return all.finish(), nil
}

type array []byte

func (a *array) add(element object) {
	if element != nil {
		encoded, _ := json.Marshal(element) // holds only strings, numbers and addresses
		*a = append(append(*a, ",\n"...), encoded...)
	}
}

func (a array) finish() []byte {
	if len(a) == 0 {
		return []byte("[]\n")
	}
	a[0] = '['
	return append(a, "\n]\n"...)
}

// named returns the name that a number has in names, or else its digits.
func named(number uint32, names map[uint32]string) string {
	if name, ok := names[number]; ok {
		return name
	}
	return strconv.FormatUint(uint64(number), 10)
}

// flagNames returns the names of the bits that are set, from the lowest. A bit whose name is "" is left out.
func flagNames(flags uint32, names ...string) []string {
	set := []string{}
	for bit, name := range names {
		if name != "" && flags&(1<<bit) != 0 {
			set = append(set, name)
		}
	}
	return set
}

func scopeName(scope byte) string {
	return named(uint32(scope), map[uint32]string{0: "global", 200: "site", 253: "link", 254: "host", 255: "nowhere"})
}

func (names linkNames) neighbour(header []byte, attrs value) object {
	const ndaDst, ndaLLAddr = 1, 2
	state := flagNames(uint32(native.Uint16(header[8:])), "INCOMPLETE", "REACHABLE", "STALE", "DELAY", "PROBE", "FAILED", "", "PERMANENT")
	if len(state) == 0 {
		return nil
	}
	o := object{"dst": attrs.get(ndaDst).addr(), "dev": names.of(native.Uint32(header[4:])), "state": state}
	o.setMAC("lladdr", attrs.get(ndaLLAddr))
	return o
}
