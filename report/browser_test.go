package report_test

import (
	"bufio"
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"synpath/internal/lab"
)

// browser drives one page of headless Chromium over its DevTools pipe.
type browser struct {
	t       *testing.T
	in      *os.File
	out     *bufio.Reader
	id      int
	session string
	// events are the notifications so far, as JSON.
	events []string
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	program := cmp.Or(os.Getenv("CHROMIUM"), "chromium")
	lab.RequireTools(t, program)
	profile, err := os.MkdirTemp("", "chromium") // not t.TempDir: Chromium's children write to it as they end
	if err != nil {
		t.Fatal(err)
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--remote-debugging-pipe", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	theirIn, in := pipe(t)
	out, theirOut := pipe(t)
	cmd := exec.Command(program, args...)
	cmd.ExtraFiles = []*os.File{theirIn, theirOut}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_ = theirOut.Close()
	_ = out.SetDeadline(time.Now().Add(3 * time.Minute))
	t.Cleanup(func() {
		_ = in.Close() // which ends it
		_ = cmd.Wait()
		_ = os.RemoveAll(profile)
	})
	b := &browser{t: t, in: in, out: bufio.NewReader(out)}
	target := b.call("Target.createTarget", object{"url": "about:blank"})["targetId"]
	b.call("Browser.grantPermissions", object{"permissions": []string{"clipboardReadWrite", "clipboardSanitizedWrite"}})
	b.session, _ = b.call("Target.attachToTarget", object{"targetId": target, "flatten": true})["sessionId"].(string)
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		b.call(domain+".enable", nil)
	}
	b.call("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	return b
}

func pipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	return r, w
}

func (b *browser) call(method string, params object) object {
	b.t.Helper()
	b.id++
	request, _ := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
	}{b.id, b.session, method, params})
	if _, err := b.in.Write(append(request, 0)); err != nil {
		b.t.Fatal(err)
	}
	for {
		reply := decode[struct {
			ID            int
			Result, Error object
		}](b.t, b.read())
		if reply.Error != nil {
			b.t.Fatalf("%s: %v", method, reply.Error)
		}
		if reply.ID == b.id {
			return reply.Result
		}
	}
}

func (b *browser) read() string {
	b.t.Helper()
	message, err := b.out.ReadString(0)
	if err != nil {
		b.t.Fatal("Chromium: ", err)
	}
	if message = strings.TrimSuffix(message, "\x00"); strings.HasPrefix(message, `{"method"`) {
		b.events = append(b.events, message)
	}
	return message
}

func (b *browser) count(event string) int {
	return strings.Count(strings.Join(b.events, ""), `{"method":"`+event+`"`)
}

func (b *browser) open(page string) {
	b.t.Helper()
	b.events = nil
	b.call("Page.navigate", object{"url": "file://" + save(b.t, "report.html", page)})
	for b.count("Page.loadEventFired") == 0 {
		b.read()
	}
}

// expect fails the test unless a JavaScript expression has a value.
func (b *browser) expect(expression string, want any) {
	b.t.Helper()
	result, _ := b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true,
		"awaitPromise": true})["result"].(object)
	if result["value"] != want {
		b.t.Errorf("%s is %v, want %v", expression, result, want)
	}
}

// pressEnter gives the keyboard to the first element that a selector finds, and presses the key.
func (b *browser) pressEnter(selector string) {
	b.t.Helper()
	b.expect("(e => (e.focus(), e === document.activeElement))(document.querySelector('"+selector+"'))", true)
	b.call("Input.dispatchKeyEvent", object{"type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13})
}
