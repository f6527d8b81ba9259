package fix

import (
	"strings"

	"synpath/diagnose/firewall"
)

// docker goes by what the rule is for. Docker has no command that opens its own rules, so a lasting fix is a change to a
// container, a network or the daemon.
func (b blocked) docker() bool {
	f, r, p := b.finding, b.stop.Rule, b.stop.Packet
	switch {
	case r.IsPolicy():
		f.AddEvidence("Docker sets this policy when it turns forwarding on, and then lets through only its own bridges' traffic.")
		f.AddAdvice(`Load the rule below at boot, after Docker. From Docker 28, "ip-forward-no-drop": true in ` +
			"/etc/docker/daemon.json keeps Docker from setting the policy.")
		if p.Bridged && !isContainerBridge(p.In) {
			b.freeBridge()
		}
	case p.Dst.Addr().IsLoopback():
		f.AddAdvice("The port is published on %s alone, and Docker keeps other machines from it. "+
			"Publish it on an address that the client can reach.", p.Dst.Addr())
		return true
	case b.isBetweenContainerNetworks():
		f.AddAdvice("Docker keeps its networks apart. Put both containers on one network with docker network connect, " +
			"and use the server's name or its address there.")
	case r.Chain == "DOCKER-INTERNAL" || r.Chain == "DOCKER-ISOLATION-STAGE-1" || strings.HasPrefix(r.Comment(), "INTERNAL"):
		f.AddAdvice("The container's network was made with --internal, which cuts it off. " +
			"Add a second network to the container with docker network connect.")
		return true // An internal network has no gateway and no NAT, so an accept would not be enough.
	case p.In == p.Out:
		f.AddAdvice("The containers of this network may not talk to each other (icc is false). " +
			"Put the two on a network that allows it, with docker network connect.")
	default:
		f.AddAdvice("Docker lets other machines reach a container only by a published port. Publish it (-p), " +
			"and use the address " +
			"of the host. For routed access, make the network with -o com.docker.network.bridge.gateway_mode_ipv4=routed.")
	}
	return false
}

func (b blocked) isBetweenContainerNetworks() bool {
	from := b.InIface()
	to, _ := b.SubnetOf(b.stop.Packet.Dst.Addr())
	return to != nil && to.Name != from && isContainerBridge(from) && isContainerBridge(to.Name)
}

// freeBridge lets all of a bridge's own traffic pass, since a policy that was not meant for it cuts off every guest.
func (b blocked) freeBridge() {
	bridge := b.stop.Packet.In
	fix := Rules(b.Namespace, exempt(b.stop, firewall.Class{In: bridge, Out: bridge}))
	fix.IsWide = true
	b.finding.AddFix(fix, "Until the rules are reloaded, let all that crosses %s pass, as it does without Docker.", bridge)
}

func (b blocked) podman() bool {
	if strings.Contains(b.stop.Rule.Chain, "ISOLATION") {
		b.finding.AddAdvice("The network was made with the option isolate. " +
			"Put both containers on one network with podman network connect.")
	} else {
		b.finding.AddAdvice("Podman drops what conntrack calls invalid. Check that both directions of the flow pass %s.", b.Name)
		return true
	}
	return false
}
