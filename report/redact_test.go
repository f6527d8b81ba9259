package report_test

import (
	"bytes"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"synpath/capture"
	"synpath/internal/phrase"
	"synpath/report"
)

var (
	addressPattern = regexp.MustCompile(`\d+(\.\d+){3}|[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2,7}`)
	english        = regexp.MustCompile(`"example": |(?i)\b(the|a|hypervisor,)\s+(server|router|controller)\b`)
	// A checksum can spell a short name by chance. Real text in a binary file is longer.
	printableRun = regexp.MustCompile(`[ -~]{5,}`)
	// These are in the saved files, so the test does not rely on what the program has understood of them.
	namePattern = regexp.MustCompile(`"(?:name|nodeName|namespace)": ?"([^"]+)"|` +
		`KUBE-[A-Z]{2,3}-([A-Z0-9]{16})|((?:veth|cali)[0-9a-f]{8})`)
)

// privateRanges are the first addresses of ranges that stay as they are.
var privateRanges = []string{"10.0.0.0", "172.16.0.0", "192.168.0.0", "100.64.0.0", "169.254.0.0", "fe80::", "fd00::"}

// originals returns the addresses and names in a recording, as text, and the addresses as bytes.
func originals(t *testing.T, folder string) (texts, octets []string) {
	t.Helper()
	files, _ := filepath.Glob(folder + "/*/*.[jt]*")
	for _, file := range files {
		texts = append(texts, filepath.Base(filepath.Dir(file)))
	}
	if _, err := os.Stat(folder + "/cluster.json"); err == nil {
		files = append(files, folder+"/cluster.json")
	}
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, text := range addressPattern.FindAllString(string(content), -1) {
			if addr, err := netip.ParseAddr(text); err == nil && (addr.IsGlobalUnicast() || addr.IsLinkLocalUnicast()) &&
				!strings.HasPrefix(text, "255.") && !slices.Contains(privateRanges, text) {
				texts, octets = append(texts, text), append(octets, string(addr.AsSlice()))
			} else if mac, err := net.ParseMAC(text); err == nil && mac[0] != 0 && mac[0] != 0xff {
				// A MAC that is nearly all zeros is also a run of a pcapng block's own fields.
				if texts = append(texts, text); bytes.Count(mac, []byte{0}) < 4 {
					octets = append(octets, string(mac))
				}
			}
		}
		for _, match := range namePattern.FindAllStringSubmatch(string(content), -1) {
			if match[1] == "" || filepath.Base(file) == "cluster.json" {
				texts = append(texts, match[1]+match[2]+match[3])
			}
		}
	}
	// Every cluster has these, or they are plain English in a report.
	common := []string{"default", "kube-system", "kubernetes", "kube-proxy", "kubeadm-config", "client", "https", "http", "main",
		"config"}
	slices.Sort(texts)
	return slices.DeleteFunc(slices.Compact(texts), func(text string) bool { return slices.Contains(common, text) }), octets
}

func TestRedactionLeavesNoOriginalValue(t *testing.T) {
	eachRecording(t, func(t *testing.T, folder string) {
		texts, octets := originals(t, folder)
		texts = append(texts, "hunter2", "4711", "ada", "bastion", "acme", "testdata", "example", "default/client", "Zanzibar")
		a := analyze(t, folder)
		a.Evidence.Run = &capture.Run{
			Command: &capture.Command{Args: []string{"/home/ada/curl", "-u", "admin:hunter2", "4711"}, Netns: "acme",
				Pod: "acme/Zanzibar", Exits: []int{0}},
			Hosts:   []capture.RunHost{{Name: "bastion", Failure: "ada@bastion.acme.example: Permission denied"}},
			Notices: []capture.Notice{{Host: "bastion", Text: a.Evidence.Hosts[0].Sources[0].Path + " is cut off"}},
		}
		for i, text := range texts {
			texts[i] = regexp.QuoteMeta(text)
		}
		original := regexp.MustCompile(`(?:^|[^\w.:+/]|\w[.:/])(` + strings.Join(texts, "|") + `)(?:$|[^\w:]|:\d+\b[^:]|: )`)
		for _, format := range report.Formats {
			options := report.Options{Format: report.Format(format), Redact: true, All: true,
				Baseline: analyze(t, recordings+"/virbr0-snat")}
			// A stand-in can be another real address of its class by chance, but not under several keys.
			leak := ""
			for range 4 {
				out, notices := draw(t, a, options)
				if options.Format == report.Pcapng {
					checkOctets(t, a, out, octets)
					out = strings.Join(printableRun.FindAllString(out, -1), "\n")
				}
				all := english.ReplaceAllString(out+notices, "")
				at := original.FindStringIndex(all)
				if leak = ""; at == nil {
					break
				}
				leak = all[max(at[0]-30, 0):at[1]]
			}
			if leak != "" {
				t.Errorf("%s leaks %q", format, leak)
			}
			options.Redact = false
			if plain, _ := draw(t, a, options); !original.MatchString(plain) && len(a.Result.Paths) > 0 {
				t.Errorf("the search finds nothing in plain %s either", format)
			}
		}
	})
}

// checkOctets looks for addresses in a binary file. Four bytes can match by chance, but not under two keys.
func checkOctets(t *testing.T, a *report.Analysis, out string, octets []string) {
	t.Helper()
	second, _ := draw(t, a, report.Options{Format: report.Pcapng, Redact: true})
	for _, value := range append(octets, "GET /", "HTTP/1") {
		if strings.Contains(out, value) && strings.Contains(second, value) {
			t.Errorf("pcapng holds the bytes % x", value)
		}
	}
}

func TestRedactionDropsArgumentsFromAdviceToo(t *testing.T) {
	a := analyze(t, recordings+"/lab-lost-between-hosts")
	const argument = "--from client"
	a.Diagnosis.Findings[0].Fixes[0].Command = phrase.F("synpath trace --hosts %s --from %s curl -u 4711", "client,server",
		"client")
	plain, _ := draw(t, a, report.Options{Format: report.Text, Verbose: true})
	redacted, _ := draw(t, a, report.Options{Format: report.Text, Verbose: true, Redact: true})
	if !strings.Contains(plain, argument) || strings.Contains(redacted, "--from") ||
		!strings.Contains(redacted, "synpath trace --hosts host-") {
		t.Errorf("plain:\n%s\nredacted:\n%s", plain, redacted)
	}
}

// Stand-ins must not spoil the sentences around them, nor a rule's keywords.
func TestRedactionKeepsTheProgramsOwnWords(t *testing.T) {
	// These have links, sets or chains with names of their own.
	withNamesOfTheirOwn := regexp.MustCompile(`^lab-(hairpin|legacy-ipset-drop|nftables-policy-ipv6|ipvs|ipip|geneve|wireguard)`)
	eachRecording(t, func(t *testing.T, folder string) {
		if withNamesOfTheirOwn.MatchString(filepath.Base(folder)) {
			return
		}
		out, _ := draw(t, analyze(t, folder), report.Options{Format: report.Text, Redact: true, All: true})
		if match := regexp.MustCompile(`.*\s-*name-[a-z]+[\s,].*`).FindString(strings.ReplaceAll(out, "DNS A ",
			"DNS:")); match != "" {
			t.Errorf("a word was taken for a name (make it a phrase.Word, or add it to words_system.txt):\n%s", match)
		}
	})
}
