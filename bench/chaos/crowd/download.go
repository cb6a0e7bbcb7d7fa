//go:build linux

package crowd

import (
	"context"
	"time"

	"wiltkey-relay/bench/stage"
)

const (
	requestEvery = 2 * time.Second
	// maxRefusals outlasts an outage, in which the relay cannot tell whether a file is there.
	maxRefusals = 10
)

// offer is a file that a socket has yet to download.
type offer struct {
	arrival, refusals int
}

// request asks for a file until it is downloaded or given up, or the socket is.
func (s *socket) request(ctx context.Context, id string) {
	for s.wants(id) {
		_ = s.conn.SendJSON(map[string]string{"type": "REQUEST_FILE", "message_id": id})
		if !stage.Sleep(ctx, requestEvery) {
			return
		}
	}
}

func (s *socket) wants(id string) bool {
	s.crowd.mu.Lock()
	defer s.crowd.mu.Unlock()
	return s.offers[id] != nil && !s.doomed
}

// refusedLocked gives a file up if the phone has it through another socket, or has asked often enough.
func (s *socket) refusedLocked(id string) {
	if o := s.offers[id]; o != nil {
		if o.refusals++; o.refusals >= maxRefusals || s.downloaded[id] {
			delete(s.offers, id)
		}
	}
}

func (s *socket) download(ctx context.Context, id, token string) {
	body, err := s.node.Get(ctx, "/api/v1/file?token="+token, nil)
	c := s.crowd
	c.mu.Lock()
	o := s.offers[id]
	if err != nil || o == nil || s.doomed {
		s.refusedLocked(id)
		c.mu.Unlock()
		return
	}
	a := &c.record.Arrivals[o.arrival]
	a.Damaged = string(body) != envelope(a.Message, int(a.Size))
	c.confirmLocked(o.arrival)
	s.downloaded[id] = true
	delete(s.offers, id)
	c.mu.Unlock()
	_ = s.conn.SendJSON(map[string]string{"type": "FILE_RECEIVED", "message_id": id})
}
