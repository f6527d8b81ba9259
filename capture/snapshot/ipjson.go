//go:build linux

package snapshot

import (
	"encoding/json"
	"fmt"
	"net"
	"strconv"
)

// jsonObject is an element of the output of `ip -j`.
type jsonObject map[string]any

// set adds a key that ip leaves out unless it applies.
func (o jsonObject) set(applies bool, key string, value any) {
	if applies {
		o[key] = value
	}
}

func (o jsonObject) setAddr(key string, octets []byte) {
	addr := attribute(octets).addr()
	o.set(addr.IsValid() && !addr.IsUnspecified(), key, addr)
}

func (o jsonObject) setMAC(key string, mac net.HardwareAddr) { o.set(len(mac) == 6, key, mac.String()) }

// jsonArray is the text of a JSON array with one element on each line.
type jsonArray []byte

// add leaves out a nil element.
func (a *jsonArray) add(element jsonObject) {
	if element != nil {
		encoded, _ := json.Marshal(element) // It holds only strings, numbers and addresses.
		*a = append(append(*a, ",\n"...), encoded...)
	}
}

func (a jsonArray) finish() []byte {
	if len(a) == 0 {
		return []byte("[]\n")
	}
	a[0] = '['
	return append(a, "\n]\n"...)
}

// linkNames maps interface indexes to names.
type linkNames map[int]string

func (names linkNames) of(index int) string {
	if name, ok := names[index]; ok {
		return name
	}
	return fmt.Sprint("if", index)
}

func nameOrNumber(number uint32, names map[uint32]string) string {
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

func scopeName(scope int) string {
	return nameOrNumber(uint32(scope), map[uint32]string{0: "global", 200: "site", 253: "link", 254: "host", 255: "nowhere"})
}

func groupName(group uint32) string { return nameOrNumber(group, map[uint32]string{0: "default"}) }
