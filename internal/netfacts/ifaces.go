package netfacts

import "strings"

// IfaceRole is what an interface is for, as far as its name tells. One name can have several roles.
type IfaceRole uint8

// The roles.
const (
	PodLink      IfaceRole = 1 << iota // the host's end of a pod's or a container's link
	PodBridge                          // a bridge of pods or containers
	LocalNetwork                       // the bridge of a network that Docker, Podman, libvirt or LXC made on one host
	PluginLink                         // a link by which a Kubernetes network plug-in routes pods
	Overlay                            // a tunnel device
	GuestPort                          // a bridge port that leads to a guest or a container, and not to a switch
	NotLAN                             // any other link that a plug-in or a runtime makes for itself
)

// ifaceRoles has the names that programs give to their interfaces. A star stands for any ending.
var ifaceRoles = []struct {
	pattern string
	roles   IfaceRole
}{
	{"veth*", PodLink | GuestPort}, {"vnet*", GuestPort}, {"tap*", GuestPort},
	{"cali*", PodLink | PluginLink}, {"lxc*", PodLink}, {"azv*", PodLink}, {"eni*", PodLink}, {"gke*", PodLink},
	{"cni*", PodBridge}, {"cni0", PluginLink}, {"cbr*", PodBridge | PluginLink}, {"kube-bridge*", PodBridge | PluginLink},
	{"weave", PodBridge | PluginLink}, {"docker*", PodBridge | LocalNetwork}, {"podman*", PodBridge | LocalNetwork},
	{"virbr*", LocalNetwork | NotLAN}, {"lxcbr*", LocalNetwork}, {"lxdbr*", LocalNetwork},
	{"flannel*", PluginLink}, {"flannel.*", Overlay}, {"vxlan*", Overlay}, {"tunl0", PluginLink},
	{"vxlan.calico*", PluginLink}, {"vxlan-v6.calico*", PluginLink}, {"cilium_*", PluginLink}, {"antrea-gw*", PluginLink},
	{"kube-*", NotLAN}, {"ovn-k8s*", NotLAN}, {"br-*", NotLAN},
}

// IfaceIs reports whether an interface's name gives it one of the roles.
func IfaceIs(name string, roles IfaceRole) bool {
	if roles&LocalNetwork != 0 && strings.HasPrefix(name, "br-") && len(name) == len("br-0123456789ab") {
		return true // Docker names a bridge after its network's id.
	}
	for _, known := range ifaceRoles {
		if known.roles&roles == 0 {
			continue
		}
		if prefix, open := strings.CutSuffix(known.pattern, "*"); name == prefix || open && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}
