package trace_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"synpath/internal/lab"
)

func TestViaPods(t *testing.T) {
	lab.Long(t)
	l := lab.New(t)
	synpath := l.InstallSynpath()
	s := &site{T: t, lab: l, admin: l.Workstation("admin")}
	a, b, lan := l.Host("node-a"), l.Host("node-b"), l.Switch("lan")
	for i, h := range []*lab.Host{a, b, s.admin} {
		lan.Plug(h, "eth0", fmt.Sprintf("172.31.0.%d/24", i+2))
		h.Gateway("172.31.0.1")
	}
	c := l.Cluster(a, b)
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: %[1]s, labels: {app: %[1]s}}, spec: {nodeName: %s,
		containers: [{name: main, image: "` + lab.Image + `", command: [httpd, -f, -p, "8080"]}]}}`
	c.Apply(fmt.Sprintf(pod, "client", a.Name), fmt.Sprintf(pod, "web", b.Name),
		`{apiVersion: v1, kind: Service, metadata: {name: web},
			spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}`,
		`{apiVersion: v1, kind: Namespace, metadata: {name: strict, labels: {pod-security.kubernetes.io/enforce: baseline}}}`)
	c.Kubectl("wait --for condition=Ready --timeout 60s pods client web")
	a.Await("iptables-save -t nat | grep -q 'default/web.*DNAT'")
	b.Sh("iptables -t raw -A PREROUTING -p tcp --dport 8080 -j DROP")
	c.Kubectl("taint node node-b keep-off=all:NoSchedule")
	s.admin.Shf("ln -s %s %s", synpath, strings.TrimSuffix(synpath, "synpath")+"kubectl-synpath")
	command := func(args string) []string {
		return append([]string{"env", "KUBECONFIG=" + c.Kubeconfig, "HOME=/run", "kubectl", "synpath"}, strings.Fields(args)...)
	}
	noPodIsLeft := func() bool { return c.Kubectl("get pods -A -o name -l app.kubernetes.io/managed-by=synpath") == "" }
	const viaPods = " --via-pods --image " + lab.Image

	s.ended(s.admin.Run(command("trace --pod client --nodes"+viaPods+" web:80")...), 1, "created the privileged pod",
		"--dport 8080")
	lab.Eventually(t, "the pods to go", noPodIsLeft)
	s.ended(s.admin.Run(command("doctor --agent-namespace strict"+viaPods)...), 2, "Pod Security", "--agent-namespace")
	s.ended(s.admin.Run(command("doctor --via-pods --image localhost/absent:1")...), 2, "cannot pull", "--image")
	lab.Eventually(t, "the pods that never started to go", noPodIsLeft)

	capture := s.admin.Start(command("capture --duration 0 -w /run/saved" + viaPods)...)
	capture.Await("capturing on")
	s.contains(capture.Output(), "capturing on node-a, node-b")
	if logs := c.Kubectl("logs -l app.kubernetes.io/managed-by=synpath"); logs != "" {
		t.Errorf("the pods' logs hold %q", logs)
	}
	// Without their labels, the pods are not deleted, and must end by themselves.
	c.Kubectl("label pods -l app.kubernetes.io/managed-by=synpath synpath/run-")
	capture.Signal(syscall.SIGKILL)
	lab.Eventually(t, "the pods to end", func() bool { return strings.Count(c.Kubectl("get pods"), "Completed") == 2 })
	s.reported(s.admin.Run(command("doctor" + viaPods)...))
	lab.Eventually(t, "the next run to delete them", noPodIsLeft)
}
