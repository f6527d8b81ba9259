package pcapfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"synpath/capture/packet"
)

// record is a frame that outlives its reader.
type record struct {
	Time    int64
	Data    []byte
	WireLen int
	Iface   string
	Dir     packet.Direction
}

func drain(r *Reader) (records []record, err error) {
	for {
		frame, err := r.Next()
		if errors.Is(err, io.EOF) {
			return records, nil
		} else if err != nil {
			return records, err
		}
		records = append(records, record{frame.Time, slices.Clone(frame.Data), frame.WireLen, frame.Interface.Name, frame.Dir})
	}
}

func readAll(in io.Reader) ([]record, error) {
	r, err := NewReader(in, make([]byte, 64))
	if err != nil {
		return nil, err
	}
	return drain(r)
}

func randomRecords(count int) (records []record) {
	random := rand.NewChaCha8([32]byte{})
	for i := range count {
		data := make([]byte, 1+random.Uint64()%300)
		_, _ = random.Read(data)
		records = append(records, record{Time: 1_800_000_000e9 + int64(i)*1_234_000, Data: data, WireLen: len(data) + i%3})
	}
	return records
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// byGopacket writes the records as pcap in microseconds and nanoseconds, and as pcapng.
func byGopacket(t testing.TB, records []record) [][]byte {
	var micro, nano, ng bytes.Buffer
	microWriter, nanoWriter := pcapgo.NewWriter(&micro), pcapgo.NewWriterNanos(&nano)
	ngWriter := must(pcapgo.NewNgWriterInterface(&ng, pcapgo.NgInterface{LinkType: layers.LinkTypeEthernet},
		pcapgo.NgWriterOptions{}))
	err := errors.Join(microWriter.WriteFileHeader(0, layers.LinkTypeEthernet),
		nanoWriter.WriteFileHeader(0, layers.LinkTypeEthernet))
	for _, r := range records {
		info := gopacket.CaptureInfo{Timestamp: time.Unix(0, r.Time), CaptureLength: len(r.Data), Length: r.WireLen}
		err = errors.Join(err, microWriter.WritePacket(info, r.Data), nanoWriter.WritePacket(info, r.Data),
			ngWriter.WritePacket(info, r.Data))
	}
	if err := errors.Join(err, ngWriter.Flush()); err != nil {
		t.Fatal(err)
	}
	return [][]byte{micro.Bytes(), nano.Bytes(), ng.Bytes()}
}

func TestReadsWhatGopacketWrites(t *testing.T) {
	want := randomRecords(200)
	for i, file := range byGopacket(t, want) {
		got, err := readAll(iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(file))))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("format %d: %v (-want +got):\n%s", i, err, diff)
		}
	}
}

func TestCutFileGivesAllBeforeTheCut(t *testing.T) {
	want := randomRecords(5)
	for i, file := range byGopacket(t, want) {
		for cut := 1; cut < len(want[4].Data); cut++ {
			if got, err := readAll(bytes.NewReader(file[:len(file)-cut])); !errors.Is(err, ErrTruncated) ||
				!reflect.DeepEqual(want[:4], got) {
				t.Fatalf("format %d less %d bytes: %d packets, %v", i, cut, len(got), err)
			}
		}
	}
}

func words(order binary.AppendByteOrder, values ...uint32) (b []byte) {
	for _, value := range values {
		b = order.AppendUint32(b, value)
	}
	return b
}

func block(order binary.AppendByteOrder, kind uint32, body ...[]byte) []byte {
	size := uint32(len(slices.Concat(body...)) + blockFraming)
	return slices.Concat(words(order, kind, size), slices.Concat(body...), words(order, size))
}

