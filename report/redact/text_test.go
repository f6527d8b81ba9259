package redact

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"synpath/capture/packet"
)

func declared() *Redactor {
	r := New()
	for _, name := range []string{"master", "db1.corp.example", "Ada's <laptop>", "host-b", "10.0.0.9"} {
		r.Declare(Host, name)
	}
	r.Declare(Namespace, "payments")
	r.Declare(Namespace, "default")
	r.Declare(Service, "ledger")
	r.Declare(Pod, "client")
	r.Declare(File, "/home/ada/run 1/master.pcap")
	return r
}

func TestText(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		// {…} stands for the stand-in of an address or prefix.
		{"master's eth0 has 192.168.122.9.", "host-a's eth0 has {192.168.122.9}."},
		{"-s 192.168.122.0/24 ! -d 192.168.122.9/24 -j MASQUERADE",
			"-s {192.168.122.0/24} ! -d {192.168.122.9}/24 -j MASQUERADE"},
		{"10.0.0.9:80 10.0.0.9.443 10.0.0.1-10.0.0.9", "{10.0.0.9}:80 {10.0.0.9}.443 {10.0.0.1}-{10.0.0.9}"},
		{"[fd00::1]:80 to:fd00::2, fd00::/64: 2001:db8::1.80", "[{fd00::1}]:80 to:{fd00::2}, {fd00::/64}: {2001:db8::1}.80"},
		{"0.0.0.0/0 127.0.0.1 255.255.255.0 ::/0 ::1", "0.0.0.0/0 127.0.0.1 255.255.255.0 ::/0 ::1"},
		{"--to-ports 1024-65535 --mark 0x4000/0x4000 1,500 1.5s", "--to-ports 1024-65535 --mark 0x4000/0x4000 1,500 1.5s"},
		{"0xc0a87a09 ip-10-0-0-9 52-54-00-ab-cd-ef 10.0.9", "name-a name-b name-c name-d.name-e.name-f"},
		{"flannel.1 eth0.100 enp3s0f1 enx525400abcdef cali1234abcd567 br-0a0b0c",
			"flannel.1 eth0.100 enp3s0f1 enx-a cali-a br-a"},
		{"net.ipv4.conf.enx525400abcdef.rp_filter=2", "net.ipv4.conf.enx-a.rp_filter=2"},
		{"LIBVIRT_PRT KUBE-SVC-NPX46M4PTMTKRN6Y IN_acme_allow IN_ledger", "LIBVIRT_PRT KUBE-SVC-name-a IN_name-b IN_service-a"},
		{"goto endpoint-DP6ULZLW-default/web/tcp/https__10.0.3.1/6443.", "goto endpoint-name-a."},
		{"pod default/client, service payments/ledger", "pod default/pod-a, service ns-a/service-a"},
		{"service internal/proxy", "service ns-a/service-a"},
		{"the client of client", "the client of pod-a"},
		{"ledger.payments.svc.cluster.local mail.host.local", "service-a.ns-a.svc.cluster.local name-a.name-b.local"},
		{"db1.corp.example, Ada's <laptop> and host-b", "host-a, host-c and host-d"},
		{"/home/ada/run 1/master.pcap is cut", "file-a is cut"},
		{"ssh: ada@bastion: Permission denied", "ssh: name-a@name-b: Permission denied"},
		{`-p tcp -m comment --comment "drop \"all\" input" -j DROP`, "-p tcp -j DROP"},
		{`-m comment --comment input -j LOG --log-prefix input`, `-j LOG --log-prefix "…"`},
		{`iifname "eth0" log prefix "no way" drop comment "input"`, `iifname "eth0" log prefix "…" drop`},
		{`by the rule "-p tcp --comment \"drop all\" -j DROP" or "drop all"`, `by the rule "-p tcp -j DROP" or "…"`},
		{"tcp dport 81 @nh,96,32 167837698 drop", "tcp dport 81 @nh,96,32 … drop"},
		{"@nh,96,16 . @th,16,16 { 2561 . 80, 0xa02 . 81 } snat to 10.0.0.9",
			"@nh,96,16 . @th,16,16 { … . …, … . … } snat to {10.0.0.9}"},
		{`-m u32 --u32 "0xc&0xffff0000=0xa010000" -j DROP`, `-m u32 --u32 "…" -j DROP`},
		{"meta mark 0xa010000 ct mark 167837698 1-167837698", "meta mark name-a ct mark name-b name-c"},
		{"--mark 0x1000000/0xffff0000 0x110000", "--mark 0x1000000/0xffff0000 0x110000"},
		{"сервер 東京", "name-a name-b"},
	} {
		r := declared()
		want := regexp.MustCompile(`\{\S+?\}`).ReplaceAllStringFunc(test.want, func(original string) string {
			original = strings.Trim(original, "{}")
			if prefix, err := netip.ParsePrefix(original); err == nil {
				return netip.PrefixFrom(r.Addr(prefix.Addr()), prefix.Bits()).Masked().String()
			}
			return r.Addr(netip.MustParseAddr(original)).String()
		})
		if got := r.Message(test.text); got != want {
			t.Errorf("%s\n got %s\nwant %s", test.text, got, want)
		}
	}
}

func TestEnglishWordsStayOnlyInMessages(t *testing.T) {
	r := New()
	if rule, message := r.Text("-j login"), r.Message("the login failed"); rule != "-j name-a" || message != "the login failed" {
		t.Errorf("got %q and %q", rule, message)
	}
}

func TestValueTakesANameWithASlashForAnObject(t *testing.T) {
	for value, want := range map[string]string{
		"internal/proxy:https": "ns-a/name-a:https", "default/web": "default/name-a", "nat/LIBVIRT_PRT": "nat/LIBVIRT_PRT",
		"firewalld/filter_IN_public": "firewalld/filter_IN_public",
	} {
		if got := New().Value(value); got != want {
			t.Errorf("%s became %s, want %s", value, got, want)
		}
	}
}

func TestTextReplacesMACs(t *testing.T) {
	r := New()
	want := "from " + r.MAC(packet.MAC{0x52, 0x54, 0, 0xab, 0xcd, 0xef}).String() + ": no"
	if got := r.Message("from 52:54:00:AB:cd:ef: no"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzText(f *testing.F) {
	f.Add("-s ", "/32 ")
	f.Add("0.", "0")
	f.Add(`--comment "`, `.`)
	f.Add("pod default/", "_:")
	f.Add("::ffff:", "\xff")
	f.Fuzz(func(t *testing.T, before, after string) {
		for _, secret := range []string{"198.51.100.77", "zanzibar", "2001:db8:77::beef", "52:54:00:ab:cd:ef"} {
			if got := declared().Text(before + secret + after); strings.Contains(got, secret) {
				t.Errorf("%q became %q", before+secret+after, got)
			}
		}
	})
}
