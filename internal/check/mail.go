package check

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

// confirmTime covers the 250 ms within which the relay asks for a confirmation of its mail.
const confirmTime = 600 * time.Millisecond

func (v *visit) message() (string, error) {
	envelope := rand.Text()
	err := v.socket.Send(v.who.ID, envelope, "text")
	if err == nil {
		_, err = v.await(answerTimeout, func(m client.Incoming) bool { return m.Envelope == envelope })
	}
	if err == nil {
		err = v.confirm()
	}
	return "sent, received and confirmed", withFix(err, fixLog)
}

func (v *visit) file() (string, error) {
	mark := rand.Text()
	envelope := fmt.Sprintf(`{"check":%q,"d":%q}`, mark, strings.Repeat(mark, proto.MinFile/len(mark)+1))
	if err := v.socket.Send(v.who.ID, envelope, "file"); err != nil {
		return "", withFix(err, "the proxy must not limit the size of WebSocket messages")
	}
	offer, err := v.await(4*answerTimeout, func(m client.Incoming) bool { return strings.Contains(m.Meta, mark) })
	if err != nil {
		return "", withFix(err, "check WK_MAX_STORAGE, the free disk and the bucket; "+fixLog)
	}
	if err := v.download(offer, envelope); err != nil {
		_ = v.discard(offer) // the next run tries again
		return "", withFix(err, fixLog)
	}
	if err = v.discard(offer); err == nil {
		err = v.socket.Sync(answerTimeout)
	}
	return fmt.Sprintf("%d KB up, down and deleted", len(envelope)>>10), withFix(err, fixLog)
}

func (v *visit) download(offer client.Incoming, want string) error {
	if err := v.socket.SendJSON(map[string]string{"type": "REQUEST_FILE", "message_id": offer.MessageID}); err != nil {
		return err
	}
	grant, err := v.await(answerTimeout, func(m client.Incoming) bool { return m.Type == "FILE_TOKEN" })
	if err != nil {
		return err
	}
	switch a, err := v.request(4*answerTimeout, http.MethodGet, "/api/v1/file?token="+url.QueryEscape(grant.Token), nil, ""); {
	case err != nil:
		return err
	case a.status == http.StatusForbidden && a.refusal != "":
		return failure(a.String(), "have the proxy pass on the query, and send it to the same relay as the socket")
	case a.status != http.StatusOK:
		return a.unexpected()
	case string(a.body) != want:
		return failure("the download differs from the upload", "stop the proxy from caching or rewriting answers")
	}
	return nil
}

func (v *visit) discard(offer client.Incoming) error {
	return v.socket.SendJSON(map[string]string{"type": "FILE_RECEIVED", "message_id": offer.MessageID})
}

// await reads until the wanted message comes. What an interrupted run has left is collected on the way.
func (v *visit) await(timeout time.Duration, wanted func(client.Incoming) bool) (client.Incoming, error) {
	for deadline := time.Now().Add(timeout); ; {
		m, err := v.socket.Next(time.Until(deadline))
		switch {
		case err != nil || wanted(m):
			return m, err
		case m.Type == "ERROR" || m.Type == "FILE_ERROR":
			return m, fmt.Errorf("the relay refuses: %.200s", m.Message)
		case m.Type == "FILE_OFFER":
			if err := v.discard(m); err != nil {
				return m, err
			}
		}
	}
}

// confirm reads on, which answers the relay's ping, and then waits for the relay to take that in.
func (v *visit) confirm() error {
	if _, err := v.await(confirmTime, func(client.Incoming) bool { return false }); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return v.socket.Sync(answerTimeout)
}

// poll makes the signed request with which a sleeping phone asks for mail.
func (v *visit) poll() (string, error) {
	id, now := v.who.ID.String(), time.Now().Unix()
	a, err := v.get(fmt.Sprintf("/api/v1/queue/status?id=%s&pubkey=%s&timestamp=%d&sig=%s",
		id, v.who.Pubkey(), now, v.who.Sign(proto.QueueStatusText(id, now))), http.Header{"X-Device-Token": {v.who.Token}})
	var status struct {
		HasPayload bool `json:"has_payload"`
	}
	switch {
	case err != nil:
		return "", withFix(err, fixConnection(err))
	case strings.Contains(a.refusal, "clock"):
		return "", failure(a.String(), "this machine's clock or the relay's is wrong: turn on NTP there (timedatectl set-ntp true)")
	case a.status == http.StatusBadRequest, a.refusal == "device_token_required":
		return "", failure(a.String(), "have the proxy pass on the query and the X-Device-Token header")
	case !a.decode(&status):
		return "", a.unexpected()
	case status.HasPayload:
		return "", warning("the clocks agree, but mail for this check still waits", "run the check again, which collects it")
	}
	return "the clocks agree, and no mail is left", nil
}
