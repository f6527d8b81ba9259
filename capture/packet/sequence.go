package packet

import "time"

// ShortestTimeout tells a resend after a timeout from a fast retransmit, which costs no time to speak of. Linux waits
// 200 ms at least.
const ShortestTimeout = 180 * time.Millisecond

// SeqBefore compares TCP sequence numbers, which wrap around.
func SeqBefore(a, b uint32) bool { return int32(a-b) < 0 }
