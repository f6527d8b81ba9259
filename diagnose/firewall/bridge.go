package firewall

// splitByBridge sorts ways by whether an interface of theirs is a bridge. If that is unknown, a way is in both.
func (w *walker) splitByBridge(ways []way, iface func(*way) string) (bridge, plain []way) {
	for i := range ways {
		is := w.isBridge(iface(&ways[i]))
		if is != no {
			bridge = append(bridge, ways[i])
		}
		if is != yes {
			plain = append(plain, ways[i])
		}
		w.forked = w.forked || is == maybe
	}
	return bridge, plain
}

// enterBridge takes frames in by a bridge's port, and returns those that the bridge passes up, ready to be routed.
func (w *walker) enterBridge(ways []way) []way {
	for i := range ways {
		ways[i].inPort = w.InPort
	}
	ways = w.runBridge(Prerouting, w.runHook(deviceLayer, Ingress, true, ways))
	var crossing, up []way
	for _, y := range ways {
		stays := w.staysOnBridge(&y)
		if stays != no {
			crossing = append(crossing, y)
		}
		if stays != yes {
			up = append(up, y)
		}
		w.forked = w.forked || stays == maybe
	}
	for i := range crossing {
		y := &crossing[i]
		y.bridged, y.out, y.outPort = true, y.in, w.OutPort
	}
	w.leaveBridge(w.runBridge(Forward, crossing))

	up = w.runHook(deviceLayer, Ingress, false, w.runBridge(Input, up))
	if w.BridgeNetfilter {
		return up
	}
	return w.runIP(Prerouting, up)
}

// staysOnBridge tells whether a frame is bridged. After a DNAT, br_netfilter decides that anew by the route.
func (w *walker) staysOnBridge(y *way) truth {
	if y.dst.Addr() == w.Dst.Addr() {
		return truthOf(w.Entry == Bridged)
	}
	route := w.routeOf(y, true)
	switch {
	case route.Type == UnknownType || (route.Type == Unicast && (y.in == "" || len(route.Ifaces) != 1)):
		return maybe
	case route.Type == Unicast:
		return truthOf(route.Ifaces[0] == y.in)
	}
	return no
}

func (w *walker) leaveBridge(ways []way) {
	w.endAll(w.runHook(deviceLayer, Egress, true, w.runBridge(Postrouting, ways)), Left)
}
