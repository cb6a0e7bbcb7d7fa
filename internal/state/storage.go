package state

import "math"

// Unlimited is the MaxStorage of a relay that keeps nothing on its own disk.
const Unlimited = math.MaxInt64 / 2

// MaxStorage is the room for mail, files and stories in all tiers together. It does not block.
func (s *State) MaxStorage() int64 {
	switch c := &s.opts.Config; {
	case c.MaxStorage != 0 || !s.opened.Load():
		return int64(c.MaxStorage)
	case c.PostgresURL != "" && c.BucketEndpoint != "":
		return Unlimited
	}
	return max(s.DB.Used()+s.disk.Spare(), 0)
}

func (s *State) roomInSQL() int64 {
	if !s.opened.Load() || s.Tiers == nil {
		return s.MaxStorage()
	}
	return max(s.MaxStorage()-s.Tiers.Stats().InRedis.Bytes, 0)
}

func (s *State) roomInRedis() int64 { return max(s.MaxStorage()-s.DB.Used(), 0) }
