package session

import (
	"context"
	"errors"
	"time"

	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const (
	// recipientsPerToken is what a broadcast costs at the flood guard, beyond its own token.
	recipientsPerToken = 16
	nukesPerHour       = 10
)

var (
	errNukeTooLong  = errors.New("a nuke's envelope may be at most 64 KB")
	errTooManyNukes = errors.New("at most 10 nukes an hour are allowed")
)

// dispatch acts on a message whose body is in memory. The message does not outlast the call.
func (s *session) dispatch(m *proto.Message) {
	switch m.Type {
	case proto.SendMessage:
		s.sendMessage(m)
	case proto.BroadcastGroupMessage:
		s.broadcast(m)
	case proto.TypingStatus:
		s.hub.Router.Typing(s.sender.ID, m.Recipient, m.Status)
	case proto.NukeRecipient:
		s.nuke(m)
	case proto.AckNuke:
		s.ackNuke()
	case proto.RequestFile:
		s.requestFile(m)
	case proto.FileReceived:
		s.fileReceived(m)
	case proto.RequestPendingFiles:
		s.listFiles()
	case proto.PostStory:
		s.postStory(m)
	case proto.FetchStories:
		s.fetchStories(m)
	case proto.StoryReact:
		s.reactToStory(m)
	case proto.FetchStoryReactions:
		s.fetchReactions(m)
	case proto.DeleteStory:
		s.deleteStory(m)
	}
}

// refuse tells the client why its message had no effect. m is nil if not even its type is known.
func (s *session) refuse(m *proto.Message, reason error) {
	if m != nil && storyErrors[m.Type] != "" {
		s.reply(storyFrame{}.text(m.Type, reason))
	} else {
		s.replyError(reason)
	}
}

func (s *session) sendMessage(m *proto.Message) {
	post := router.NewMessage(&s.sender, m.ContentType, m.Body, m.BodySize, s.conn.Wall())
	s.send(post, m.Recipient)
}

func (s *session) send(post *router.Post, to proto.ID) {
	if err := s.hub.Router.Send(post, to); err != nil {
		s.replyError(err)
	}
	s.keepPace()
}

// keepPace slows a sender down to what the store can take.
func (s *session) keepPace() {
	if s.hub.Router.Congested() {
		s.settle()
	}
}

func (s *session) broadcast(m *proto.Message) {
	members, ok := s.members(m)
	if !ok {
		return
	}
	post := router.NewMessage(&s.sender, m.ContentType, m.Body, m.BodySize, s.conn.Wall())
	s.hub.Router.Broadcast(post, members)
	s.keepPace()
}

// members returns whom a message is for, or deals with the reason that it is for nobody.
func (s *session) members(m *proto.Message) ([]proto.ID, bool) {
	if m.Type != proto.BroadcastGroupMessage {
		return []proto.ID{m.Recipient}, true
	}
	members, err := router.Members(s.sender.ID, m.IDs)
	if err != nil {
		s.replyError(err)
		return nil, false
	}
	return members, s.spend(len(members) / recipientsPerToken)
}

func (s *session) nuke(m *proto.Message) {
	if m.BodySize > proto.MaxNukeEnvelope {
		s.replyError(errNukeTooLong)
		return
	}
	post, to := router.NewNuke(&s.sender, m.Body, m.BodySize, s.conn.Wall()), m.Recipient
	counter, key := s.hub.Counter, "nukes:"+s.sender.ID.String()
	s.await(s.hub.chores, func(ctx context.Context) func() {
		if count, _ := counter.Add(ctx, key, 1, time.Hour); count > nukesPerHour {
			post.Release()
			return func() { s.replyError(errTooManyNukes) }
		}
		return func() { s.send(post, to) }
	})
}

func (s *session) ackNuke() {
	routes, id := s.hub.Router, s.sender.ID
	s.await(s.hub.chores, func(ctx context.Context) func() {
		if routes.Unblock(ctx, id) != nil {
			return func() { s.replyError(store.ErrUnavailable) }
		}
		return func() { s.reply(proto.AppendStatus(nil, "your queue is open")) }
	})
}
