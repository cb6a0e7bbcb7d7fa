//go:build linux

package wide

import (
	"strings"

	"wiltkey-relay/proto"
)

const (
	kb = 1 << 10
	mb = 1 << 20
)

// shape is the work of a case. A lane is a user who makes each call after the one before. Its calls
// must fit the flood guard's 200 tokens, of which a frame or ping takes one, and a broadcast to 256 takes 17.
type shape struct {
	lanes, each int
	size        int // of an envelope
	escapes     bool
	group       int // recipients of a broadcast, or contacts of a feed
	waiting     int // letters in the store before the start
}

// corner is a case.
type corner struct {
	name string
	run  func(*trial)
	shape
	env []string
}

var plus = []string{"WK_PLUS=everyone"}

var corners = []corner{
	{"live/64B", live, shape{lanes: 128, each: 190, size: 64}, nil},
	{"live/64B/escapes", live, shape{lanes: 128, each: 190, size: 64, escapes: true}, nil},
	{"live/4KB", live, shape{lanes: 64, each: 120, size: 4 * kb}, nil},
	{"live/4KB/escapes", live, shape{lanes: 64, each: 80, size: 4 * kb, escapes: true}, nil},
	{"live/64KB", live, shape{lanes: 16, each: 60, size: 64 * kb}, nil},
	{"live/64KB/escapes", live, shape{lanes: 16, each: 30, size: 64 * kb, escapes: true}, nil},
	{"live/499KB", live, shape{lanes: 4, each: 30, size: 499 * kb}, nil},
	{"live/499KB/escapes", live, shape{lanes: 4, each: 15, size: 499 * kb, escapes: true}, nil},

	{"stored/64B", stored, shape{lanes: 64, each: 90, size: 64}, nil},
	{"stored/64B/escapes", stored, shape{lanes: 64, each: 90, size: 64, escapes: true}, nil},
	{"stored/4KB", stored, shape{lanes: 64, each: 40, size: 4 * kb}, nil},
	{"stored/4KB/escapes", stored, shape{lanes: 64, each: 40, size: 4 * kb, escapes: true}, nil},
	{"stored/64KB", stored, shape{lanes: 16, each: 25, size: 64 * kb}, nil},
	{"stored/64KB/escapes", stored, shape{lanes: 16, each: 15, size: 64 * kb, escapes: true}, nil},
	{"stored/499KB", stored, shape{lanes: 4, each: 12, size: 499 * kb}, nil},
	{"stored/499KB/escapes", stored, shape{lanes: 4, each: 8, size: 499 * kb, escapes: true}, nil},

	{"group/2/256B", live, shape{lanes: 64, each: 150, size: 256, group: 2}, nil},
	{"group/2/64KB", live, shape{lanes: 16, each: 30, size: 64 * kb, group: 2}, nil},
	{"group/256/256B", live, shape{lanes: 4, each: 11, size: 256, group: 256}, nil},
	{"group/256/64KB", live, shape{lanes: 1, each: 4, size: 64 * kb, group: 256}, nil},
	{"absent/2/256B", stored, shape{lanes: 64, each: 60, size: 256, group: 2}, nil},
	{"absent/2/64KB", stored, shape{lanes: 16, each: 15, size: 64 * kb, group: 2}, nil},
	{"absent/256/256B", stored, shape{lanes: 2, each: 10, size: 256, group: 256}, nil},
	{"absent/256/64KB", stored, shape{lanes: 1, each: 4, size: 64 * kb, group: 256}, nil},

	{"typing", typing, shape{lanes: 128, each: 190}, nil},
	{"pings", pings, shape{lanes: 128, each: 190}, nil},
	{"nuke/256B", nuke, shape{lanes: 400, each: 1, size: 256}, nil},
	{"nuke/64KB", nuke, shape{lanes: 128, each: 1, size: proto.MaxNukeEnvelope}, nil},

	{"login", logins, shape{lanes: 1000, each: 1}, nil},
	{"backlog/1", backlog, shape{lanes: 800, each: 1, size: 256}, nil},
	{"backlog/10000", backlog, shape{lanes: 4, each: 10_000, size: 256}, nil},
	{"waiting/10k", stored, shape{lanes: 64, each: 90, size: 256, waiting: 10_000}, nil},
	{"waiting/1M", stored, shape{lanes: 64, each: 90, size: 256, waiting: 1_000_000}, nil},
	{"waiting/10k/scattered", scattered, shape{lanes: 256, each: 90, size: 256, waiting: 10_000}, nil},
	{"waiting/1M/scattered", scattered, shape{lanes: 256, each: 90, size: 256, waiting: 1_000_000}, nil},
	{"expiry/1M", expiry, shape{size: 256, waiting: 1_000_000}, nil},

	{"file/500KB", files, shape{lanes: 8, each: 15, size: proto.MinFile}, nil},
	{"file/50MB", files, shape{lanes: 2, each: 1, size: proto.MaxFile}, plus},
	{"inline/500KB", inline, shape{lanes: 8, each: 10, size: proto.MinFile}, nil},
	{"inline/50MB", inline, shape{lanes: 1, each: 1, size: proto.MaxFile}, plus},

	{"post/256B", posts, shape{lanes: 8, each: 120, size: 256}, nil},
	{"post/499KB", posts, shape{lanes: 8, each: 6, size: 499 * kb}, nil},
	{"post/4MB", posts, shape{lanes: 4, each: 3, size: 4 * mb}, nil},
	{"post/pow", postsWithWork, shape{lanes: 4, each: 1, size: 24}, nil},
	{"rest", endpoints, shape{lanes: 32, each: 40}, plus},

	{"stories/1KB/own", stories, shape{lanes: 256, each: 1, size: kb}, nil},
	{"stories/1KB/63", stories, shape{lanes: 64, each: 20, size: kb, group: 63}, nil},
	{"stories/256KB/7", stories, shape{lanes: 8, each: 4, size: 256 * kb, group: 7}, nil},
}

// envelope returns a JSON object of the shape's size, with the ciphertext under d.
func (s shape) envelope() string {
	unit := "U2FsdGVkX1+vupppZksvRf5pq5g5XjFR"
	if s.escapes {
		unit = `\"\\`
	}
	room := s.size - len(`{"d":""}`)
	return `{"d":"` + strings.Repeat(unit, room/len(unit)) + strings.Repeat("A", room%len(unit)) + `"}`
}
