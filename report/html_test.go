package report_test

import (
	"fmt"
	"strconv"
	"testing"

	"synpath/report"
)

// lostAfter returns a paste of a SYN that passes so many hosts, and ends on the last.
func lostAfter(hosts int) (text string) {
	for i := range hosts {
		text += fmt.Sprintf("root@worker-node-%d:~# tcpdump -nnv -i any\n", i+1)
		for second := range 2 {
			for _, dir := range []string{"In", "Out"}[max(1-i, 0):min(hosts-i, 2)] {
				text += fmt.Sprintf("08:30:1%d.000%d00 eth%d %s IP (tos 0x0, ttl %d, id %d, offset 0, flags [DF], proto "+
					"TCP (6), length 60)\n"+
					"    192.168.122.109.40312 > 192.168.200.200.8443: Flags [S], seq 1402339871, win 64240, length 0\n",
					second, i, len(dir)-2, dir, 67-i-len(dir), 4711+second)
			}
		}
	}
	return text
}

func TestPageInChromium(t *testing.T) {
	b := newBrowser(t)
	const shownPaths = "[...document.querySelectorAll('.path')].filter(row => row.checkVisibility()).length"
	const fits = "document.documentElement.scrollWidth <= innerWidth"

	t.Log("markup stays text, and the page loads nothing")
	b.open(drawAs(t, hostile(t), report.HTML))
	b.expect("document.querySelectorAll('img, script').length", 1.0)
	b.expect("document.title.startsWith('synpath: ')", true)
	for _, selector := range []string{"h1", ".stop strong", ".part > strong", "dd > pre", ".command pre", "#notices li"} {
		b.expect("document.querySelector('"+selector+"').textContent.includes('</script><img src=x')", true)
	}
	if requests, errors := b.count("Network.requestWillBeSent"),
		b.count("Log.entryAdded")+b.count("Runtime.exceptionThrown"); requests != 1 || errors != 0 {
		t.Errorf("%d requests and %d errors: %s", requests, errors, b.events)
	}

	t.Log("the fault is marked on the map, and the keyboard copies its fix")
	fault := recorded(t, "virbr0-snat")
	b.open(drawAs(t, fault, report.HTML))
	b.expect("[...document.querySelectorAll('.story .stop strong')].map(e => e.textContent).join()", "master,kvm-host,node-2")
	b.expect("document.querySelector('.stop.fault strong').textContent", "kvm-host")
	b.expect("[...document.querySelectorAll('.ladder mark')].some(e => e.textContent.startsWith('192.168.122.1:'))", true)
	b.pressEnter("button")
	b.expect("navigator.clipboard.readText().then(text => text === document.querySelector('.command pre').textContent)", true)

	t.Log("the filter narrows the paths, which open by keyboard")
	b.open(drawAs(t, recorded(t, "flannel-healthy"), report.HTML))
	b.expect(shownPaths, 5.0)
	b.pressEnter("input")
	b.call("Input.insertText", object{"text": "dns :53"})
	b.expect(shownPaths, 1.0)
	b.pressEnter(".path:not([hidden]) summary")
	b.expect("document.querySelector('.path:not([hidden]) .ladder').checkVisibility()", true)

	b.open(drawAs(t, recorded(t, "firewalld-nftables"), report.HTML))
	b.pressEnter("input")
	b.call("Input.insertText", object{"text": ":8181"})
	b.expect(shownPaths, 1.0)

	t.Log("no part of a path is hidden, however many hosts it has")
	for _, hosts := range []int{2, 4, 7} {
		page := drawAs(t, analyze(t, save(t, "hosts.txt", lostAfter(hosts))), report.HTML)
		for _, width := range []int{380, 800, 1200} {
			b.call("Emulation.setDeviceMetricsOverride",
				object{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false})
			b.open(page)
			b.expect("document.querySelectorAll('.stop strong').length", float64(hosts))
			b.expect("[...document.querySelectorAll('.stop, .visit')].every(e => e.getBoundingClientRect().right <= innerWidth)",
				true)
			b.expect("[...document.querySelectorAll('.story *')].some(e => e.clientWidth > 1 && e.scrollWidth > "+
				"e.clientWidth + 9)", false)
		}
	}

	t.Log("with scripts off, in a phone's width, nothing is missing but the controls")
	b.call("Emulation.setScriptExecutionDisabled", object{"value": true})
	b.call("Emulation.setDeviceMetricsOverride", object{"width": 380, "height": 800, "deviceScaleFactor": 1, "mobile": false})
	b.open(drawAs(t, fault, report.HTML))
	b.expect("[...document.querySelectorAll('button, input')].some(e => e.checkVisibility())", false)
	b.expect("document.body.innerText.includes("+strconv.Quote(fault.Diagnosis.Findings[0].Rule.Text)+")", true)
	b.expect(fits, true)
}
