package sidecar

import (
	"context"
	"net/http"
	"strings"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

const protectionHeader = "X-Wiltkey-Spam-Protection"

// post takes mail from a client that has no socket, against a proof of work or a voucher.
func (s *Server) post(r *Request) error {
	// Only a voucher can name a sender with Plus, and it may come behind the envelope.
	accept, plus := s.postWithVoucher, true
	switch strings.ToLower(r.Header(protectionHeader)) {
	case "voucher":
	case "pow", "":
		accept, plus = s.postWithWork, s.everyoneHasPlus()
	default:
		return Refuse(http.StatusBadRequest, protectionHeader+" must be pow or voucher")
	}

	upload, err := s.opts.Files.ReadPost(r.Address.ID(), plus, r.Body(), r.body.declared)
	if err != nil {
		return err
	}
	defer upload.Close()
	m, err := upload.End()
	if err != nil && refusalOf(err) == nil {
		return Refuse(http.StatusBadRequest, err.Error()) // the scanner's
	}
	if err == nil {
		err = accept(r, upload, m)
	}
	if err != nil {
		return err
	}
	return r.Reply(http.StatusAccepted, map[string]string{"status": "Accepted"})
}

func (s *Server) postWithWork(r *Request, upload *files.Upload, m *proto.Message) error {
	if err := s.checkWork(r, upload, m); err != nil {
		return err
	}
	return s.route(r, upload, m, proto.Anonymous)
}

func (s *Server) postWithVoucher(r *Request, upload *files.Upload, m *proto.Message) error {
	ctx := r.Context()
	voucher, err := s.checkVoucher(r, m)
	if err != nil {
		return err
	}
	standings, err := s.opts.Standings.Standings(ctx, []proto.ID{voucher.sender})
	if err != nil {
		return err
	}
	if standings[0].Access == store.Barred {
		return Refuse(http.StatusForbidden, "the operator keeps this sender out")
	}
	if err := upload.SetPlus(s.hasPlus(standings[0])); err != nil {
		return err
	}
	if err := s.spend(ctx, voucher); err != nil {
		return err
	}
	if err = s.route(r, upload, m, voucher.sender); err != nil {
		// In doubt, as when a shutdown cuts the wait short, a repeat is better than a loss.
		s.refund(context.WithoutCancel(ctx), voucher)
	}
	return err
}

func (s *Server) hasPlus(standing store.Standing) bool {
	return s.opts.Router.HasPlus(standing, s.opts.Clock.Now().Unix())
}

func (s *Server) everyoneHasPlus() bool { return s.hasPlus(store.Standing{}) }

// checkRecipient keeps strangers from filling a private relay with mail for made-up identities.
func (s *Server) checkRecipient(r *Request, id proto.ID) error {
	if shutOut, err := s.opts.Gate.ShutOut(r.Context(), id); !shutOut {
		return err
	}
	if s.opts.Abroad != nil {
		if abroad, err := s.opts.Abroad(r.Context(), id); abroad || err != nil {
			return err
		}
	}
	return Refuse(http.StatusLocked, "the recipient is not admitted to this relay")
}

// route returns once the post is stored or refused.
func (s *Server) route(r *Request, upload *files.Upload, m *proto.Message, sender proto.ID) error {
	if err := s.checkRecipient(r, m.Recipient); err != nil {
		return err
	}
	if m.BodySize >= proto.MinFile {
		m.ContentType = []byte("file")
		return upload.Send(r.Context(), m, sender, []proto.ID{m.Recipient})
	}
	return s.opts.Router.Transact(r.Context(), sender, r.Address.ID(), func(from *router.Sender) error {
		post := router.NewMessage(from, nil, m.Body, m.BodySize, s.opts.Clock.Now()).Durable()
		return s.opts.Router.Send(post, m.Recipient)
	})
}
