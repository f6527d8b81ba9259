package drops

import (
	"errors"
	"fmt"
	"strings"

	"github.com/cilium/ebpf/btf"
)

// field is where a member lies in a kernel structure.
type field struct{ offset, size int32 }

// layout is what the program needs to know of the running kernel.
type layout struct {
	reasons     map[uint32]string
	unspecified uint32 // Reasons up to this one say nothing.

	skbDev, skbSocket, skbRoute, skbIn, skbProtocol, skbHead, skbTail, skbNetwork field
	devNet, devIndex, routeDev, socketNet, netInode                               field
}

func readLayout() (*layout, error) {
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		return nil, errors.New("it was built without BTF")
	}
	var reasons *btf.Enum
	if spec.TypeByName("skb_drop_reason", &reasons) != nil {
		return nil, errors.New("it gives none before Linux 5.17")
	}
	l := &layout{reasons: map[uint32]string{}}
	for _, reason := range reasons.Values {
		name := strings.TrimPrefix(reason.Name, "SKB_DROP_REASON_")
		if l.reasons[uint32(reason.Value)] = name; name == "NOT_SPECIFIED" {
			l.unspecified = uint32(reason.Value)
		}
	}
	find := func(path ...string) field {
		found, findErr := findField(spec, path[0], path[1:])
		err = errors.Join(err, findErr)
		return found
	}
	l.skbRoute = find("sk_buff", "_skb_refdst")
	// BTF does not record a pointer's size. That of the route's reference is the same.
	pointer := func(path ...string) field { return field{find(path...).offset, l.skbRoute.size} }
	l.skbDev, l.skbSocket, l.skbHead = pointer("sk_buff", "dev"), pointer("sk_buff", "sk"), pointer("sk_buff", "head")
	l.skbIn, l.skbProtocol, l.skbNetwork = find("sk_buff", "skb_iif"), find("sk_buff", "protocol"), find("sk_buff", "network_header")
	l.skbTail = field{find("sk_buff", "tail").offset, 4}
	l.devNet, l.devIndex = pointer("net_device", "nd_net", "net"), find("net_device", "ifindex")
	l.routeDev, l.socketNet = pointer("dst_entry", "dev"), pointer("sock_common", "skc_net", "net")
	l.netInode = find("net", "ns", "inum")
	return l, err
}

func findField(spec *btf.Spec, structure string, path []string) (field, error) {
	var outer *btf.Struct
	if err := spec.TypeByName(structure, &outer); err != nil {
		return field{}, err
	}
	found := btf.Member{Type: outer}
	for _, name := range path {
		member, ok := findMember(found.Type, name)
		if !ok {
			return field{}, fmt.Errorf("its struct %s has no %s", structure, name)
		}
		found.Type, found.Offset = member.Type, found.Offset+member.Offset
	}
	size, err := btf.Sizeof(found.Type)
	return field{int32(found.Offset.Bytes()), int32(size)}, err
}

// findMember looks inside unnamed structs and unions too.
func findMember(outer btf.Type, name string) (btf.Member, bool) {
	var members []btf.Member
	switch outer := btf.UnderlyingType(outer).(type) {
	case *btf.Struct:
		members = outer.Members
	case *btf.Union:
		members = outer.Members
	}
	for _, member := range members {
		if member.Name == name {
			return member, true
		}
		if member.Name != "" {
			continue
		}
		if inner, ok := findMember(member.Type, name); ok {
			inner.Offset += member.Offset
			return inner, true
		}
	}
	return btf.Member{}, false
}
