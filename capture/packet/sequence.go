package packet

// SeqBefore compares TCP sequence numbers, which wrap around.
func SeqBefore(a, b uint32) bool { return int32(a-b) < 0 }
