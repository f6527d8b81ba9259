package drops

import (
	"errors"
	"fmt"
	"strings"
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

func readLayout(kernelBTF []byte) (*layout, error) {
	types, err := parseBTF(kernelBTF)
	if err != nil {
		return nil, err
	}
	l := &layout{reasons: map[uint32]string{}}
	for name, number := range types.values(types.find(kindEnum, "skb_drop_reason")) {
		if l.reasons[number] = strings.TrimPrefix(name, "SKB_DROP_REASON_"); l.reasons[number] == "NOT_SPECIFIED" {
			l.unspecified = number
		}
	}
	if len(l.reasons) == 0 {
		return nil, errors.New("it gives none before Linux 5.17")
	}
	find := func(path ...string) field {
		found, ok := types.field(path[0], path[1:])
		if !ok {
			err = fmt.Errorf("its BTF has no %s", strings.Join(path, "."))
		}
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

// field finds an integer or a pointer.
func (b *btf) field(structure string, path []string) (found field, ok bool) {
	const deepest = 6
	t := b.find(kindStruct, structure)
	for _, name := range path {
		var offset int32
		t, offset = b.member(t, name, deepest)
		found.offset += offset
	}
	if t.kind() == kindInt {
		found.size = int32(t.sizeOrTarget())
	}
	return found, t.kind() == kindPointer || found.size == 2 || found.size == 4 || found.size == 8
}
