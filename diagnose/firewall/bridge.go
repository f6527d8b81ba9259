package firewall

// splitByBridge sorts branches by whether an interface of theirs is a bridge. If that is unknown, a branch is in both.
func (w *walker) splitByBridge(branches []branch, iface func(*branch) string) (bridge, plain []branch) {
	for i := range branches {
		is := w.isBridge(iface(&branches[i]))
		if is != no {
			bridge = append(bridge, branches[i])
		}
		if is != yes {
			plain = append(plain, branches[i])
		}
		w.forked = w.forked || is == maybe
	}
	return bridge, plain
}

// enterBridge takes frames in by a bridge's port, and returns those that the bridge passes up, ready to be routed.
func (w *walker) enterBridge(branches []branch) []branch {
	for i := range branches {
		branches[i].inPort = w.InPort
	}
	branches = w.runBridge(Prerouting, w.runHook(deviceHooks, Ingress, true, branches))
	var crossing, up []branch
	for _, br := range branches {
		stays := w.staysOnBridge(&br)
		if stays != no {
			crossing = append(crossing, br)
		}
		if stays != yes {
			up = append(up, br)
		}
		w.forked = w.forked || stays == maybe
	}
	for i := range crossing {
		br := &crossing[i]
		br.bridged, br.out, br.outPort = true, br.in, w.OutPort
	}
	w.leaveBridge(w.runBridge(Forward, crossing))

	up = w.runHook(deviceHooks, Ingress, false, w.runBridge(Input, up))
	if w.BridgeNetfilter {
		return up
	}
	return w.runIP(Prerouting, up)
}

// staysOnBridge tells whether a frame is bridged. After a DNAT, br_netfilter decides that anew by the route.
func (w *walker) staysOnBridge(br *branch) truth {
	if br.dst.Addr() == w.Dst.Addr() {
		return truthOf(w.Entry == Bridged)
	}
	route := w.routeOf(br, true)
	switch {
	case route.Type == UnknownType || (route.Type == Unicast && (br.in == "" || len(route.Ifaces) != 1)):
		return maybe
	case route.Type == Unicast:
		return truthOf(route.Ifaces[0] == br.in)
	}
	return no
}

func (w *walker) leaveBridge(branches []branch) {
	w.endAll(w.runHook(deviceHooks, Egress, true, w.runBridge(Postrouting, branches)), Left)
}
