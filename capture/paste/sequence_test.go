package paste

import "testing"

func TestAResetToALaterSYNOnTheSamePorts(t *testing.T) {
	const syn, reset = "IP 10.0.0.1.4000 > 10.0.0.2.80: Flags [S], seq ",
		"IP 10.0.0.2.80 > 10.0.0.1.4000: Flags [R.], seq 0, ack "
	const rest = ", win 0, length 0\n"
	for _, test := range []struct {
		seq, printed string
		want         uint32
	}{
		{"1191260234", "1975665500", 1191260235}, // counted from the first SYN
		{"5000", "5001", 5001},                   // with -S
	} {
		all, _ := readAll(t, syn+"3510562031"+rest+reset+"3510562032"+rest+syn+test.seq+rest+reset+test.printed+rest)
		if got := all[3].Packet.Ack; got != test.want {
			t.Errorf("ack %s is read as %d, want %d", test.printed, got, test.want)
		}
	}
}
