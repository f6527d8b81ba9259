package report

import (
	"fmt"
	"io"
	"strings"
	"time"
)

// ShowProgress draws a bar on a terminal once a read has lasted half a second. stop erases it. A total of 0 is unknown.
func ShowProgress(terminal io.Writer, done, total func() int64) (stop func()) {
	const eraseLine = "\r\x1b[K"
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		erase := ""
		for wait := 500 * time.Millisecond; ; wait = 100 * time.Millisecond {
			select {
			case <-stopping:
				_, _ = io.WriteString(terminal, erase)
				return
			case <-time.After(wait):
				erase = eraseLine
				_, _ = io.WriteString(terminal, erase+progressLine(done(), total()))
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}

func progressLine(done, total int64) string {
	const width, megabyte = 30, 1e6
	switch {
	case total == 0 || done > total:
		return fmt.Sprintf("reading  %d MB", done/megabyte)
	case done > total-total/1000:
		return "matching flows"
	}
	filled := int(done * width / total)
	bar := strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
	return fmt.Sprintf("reading  %s  %d of %d MB", bar, done/megabyte, total/megabyte)
}
