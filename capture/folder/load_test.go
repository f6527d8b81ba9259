package folder

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/capture/pcapfile"
	"synpath/internal/load"
)

func recorded(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("../../testdata/pcaps", path))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// inFolder makes a folder of files the working directory.
func inFolder(t *testing.T, files map[string][]byte) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, data := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, data, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

// pcapng holds one raw, undecodable packet on each interface.
func pcapng(t *testing.T, interfaces ...pcapfile.Interface) []byte {
	var file bytes.Buffer
	w, err := pcapfile.NewWriter(&file)
	for i := range interfaces {
		err = errors.Join(err, w.Write(&pcapfile.Frame{Time: 1e9, Data: []byte{0}, Interface: &interfaces[i]}, ""))
	}
	if err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func hostsOf(evidence *capture.Evidence) (hosts []string) {
	for _, host := range evidence.Hosts {
		var ifaces []string
		for _, source := range host.Sources {
			ifaces = append(ifaces, source.Iface)
		}
		hosts = append(hosts, fmt.Sprintf("%s%q", host.Name, ifaces))
	}
	return hosts
}

func TestFileNamesGiveHostNames(t *testing.T) {
	for path, want := range map[string]string{
		"dir/node03.k8s.local.pcap.gz": "node03.k8s.local", "node-1.PCAPNG.zst": "node-1", "10.0.0.1.pcap": "10.0.0.1",
		"node-1":        "node-1",
		"node-1.pcap12": "node-1", "node-1.pcap.3.gz": "node-1", "node-1_00003_20260131120000.pcapng": "node-1",
		"master.txt":                      "master",
		"node-1-2026-01-31_12:00:00.pcap": "node-1", "node-1-1790000000.pcap": "node-1", "ip-10-0-20-15.pcap": "ip-10-0-20-15",
		"vm-2001.pcap": "vm-2001", "20260131.pcap": "20260131", ".pcap": ".pcap",
	} {
		if got := bareName(path); got != want {
			t.Errorf("%s is host %q, want %q", path, got, want)
		}
	}
}

func TestLayoutsGiveHosts(t *testing.T) {
	raw := pcapfile.Interface{Link: packet.LinkRaw}
	plain, links := pcapng(t, raw), recorded(t, "virbr0-snat/master/ip-addr.json")
	named := func(name string) pcapfile.Interface { return pcapfile.Interface{Link: packet.LinkRaw, Name: name} }
	inFolder(t, map[string][]byte{
		"flat/a.pcap": plain, "flat/a.pcap1": plain, "flat/b.pcap": plain, "flat/README": []byte("notes\n"), "flat/.hidden": nil,
		"nested/a/eth0.pcap": plain, "nested/a/cni0.pcap": plain, "nested/b/x.pcap": plain, "nested/b/more/x.pcap1": plain,
		"outer/hosts/a/x.pcap": plain, "outer/hosts/b/x.pcap": plain, "master/eth0.pcap": plain, "master/ip-addr.json": links,
		"merged.pcapng": pcapng(t, named("a/eth0"), named("b/")), "switch.pcapng": pcapng(t, named("Ethernet1/2")),
		"k=v.pcap": plain,
	})
	for args, want := range map[string][]string{
		"flat":                                 {`a["" ""]`, `b[""]`},
		"flat flat/a.pcap":                     {`a["" ""]`, `b[""]`},
		"nested":                               {`a["cni0" "eth0"]`, `b["" ""]`},
		"outer":                                {`a[""]`, `b[""]`},
		"master":                               {`master["eth0"]`},
		"cp=master x=flat/b.pcap k=v.pcap":     {`cp["eth0"]`, `k=v[""]`, `x[""]`},
		"outer/hosts/b/x.pcap nested/b/x.pcap": {`nested/b[""]`, `outer/hosts/b[""]`},
		"outer/hosts/a/x.pcap nested/b/x.pcap": {`a[""]`, `b[""]`},
		"merged.pcapng switch.pcapng":          {`a["eth0"]`, `b[""]`, `switch["Ethernet1/2"]`},
	} {
		evidence, err := Load(t.Context(), strings.Fields(args), Options{})
		if err != nil {
			t.Fatalf("%s: %v", args, err)
		}
		if diff := cmp.Diff(want, hostsOf(evidence)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", args, diff)
		}
	}
}

func TestProblemsAreNamed(t *testing.T) {
	const bluetooth = 201
	good := recorded(t, "virbr0-snat/master/any.pcap")
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if _, err := packer.Write(good); err != nil || packer.Close() != nil {
		t.Fatal(err)
	}
	banner := []byte("tcpdump: listening on any, link-type LINUX_SLL2 (Linux cooked v2), snapshot length 262144 bytes\n")
	inFolder(t, map[string][]byte{
		"banner.pcap":  slices.Concat(banner, good),
		"cut.pcap.zst": []byte("\x28\xb5\x2f\xfd\x04\x00\x21"),
		"motd.pcapng":  slices.Concat([]byte("Hello\n\r\r\n and welcome\n"), pcapng(t, pcapfile.Interface{Link: packet.LinkRaw})),
		"flat/a.pcap":  good, "flat/b.pcap": good, "flat/iptables-save.txt": []byte("*nat\nCOMMIT\n"),
		"short.pcap": slices.Concat(good[:16], []byte{40, 0, 0, 0}, good[20:]), "all.zip": []byte("PK\x03\x04"),
		"good.pcap": good, "header.pcap": good[:10], "zero.pcap": nil, "cut.pcap.gz": packed.Bytes()[:packed.Len()-40],
		"damaged.pcap":  slices.Concat(good, bytes.Repeat([]byte{0xff}, 50)),
		"radio.pcapng":  pcapng(t, pcapfile.Interface{Link: bluetooth}),
		"mixed.pcapng":  pcapng(t, pcapfile.Interface{Link: bluetooth}, pcapfile.Interface{Link: packet.LinkRaw}),
		"dir/junk.pcap": []byte("junk"),
	})
	for args, want := range map[string]string{
		"short.pcap":             "notice: short.pcap keeps only 40 bytes",
		"all.zip":                "error: all.zip: the archive is cut off",
		"dir good.pcap":          "notice: dir/junk.pcap: not a capture",
		"radio.pcapng good.pcap": "notice: radio.pcapng: cannot decode link type 201",
		"banner.pcap": fmt.Sprintf("error: banner.pcap: %v. A capture starts after %d bytes", errNotCapture,
			len(banner)),
		"motd.pcapng":            fmt.Sprintf("error: motd.pcapng: %v. A capture starts after 22 bytes", errNotCapture),
		"cut.pcap.zst":           "error: cut.pcap.zst: the compressed file is cut off",
		"flat":                   "notice: the folder holds a host's state, so all its captures",
		"flat/iptables-save.txt": "error: flat/iptables-save.txt: it is a part of a host's state: give the folder",
		"master=":                `error: the argument "master=" names no file`,
		"header.pcap":            "error: header.pcap: the file ends inside its header",
		"radio.pcapng":           "error: radio.pcapng: cannot decode link type 201",
		"dir":                    "error: dir/junk.pcap: not a capture",
		"zero.pcap":              "error: zero.pcap: it is empty",
		"zero.pcap good.pcap":    "notice: zero.pcap: it is empty",
		"mixed.pcapng":           "notice: mixed.pcapng: 1 packets of link type 201 cannot be decoded",
		"cut.pcap.gz":            "notice: cut.pcap.gz is cut off in the middle of a packet",
		"damaged.pcap":           fmt.Sprintf("notice: damaged.pcap is damaged near byte %d", len(good)),
	} {
		evidence, err := Load(t.Context(), strings.Fields(args), Options{})
		got := fmt.Sprint("error: ", err)
		if err == nil && len(evidence.Notices) == 1 && evidence.Packets > 0 {
			got = "notice: " + evidence.Notices[0].Text
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", args, got, want)
		}
	}
}

func TestAFolderCanBeGivenAsItsEntries(t *testing.T) {
	inFolder(t, map[string][]byte{
		"a/any.pcap": recorded(t, "virbr0-snat/master/any.pcap"), "cluster.json": recorded(t, "virbr0-snat/cluster.json"),
		"synpath.json": []byte(`{"format": 1, "handshake_only": true}`),
	})
	for _, args := range [][]string{{"a", "cluster.json", "synpath.json"}, {".", "cluster.json"}} {
		evidence, err := Load(t.Context(), args, Options{})
		if err != nil {
			t.Fatalf("%s: %v", args, err)
		}
		if evidence.Cluster == nil || evidence.Run == nil || len(evidence.Notices) > 0 {
			t.Errorf("%s: cluster %v, run %v, notices %q", args, evidence.Cluster != nil, evidence.Run, evidence.Notices)
		}
	}
}

func TestCompressedPipeCanBeReadAgain(t *testing.T) {
	packer, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	pipe := bytes.NewReader(packer.EncodeAll(recorded(t, "virbr0-snat/kvm-host/any.pcap"), nil))
	evidence, err := Load(t.Context(), []string{Stdin}, Options{Stdin: pipe, KeepFrames: true})
	if err != nil {
		t.Fatal(err)
	}
	var frames int64
	err = EachFrame(evidence, func(source *capture.Source, _ *pcapfile.Frame, _ *packet.Packet) error {
		frames++
		return nil
	})
	if err != nil || frames == 0 || frames != evidence.Packets {
		t.Errorf("read %d frames of %d again: %v", frames, evidence.Packets, err)
	}
}

func TestPartsGiveTheSameSightingsAsTheWhole(t *testing.T) {
	for _, format := range []load.Format{load.Pcap, load.Pcapng} {
		dir := t.TempDir()
		totals, err := load.Write(dir, load.Spec{Seed: 1, Hosts: 2, Flows: 500, Segments: 6, Snap: 96, Format: format})
		if err != nil {
			t.Fatal(err)
		}
		var times [2][]int64
		for i, partSize := range []int64{-1, 20_000} {
			evidence, err := Load(t.Context(), []string{dir}, Options{partSize: partSize})
			if err != nil || evidence.Packets != int64(totals.Packets) {
				t.Fatalf("%s in parts of %d: %v", format, partSize, err)
			}
			for _, shard := range evidence.Sightings.Shards {
				for _, s := range slices.Concat(shard.Chunks...) {
					times[i] = append(times[i], s.Time)
				}
			}
			slices.Sort(times[i])
		}
		if len(times[0]) < totals.Flows || !slices.Equal(times[0], times[1]) {
			t.Errorf("%s: %d sightings whole, %d in parts", format, len(times[0]), len(times[1]))
		}
	}
}
