package remote

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

const containerName = "agent"

// The pod's own process only waits, and prints nothing, so no evidence reaches the pod's log. It ends when the session does,
// or if none has begun after 30 s. The agent takes the place of the session's shell, and ends 10 s after synpath falls silent.
const (
	sessionScript = `mkdir -p /run; echo $$ >/run/synpath-session; exec sh`
	waitScript    = `trap 'exit 0' TERM; waited=0
until [ -s /run/synpath-session ]; do
	waited=$((waited + 1)); [ $waited -le 30 ] || exit 0; sleep 1
done
read -r pid </run/synpath-session
while [ -d /proc/$pid ]; do sleep 1; done`
)

// manifest describes a pod that starts even where the scheduler, the pod network or DNS is broken.
func (p *Pods) manifest(node string) []byte {
	type object = map[string]any
	labelName, labelValue, _ := strings.Cut(podLabel, "=")
	content, _ := json.Marshal(object{ // plain values always encode
		"apiVersion": "v1", "kind": "Pod",
		"metadata": object{"generateName": "synpath-", "labels": object{labelName: labelValue, runLabel: p.run}},
		"spec": object{
			"nodeName": node, "tolerations": []object{{"operator": "Exists"}},
			"hostNetwork": true, "hostPID": true, "dnsPolicy": "Default",
			"automountServiceAccountToken": false, "enableServiceLinks": false,
			"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "activeDeadlineSeconds": int(p.Lifetime.Seconds()),
			"containers": []object{{
				// Kubernetes would turn $$ into $, and take $(...) for a variable.
				"name": containerName, "command": []string{"sh", "-c", strings.ReplaceAll(waitScript, "$", "$$")},
				"image": p.Image, "imagePullPolicy": "IfNotPresent",
				"securityContext": object{"privileged": true, "runAsUser": 0},
			}},
		},
	})
	return content
}

// podStatus is the part of a Pod that says whether it can be used.
type podStatus struct {
	Metadata struct {
		Namespace, Name   string
		Labels            map[string]string
		CreationTimestamp time.Time
	}
	Status struct {
		Phase, Message    string
		ContainerStatuses []struct {
			State struct {
				Waiting, Terminated struct{ Reason, Message string }
			}
		}
	}
}

func (s *podStatus) hasEnded() bool {
	return s.Status.Phase == "Succeeded" || s.Status.Phase == "Failed"
}

// problem says why the pod will not run. It is nil while the pod may still start.
func (s *podStatus) problem() error {
	message := s.Status.Message
	for _, container := range s.Status.ContainerStatuses {
		waiting := container.State.Waiting
		switch message = cmp.Or(container.State.Terminated.Message, waiting.Message, message); {
		case strings.Contains(waiting.Reason, "Image"), waiting.Reason == "RegistryUnavailable":
			return fmt.Errorf("the node cannot pull the image: name one that it can get and that has a shell, with --image (%s)",
				message)
		case strings.Contains(message, "executable file not found"):
			return errors.New("the image has no shell: name one that has, such as busybox, with --image")
		case strings.HasSuffix(waiting.Reason, "Error"):
			return fmt.Errorf("its pod cannot start: %s", message)
		}
	}
	if s.hasEnded() {
		return fmt.Errorf("its pod ended at once: %s", cmp.Or(message, "the image needs sh and sleep"))
	}
	return nil
}
