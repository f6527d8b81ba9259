package paste

import (
	"strconv"
	"strings"

	"synpath/internal/phrase"
)

// form is a kind of line that describes a packet, but cannot be read or matched.
type form uint8

const (
	unknownForm form = iota
	quietForm
	oldTcpdumpForm
	wiresharkForm
	nftTraceForm
	ciliumForm
	undecodedTunnel
	missingInnerLine
	cutHeader
	offloadedSegment
	formCount
)

const goodCommand = "tcpdump -nn -v -i any"

var unreadAdvice = [formCount]phrase.Word{
	unknownForm: "text that looks like a packet but could not be read. Paste the output of `" + goodCommand + "` unedited",
	quietForm: "the output of `tcpdump -q`, which has no flags or sequence numbers to match on. " +
		"Run `" + goodCommand + "`, without -q",
	oldTcpdumpForm: "the output of tcpdump 3, which is not read. Save the packets with `tcpdump -s 0 -w FILE.pcap`, " +
		"and give that file",
	wiresharkForm: "a row of Wireshark's packet list that lacks some of the usual columns (Time, Source, Destination, " +
		"Protocol, Info). Give the capture file itself, or the output of `tshark -nr FILE`",
	nftTraceForm: "the output of `nft monitor trace` or `xtables-monitor`, which is not read. " +
		"Log the packets with a rule that says `log flags all`, and give the output of `journalctl -k`",
	ciliumForm: "the output of `cilium monitor` or `hubble observe`, which has no sequence numbers. " +
		"Capture with `" + goodCommand + "`",
	undecodedTunnel: "UDP to a VXLAN port, with the inner packet not shown. Run `" + goodCommand + " -T vxlan udp port PORT`, " +
		"or save the packets with -w",
	missingInnerLine: "a tunnel's outer packet without the next line, which holds the inner one. " +
		"Paste that line too (with grep, add -A 1, or -A 3 for tcpdump -v)",
	cutHeader: "`[|tcp]`: a TCP header that is cut short. Run tcpdump with -s 256",
	offloadedSegment: "`bad-len 0`, which is all that tcpdump prints of a large segment whose length offload left empty. " +
		"Save the packets with -w, and give that file",
}

// tcpForm recognises TCP as -q or tcpdump 3 prints it, in the text after the addresses.
func tcpForm(text string) form {
	first, rest, _ := strings.Cut(text, " ")
	switch flags := strings.TrimSuffix(first, ","); {
	case first == "tcp":
		return quietForm
	case flags != "" && strings.Trim(flags, "SFRPWE.") == "" && containsAny(rest, "win ", "ack ", "(0)"):
		return oldTcpdumpForm
	}
	return unknownForm
}

// foreignForm recognises the lines of other programs, and the remains of one of tcpdump's.
func foreignForm(text string) (f form, found bool) {
	switch {
	case strings.Contains(text, "Seq=") && strings.Contains(text, "Win="), strings.Contains(text, "Echo (ping) re"),
		strings.Contains(text, "Standard query "):
		return wiresharkForm, true
	case strings.Contains(text, ") win "):
		return oldTcpdumpForm, true
	case strings.Contains(text, "trace id "), strings.Contains(text, "PACKET: ") && strings.Contains(text, "SRC="):
		return nftTraceForm, true
	case strings.Contains(text, " flow 0x") && strings.Contains(text, "identity "), strings.Contains(text, "(TCP Flags: "):
		return ciliumForm, true
	}
	return unknownForm, strings.Contains(text, ": Flags [") || strings.Contains(text, "SRC=") && strings.Contains(text, " DST=")
}

// unread counts the lines of each form.
type unread [formCount]struct {
	count int
	lines [5]int // the first few
}

func (u *unread) add(f form, line int) {
	if u[f].count < len(u[f].lines) {
		u[f].lines[u[f].count] = line
	}
	u[f].count++
}

func (u *unread) remarks() (remarks []phrase.Text) {
	for f, seen := range u {
		var numbers []string
		for _, line := range seen.lines[:min(seen.count, len(seen.lines))] {
			numbers = append(numbers, strconv.Itoa(line))
		}
		switch list := phrase.Word(strings.Join(numbers, ", ")); {
		case seen.count > len(numbers):
			remarks = append(remarks, phrase.F("lines %s and %d more hold %s", list, seen.count-len(numbers), unreadAdvice[f]))
		case seen.count > 1:
			remarks = append(remarks, phrase.F("lines %s hold %s", list, unreadAdvice[f]))
		case seen.count == 1:
			remarks = append(remarks, phrase.F("line %s holds %s", list, unreadAdvice[f]))
		}
	}
	return remarks
}
