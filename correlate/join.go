package correlate

// join makes one flow of two runs, unless either has been given to a third.
func (r *Result) join(keeper, other runRef) bool {
	if len(r.appendRun(nil, keeper)) == 0 || len(r.appendRun(nil, other)) == 0 {
		return false
	}
	for _, ref := range []runRef{keeper, other} {
		if sh := &r.shards[ref.shard]; sh.joined == nil {
			sh.joined = map[uint32][]runRef{}
		}
	}
	kept, given := r.shards[keeper.shard].joined, r.shards[other.shard].joined
	kept[keeper.run] = append(append(kept[keeper.run], other), given[other.run]...)
	given[other.run] = nil
	return true
}

// appendRun appends a flow's sightings, by host and time; none for a run that was joined to another.
func (r *Result) appendRun(into []seen, ref runRef) []seen {
	sh := &r.shards[ref.shard]
	others, joined := sh.joined[ref.run]
	if joined && others == nil {
		return into
	}
	into = sh.appendRun(into, r.spots, ref.run)
	for _, other := range others {
		into = r.shards[other.shard].appendRun(into, r.spots, other.run)
	}
	if joined {
		sortByHostAndTime(into)
	}
	return into
}
