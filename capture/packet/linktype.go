package packet

// LinkType is a capture file's LINKTYPE_ number.
type LinkType uint16

// The link types that Decode reads.
const (
	LinkNull       LinkType = 0
	LinkEthernet   LinkType = 1
	LinkRawLegacy  LinkType = 12
	LinkRawOpenBSD LinkType = 14
	LinkRaw        LinkType = 101
	LinkLoop       LinkType = 108
	LinkCooked     LinkType = 113
	LinkPktapApple LinkType = 149
	LinkIPv4       LinkType = 228
	LinkIPv6       LinkType = 229
	LinkNFLOG      LinkType = 239
	LinkPktap      LinkType = 258
	LinkCooked2    LinkType = 276
)

// Supported reports whether Decode reads frames of this type.
func (t LinkType) Supported() bool {
	switch t {
	case LinkNull, LinkEthernet, LinkRawLegacy, LinkRawOpenBSD, LinkRaw, LinkLoop, LinkCooked, LinkPktapApple,
		LinkIPv4, LinkIPv6, LinkNFLOG, LinkPktap, LinkCooked2:
		return true
	}
	return false
}
