package drops

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// field is the place of a member in a kernel structure, in bytes.
type field struct{ offset, size int32 }

// layout is what the BPF program needs to know about the running kernel.
type layout struct {
	reasons     map[uint32]string
	unspecified uint32 // The numbers below this one are not drops.
	netfilter   uint32 // NETFILTER_DROP

	skbDev, skbSocket, skbRoute, skbIn, skbProtocol, skbHead, skbTail, skbNetwork field
	devNet, devIndex, routeDev, socketNet, netInode                               field
}

func readLayout(types *btf.Spec) (_ *layout, err error) {
	var reasons *btf.Enum
	if types.TypeByName("skb_drop_reason", &reasons) != nil {
		return nil, errors.New("it gives none before Linux 5.17")
	}
	l := &layout{reasons: map[uint32]string{}}
	for _, reason := range reasons.Values {
		name := strings.TrimPrefix(reason.Name, "SKB_DROP_REASON_")
		switch l.reasons[uint32(reason.Value)] = name; name {
		case "NOT_SPECIFIED":
			l.unspecified = uint32(reason.Value)
		case "NETFILTER_DROP":
			l.netfilter = uint32(reason.Value)
		}
	}
	find := func(path ...string) field {
		found, ok := findField(types, path[0], path[1:])
		if !ok {
			err = fmt.Errorf("its BTF has no %s", strings.Join(path, "."))
		}
		return found
	}
	l.skbRoute = find("sk_buff", "_skb_refdst")
	// BTF does not record a pointer's size. The route's reference is an integer of the same size.
	pointer := func(path ...string) field { return field{find(path...).offset, l.skbRoute.size} }
	l.skbDev, l.skbSocket, l.skbHead = pointer("sk_buff", "dev"), pointer("sk_buff", "sk"), pointer("sk_buff", "head")
	l.skbIn, l.skbProtocol = find("sk_buff", "skb_iif"), find("sk_buff", "protocol")
	l.skbNetwork, l.skbTail = find("sk_buff", "network_header"), field{find("sk_buff", "tail").offset, 4}
	l.devNet, l.devIndex = pointer("net_device", "nd_net", "net"), find("net_device", "ifindex")
	l.routeDev, l.socketNet = pointer("dst_entry", "dev"), pointer("sock_common", "skc_net", "net")
	l.netInode = find("net", "ns", "inum")
	return l, err
}

// findField follows a path of members from a structure. A driver may have a small structure of the same name, so each
// one is tried.
func findField(types *btf.Spec, structure string, path []string) (field, bool) {
	candidates, _ := types.AnyTypesByName(structure)
	for _, t := range candidates {
		var offset uint32
		for _, name := range path {
			var further uint32
			t, further = findMember(t, name)
			offset += further
		}
		if size, err := btf.Sizeof(t); err == nil {
			return field{int32(offset), int32(size)}, true
		}
	}
	return field{}, false
}

// findMember also looks inside unnamed structs and unions. It returns nil if there is no such member.
func findMember(outer btf.Type, name string) (_ btf.Type, offset uint32) {
	var members []btf.Member
	switch t := btf.UnderlyingType(outer).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, member := range members {
		if member.Name == name {
			return member.Type, member.Offset.Bytes()
		}
		if member.Name == "" {
			if inner, further := findMember(member.Type, name); inner != nil {
				return inner, member.Offset.Bytes() + further
			}
		}
	}
	return nil, 0
}
