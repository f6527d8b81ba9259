package scenarios

import (
	"fmt"
	"strings"
	"testing"

	"synpath/internal/lab"
)

func podSpec(node, script, more string) string {
	return fmt.Sprintf(`{nodeName: %s, terminationGracePeriodSeconds: 0,
		containers: [{name: main, image: %q, command: [/bin/sh, -c, %q], %s}]}`, node, lab.Image, script, more)
}

func podObject(name, app, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %s}}, spec: %s}", name, app, spec)
}

func serviceObject(namespace, name, app, targetPort string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: %s},
		spec: {selector: {app: %s}, ports: [{port: 80, targetPort: %s}]}}`, namespace, name, app, targetPort)
}

const webServer = "mkdir /www; echo hello >/www/index.html; exec httpd -f -h /www -p 8080"

// TestLiveCluster makes one mistake after another, since a cluster takes long to start.
func TestLiveCluster(t *testing.T) {
	lab.Long(t)
	n := newNetwork(t)
	lab.RequireTools(t, "dnsmasq")
	lan := n.segment("lan")
	cp, worker := n.hostOn(lan, "cp", "172.31.3.101/24"), n.hostOn(lan, "worker", "172.31.3.102/24")
	gateway := n.Host("gateway")
	lan.Plug(gateway, "eth0", "172.31.3.1/24")
	lan.Plug(n.workstation, "eth0", "172.31.3.254/24")
	for _, node := range n.captured {
		node.IP = strings.Replace(node.IP, "192.0.2.", "172.31.3.10", 1)
		node.Gateway(gateway.IP)
		node.WriteFile("/etc/resolv.conf", "nameserver "+gateway.IP+"\n", 0o644)
	}
	gateway.Start("dnsmasq", "-k", "-C", "/dev/null", "-R", "-h", "-A", "/#/") // It knows no name.
	c := n.Cluster(cp, worker)
	n.workstation.SSH(cp, worker)
	synpath := n.InstallSynpath()
	run := func(s scenario, args ...string) {
		t.Helper()
		argv := append([]string{"KUBECONFIG=" + c.Kubeconfig, synpath, args[0], "--nodes", "-o", "json"}, args[1:]...)
		s.check(t, parseReport(t, n.workstation.Run(argv...)))
	}
	trace := func(target string, causes ...cause) {
		t.Helper()
		run(scenario{causes: causes}, append([]string{"trace", "--pod", "deploy/client"}, curl("", target).argv()...)...)
	}

	c.Apply(podObject("web", "web", podSpec("cp", webServer, "")), serviceObject("default", "web", "web", "8080"),
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: client}, spec: {selector: {matchLabels: {app: client}},
			template: {metadata: {labels: {app: client}}, spec: `+podSpec("worker", "exec sleep inf", "")+"}}}")
	c.Kubectl("wait --timeout 80s --for condition=Available deploy/client")
	worker.Await("iptables-save | grep -q 'default/web.*DNAT'")
	trace("web")
	run(scenario{}, "doctor")
	checkCredentialPlugin(t, n.workstation, c.Kubeconfig)

	c.Apply(podObject("ingress", "ingress", podSpec("cp", "exec nc -ll -p 8080 -e sleep 0.2", "")),
		strings.Replace(serviceObject("default", "ingress", "ingress", "8080"), "spec: {", "spec: {type: LoadBalancer, ", 1))
	c.Kubectl(`patch svc ingress --subresource status -p '{"status":{"loadBalancer":{"ingress":[{"ip":"203.0.113.80"}]}}}'`)
	worker.Await("iptables-save -t nat | grep -q 203.0.113.80")
	trace("203.0.113.80", cause{code: "balancer-bypassed", host: "worker", says: "ipMode"})

	c.Apply("{apiVersion: v1, kind: Namespace, metadata: {name: billing}}", serviceObject("billing", "ledger", "ledger", "80"),
		podObject("warming", "warming", podSpec("cp", webServer, "readinessProbe: {httpGet: {path: /missing, port: 8080}}")),
		serviceObject("default", "typo", "wbe", "8080"), serviceObject("default", "named", "web", "metrics"),
		serviceObject("default", "early", "warming", "8080"))
	c.Kubectl("wait --timeout 80s --for jsonpath={.status.phase}=Running pod/warming")
	worker.Await("iptables-save | grep -q 'default/early has no endpoints'")
	trace("typo", cause{code: "no-endpoints", says: "app=web"})
	trace("early", cause{code: "no-endpoints", says: "default/warming"})
	trace("named", cause{code: "service-port", says: "metrics"})
	trace("web:8080", cause{code: "service-port", host: "worker", says: "80/tcp"})
	c.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: plain}, spec: {dnsPolicy: Default, ` +
		podSpec("worker", "exec sleep inf", "")[1:] + "}")
	c.Kubectl("wait --timeout 80s --for condition=Ready pod/plain")
	run(scenario{causes: []cause{{code: "dns-error", says: "ClusterFirst"}}},
		"trace", "--pod", "plain", "curl", "-s", "-m", "2", "web")
	trace("ledger", cause{code: "dns-error", says: "ledger.billing"})
	run(scenario{causes: []cause{{code: "no-endpoints"}, {code: "service-port"}}}, "doctor")
	c.Kubectl("delete service typo early named")

	c.Apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed},
		spec: {podSelector: {matchLabels: {app: web}}}}`)
	trace("web", cause{code: "policy-not-enforced", says: "default/closed"})
	run(scenario{causes: []cause{{code: "policy-not-enforced"}}}, "doctor")
	c.Kubectl("delete networkpolicy closed")

	const onlyOnCP = `{"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":"cp"}}}}}`
	c.Kubectl("-n kube-system patch ds kube-proxy -p '" + onlyOnCP + "'")
	worker.Await("! pgrep -x kube-proxy")
	c.Kubectl("-n kube-system rollout status ds/kube-proxy --timeout 80s")
	c.Apply(serviceObject("default", "late", "web", "8080"))
	cp.Await("iptables-save | grep -q 'default/late.*DNAT'")
	gone := cause{code: "node-not-programmed", host: "worker", says: "kube-proxy"}
	trace("late", gone)
	run(scenario{causes: []cause{gone}}, "doctor")
}