func TestByteOrdersAndResolutions(t *testing.T) {
	var sections []byte
	for _, order := range []binary.AppendByteOrder{binary.BigEndian, binary.LittleEndian} {
		pair := func(a, b uint16) []byte { return order.AppendUint16(order.AppendUint16(nil, a), b) }
		pcap := slices.Concat(words(order, magicNano, 0, 0, 0, 0, 1, 7, 5, 4, 9), []byte("abcd"))
		if got, err := readAll(bytes.NewReader(pcap)); err != nil ||
			!cmp.Equal(got, []record{{Time: 7e9 + 5, Data: []byte("abcd"), WireLen: 9}}) {
			t.Errorf("%v pcap: %+v, %v", order, got, err)
		}
		sections = slices.Concat(sections,
			block(order, blockSection, words(order, byteOrderMagic, 0, 0, 0)),
			block(order, blockInterface, pair(1, 0), words(order, 0), pair(optionName, 4), []byte("eth0"),
				pair(optionResolution, 1), []byte{0x80 | 10, 0, 0, 0}, pair(optionOffset, 8), order.AppendUint64(nil, 100)),
			block(order, 0xbad, words(order, 1, 2)),
			block(order, blockPacket, words(order, 0, 0, 1536, 4, 4), []byte("abcd"), pair(optionFlags, 4),
				words(order, flagOutbound)),
			block(order, blockSimple, words(order, 3), []byte("xyz\x00")))
	}
	section := []record{{101.5e9, []byte("abcd"), 4, "eth0", packet.Out}, {101.5e9, []byte("xyz"), 3, "eth0", packet.NoDirection}}
	got, err := readAll(bytes.NewReader(sections))
	if diff := cmp.Diff(slices.Concat(section, section), got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestGopacketAndWeReadWhatWeWrite(t *testing.T) {
	var file bytes.Buffer
	w, want := must(NewWriter(&file)), randomRecords(20)
	interfaces := []*Interface{{Link: packet.LinkEthernet, Name: "a/eth0", Start: 5e9, Stop: 6e9, Dropped: 3},
		{Link: packet.LinkEthernet, Name: "b/x"}}
	err := w.WriteName(netip.MustParseAddr("10.0.0.1"), "web")
	for i := range want {
		r, iface := &want[i], interfaces[i%2]
		r.Iface, r.Dir = iface.Name, packet.Direction(i%4)
		err = errors.Join(err, w.Write(&Frame{r.Time, r.Data, r.WireLen, iface, r.Dir}, "note"[:i%5]))
	}
	if err := errors.Join(err, w.WriteStatistics(interfaces[0])); err != nil {
		t.Fatal(err)
	}
	ours := must(NewReader(bytes.NewReader(file.Bytes()), nil))
	if diff := cmp.Diff(want, must(drain(ours))); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if got := ours.Interfaces[0]; got.Start != 5e9 || got.Stop != 6e9 || got.Dropped != 3 {
		t.Errorf("statistics: %+v", got)
	}
	theirs := must(pcapgo.NewNgReader(&file, pcapgo.NgReaderOptions{}))
	for i, r := range want {
		if data, info, err := theirs.ReadPacketData(); err != nil || !bytes.Equal(data, r.Data) ||
			info.Timestamp.UnixNano() != r.Time {
			t.Fatalf("gopacket reads packet %d as %+v, %v", i, info, err)
		}
	}
}

func readInParts(file []byte, partSize int64) (records []record, parts int, err error) {
	all, err := Split(bytes.NewReader(file), int64(len(file)), partSize)
	for _, part := range all {
		r, openErr := part.Open(nil)
		if openErr != nil {
			return nil, 0, openErr
		}
		some, readErr := drain(r)
		records, err = append(records, some...), errors.Join(err, readErr, r.CheckBoundary())
	}
	return records, len(all), err
}

func TestPartsAddUpToTheFile(t *testing.T) {
	want := randomRecords(500)
	for i, file := range byGopacket(t, want) {
		if got, parts, err := readInParts(file, 5000); err != nil || parts < 10 || !cmp.Equal(want, got) {
			t.Errorf("format %d: %d packets in %d parts, %v", i, len(got), parts, err)
		}
	}
}

func TestCaptureOfACaptureBeingCopiedBreaksTheSeam(t *testing.T) {
	for i, inner := range byGopacket(t, randomRecords(100)) {
		outer := []record{{Time: 1_800_000_000e9, Data: []byte("x"), WireLen: 1},
			{Time: 1_800_000_000e9, Data: inner, WireLen: len(inner)}}
		if _, _, err := readInParts(byGopacket(t, outer)[i], 5000); !errors.Is(err, ErrPartBoundary) {
			t.Errorf("format %d: %v, want ErrSeam", i, err)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, file := range byGopacket(f, randomRecords(12)) {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		whole, wholeErr := readAll(bytes.NewReader(file))
		if parts, _, err := readInParts(file, 400); err == nil && wholeErr == nil && len(parts) != len(whole) {
			t.Errorf("%d packets in parts, %d whole", len(parts), len(whole))
		}
	})
}
