package correlate

// join makes one flow of two, unless either was joined to a third already.
func (r *Result) join(keeper, other flowRef) bool {
	if len(r.appendSightings(nil, keeper)) == 0 || len(r.appendSightings(nil, other)) == 0 {
		return false
	}
	for _, ref := range []flowRef{keeper, other} {
		if sh := &r.shards[ref.shard]; sh.joined == nil {
			sh.joined = map[uint32][]flowRef{}
		}
	}
	kept, given := r.shards[keeper.shard].joined, r.shards[other.shard].joined
	kept[keeper.index] = append(append(kept[keeper.index], other), given[other.index]...)
	given[other.index] = nil
	return true
}

// appendSightings appends a flow's sightings, by host and time; none for a flow that was joined to another.
func (r *Result) appendSightings(into []placedSighting, ref flowRef) []placedSighting {
	sh := &r.shards[ref.shard]
	others, joined := sh.joined[ref.index]
	if joined && others == nil {
		return into
	}
	into = sh.appendSightings(into, r.points, ref.index)
	for _, other := range others {
		into = r.shards[other.shard].appendSightings(into, r.points, other.index)
	}
	if joined {
		sortByHostAndTime(into)
	}
	return into
}
