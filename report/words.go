package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"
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

// listSome lists at most limit items, and counts the rest.
func listSome(items []string, limit int) string {
	if len(items) > limit {
		items = append(items[:limit:limit], number(len(items)-limit)+" more")
	}
	return list(items)
}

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

func outcomeWords(outcome string) string { return strings.ReplaceAll(outcome, "_", " ") }

func duration(d time.Duration) string {
	if d.Abs() >= time.Second {
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	return fmt.Sprintf("%.3f ms", d.Seconds()*1000)
}