// checkCredentialPlugin moves the certificate into a plug-in that notes each of its runs.
func checkCredentialPlugin(t *testing.T, workstation *lab.Host, kubeconfig string) {
	t.Helper()
	workstation.Shf(`cp %s /run/config; export KUBECONFIG=/run/config
		pem() { kubectl config view --raw -o jsonpath="{.users[0].user.client-$1-data}" | base64 -d | sed -z 's/\n/\\n/g'; }
		api=client.authentication.k8s.io/v1
		printf '{"apiVersion": "%%s", "kind": "ExecCredential",
			"status": {"clientCertificateData": "%%s", "clientKeyData": "%%s"}}' \
			$api "$(pem certificate)" "$(pem key)" >/run/credential
		echo 'echo >>/run/runs; cat /run/credential' >/run/plugin
		kubectl config set-credentials plugin --exec-command sh --exec-arg /run/plugin --exec-api-version $api \
			--exec-interactive-mode Never
		kubectl config set-context --current --user plugin
		: >/run/runs`, kubeconfig)
	// The kubectl beside kubelet is the plain one. gcloud's runs the plug-in for its own purposes too.
	result := workstation.Try(`PATH=$(dirname "$(command -v kubelet)"):$PATH TMPDIR=/run synpath doctor --kubeconfig /run/config`)
	runs, left := workstation.Sh("wc -l </run/runs"), workstation.Sh("find /run -name 'synpath-*'")
	if runs != "1\n" || left != "" || len(workstation.Processes()) > 0 || strings.Contains(result.String(), "not be read") {
		t.Errorf("the plug-in ran %s times, and %q and %q are left: %v", runs, left, workstation.Processes(), result)
	}
}
