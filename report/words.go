package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"synpath/capture"
	"synpath/internal/phrase"
)

// number writes a count with its thousands set apart.
func number(n int) string {
	digits := strconv.Itoa(n)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// list joins items as in a sentence.
func list(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}

// listSome lists the first few names, and counts the rest.
func listSome(names []string) phrase.Text {
	const limit = 5
	if len(names) > limit {
		return phrase.F("%s and %s more", strings.Join(names[:limit], ", "), keyword(number(len(names)-limit)))
	}
	if last := len(names) - 1; last > 0 {
		return phrase.F("%s and %s", strings.Join(names[:last], ", "), names[last])
	}
	return phrase.Value(strings.Join(names, ""))
}

// count is plural for a phrase.
func count(n int, noun keyword) keyword { return keyword(plural(n, string(noun))) }

// join joins the parts that are not empty.
func join(separator string, parts ...string) string {
	var joined strings.Builder
	for _, part := range parts {
		if part != "" && joined.Len() > 0 {
			joined.WriteString(separator)
		}
		joined.WriteString(part)
	}
	return joined.String()
}

// around returns text between before and after, or nothing if there is no text.
func around(before, text, after string) string {
	if text == "" {
		return ""
	}
	return before + text + after
}

// withName adds what an address is, if that is known: "10.0.0.1 (db's eth0)".
func withName(address any, name phrase.Text) phrase.Text {
	if name.IsZero() {
		return phrase.Value(address)
	}
	return phrase.F("%v (%s)", address, name)
}

// place names a host and, if it is known, the interface.
func place(point *capture.Point) string {
	return join(" ", point.Host.Name, point.Namespace.Qualify(point.Iface))
}

func outcomeWords(outcome string) string { return strings.ReplaceAll(outcome, "_", " ") }

func duration(d time.Duration) string {
	if d.Abs() >= time.Second {
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	return fmt.Sprintf("%.3f ms", d.Seconds()*1000)
}
