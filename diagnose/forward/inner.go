package forward

// FirstOnHost returns the request's first visit to a host's own namespace, which comes after the pod or container that sent
// it. If there is none, it returns the first visit.
func (t *Trace) FirstOnHost() *Visit {
	for _, v := range t.Request {
		if v.Inner == nil {
			return v
		}
	}
	return t.Request[0]
}
