package cluster

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"

	"sigs.k8s.io/yaml"
)

// configData has the entries of the ConfigMaps that are read. Each holds a YAML or JSON document, except Cilium's.
type configData struct {
	Kubeadm string `json:"ClusterConfiguration,omitempty"`
	Proxy   string `json:"config.conf,omitempty"`
	Flannel string `json:"net-conf.json,omitempty"`
	MetalLB string `json:"config,omitempty"`

	CiliumIPAM  string `json:"ipam,omitempty"`
	CiliumPool4 string `json:"cluster-pool-ipv4-cidr,omitempty"`
	CiliumPool6 string `json:"cluster-pool-ipv6-cidr,omitempty"`
}

// config has the settings that synpath uses from those documents.
type config struct {
	kubeadm struct {
		Networking struct {
			DNSDomain     string `json:"dnsDomain,omitempty"`
			PodSubnet     string `json:"podSubnet,omitempty"`
			ServiceSubnet string `json:"serviceSubnet,omitempty"`
		} `json:"networking"`
	}
	proxy struct {
		ClusterCIDR string `json:"clusterCIDR,omitempty"`
	}
	flannel struct {
		Network     string `json:",omitempty"`
		IPv6Network string `json:",omitempty"`
	}
	cilium  struct{ ipam, pool4, pool6 string }
	metalLB struct {
		Pools []struct {
			Name      string   `json:"name"`
			Addresses []string `json:"addresses,omitempty"`
			CIDR      []string `json:"cidr,omitempty"` // its name in the first versions
		} `json:"address-pools"`
	}
}

// config reads a ConfigMap. It ignores a malformed document, since the cluster's own program cannot use it either.
func (o *object) config() *config {
	c := new(config)
	switch name, namespace := o.Metadata.Name, o.Metadata.Namespace; {
	case namespace == "kube-system" && name == "kubeadm-config":
		_ = yaml.Unmarshal([]byte(o.Data.Kubeadm), &c.kubeadm)
	case namespace == "kube-system" && name == "kube-proxy":
		_ = yaml.Unmarshal([]byte(o.Data.Proxy), &c.proxy)
	case name == "kube-flannel-cfg" || name == "canal-config":
		_ = json.Unmarshal([]byte(o.Data.Flannel), &c.flannel)
	case name == "cilium-config" && o.Data.CiliumIPAM == "cluster-pool": // The other modes leave these pools unused.
		c.cilium.ipam, c.cilium.pool4, c.cilium.pool6 = o.Data.CiliumIPAM, o.Data.CiliumPool4, o.Data.CiliumPool6
	case strings.Contains(namespace+name, "metallb"):
		_ = yaml.Unmarshal([]byte(o.Data.MetalLB), &c.metalLB)
	}
	return c
}

func (c *config) data() configData {
	document := func(settings any) string {
		if reflect.ValueOf(settings).IsZero() {
			return ""
		}
		text, _ := json.Marshal(settings) // holds only strings and numbers
		return string(text)
	}
	return configData{
		document(c.kubeadm), document(c.proxy), document(c.flannel), document(c.metalLB),
		c.cilium.ipam, c.cilium.pool4, c.cilium.pool6,
	}
}

// ciliumDefaultPool overlaps the Services and hosts of most clusters, and does no harm there. Only the parts that
// nodes were given hold pods.
const ciliumDefaultPool = "10.0.0.0/8"

func (s *State) addConfig(c *config) {
	networking := c.kubeadm.Networking
	s.DNSDomain = cmp.Or(s.DNSDomain, networking.DNSDomain)
	s.addRanges(PodRange, "kubeadm-config", strings.Split(networking.PodSubnet, ",")...)
	s.addRanges(ServiceRange, "kubeadm-config", strings.Split(networking.ServiceSubnet, ",")...)
	s.addRanges(PodRange, "kube-proxy's config", strings.Split(c.proxy.ClusterCIDR, ",")...)
	s.addRanges(PodRange, "flannel's config", c.flannel.Network, c.flannel.IPv6Network)
	for pool := range strings.FieldsSeq(c.cilium.pool4 + " " + c.cilium.pool6) {
		if pool != ciliumDefaultPool {
			s.addRanges(PodRange, "Cilium's config", pool)
		}
	}
	for _, pool := range c.metalLB.Pools {
		s.addRanges(LBRange, "MetalLB pool "+pool.Name, append(pool.Addresses, pool.CIDR...)...)
	}
}
