package report_test

import (
	"strconv"
	"testing"

	"synpath/report"
)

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

	t.Log("with scripts off, in a phone's width, nothing is missing but the controls")
	b.call("Emulation.setScriptExecutionDisabled", object{"value": true})
	b.call("Emulation.setDeviceMetricsOverride", object{"width": 380, "height": 800, "deviceScaleFactor": 1, "mobile": false})
	b.open(drawAs(t, fault, report.HTML))
	b.expect("[...document.querySelectorAll('button, input')].some(e => e.checkVisibility())", false)
	b.expect("document.body.innerText.includes("+strconv.Quote(fault.Diagnosis.Findings[0].Rule.Text)+")", true)
	b.expect(fits, true)
}
