package sidecar

import (
	"crypto/rand"
	"encoding/hex"
	"io"
	"net/http"
	"time"

	"wiltkey-relay/internal/files"
	"wiltkey-relay/proto"
)

const (
	workDifficulty = 5
	challengeSize  = 16
	challengeLife  = 5 * time.Minute
)

func challengeKey(challenge []byte) string { return "pow:" + hex.EncodeToString(challenge) }

// challenge sets the work for one post.
func (s *Server) challenge(r *Request) error {
	challenge := make([]byte, challengeSize)
	rand.Read(challenge)
	s.opts.Counter.Set(r.Context(), challengeKey(challenge), 1, challengeLife)
	return r.Reply(http.StatusOK, struct {
		Challenge  string `json:"challenge"`
		Difficulty int    `json:"difficulty"`
	}{hex.EncodeToString(challenge), workDifficulty})
}

// checkWork uses up the post's challenge, and hashes the decoded envelope.
func (s *Server) checkWork(r *Request, upload *files.Upload, m *proto.Message) error {
	challenge, err := hex.AppendDecode(nil, m.Challenge)
	if err != nil || len(challenge) != challengeSize || !m.Nonce.Given {
		return r.Fail("a post needs a challenge from /api/v1/pow/challenge, and a nonce")
	}
	if s.opts.Counter.Take(r.Context(), challengeKey(challenge)) == 0 {
		return Refuse(http.StatusBadRequest, "the challenge is unknown, used or expired")
	}
	envelope, err := upload.Open()
	if err != nil {
		return err
	}
	defer envelope.Close()
	work := proto.NewWork(m.Challenge, m.Nonce.Value)
	if _, err := io.Copy(work, envelope); err != nil {
		return err
	}
	if !proto.WorkDone(work.Sum(nil), workDifficulty) {
		return r.Fail("the proof of work is wrong")
	}
	return nil
}
