package googletest

import (
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
)

// Push is a message that was accepted.
type Push struct {
	Token string
	Data  map[string]string
}

// Pushes returns the first 10,000 messages that were accepted.
func (s *Server) Pushes() []Push {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.pushes)
}

// Unregister makes a device token answer UNREGISTERED. All others are live.
func (s *Server) Unregister(deviceToken string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unregistered[deviceToken] = true
}

func (s *Server) sendLocked(r *http.Request, body []byte) answer {
	if r.PathValue("project") != ProjectID {
		return s.violationLocked(http.StatusNotFound, "%s: another project", FCM)
	}
	var request struct {
		Message struct {
			Push
			Android struct{ Priority string }
		}
	}
	message := &request.Message
	if !decodeStrictly(r, body, &request) || message.Token == "" || !strings.EqualFold(message.Android.Priority, "HIGH") {
		return s.violationLocked(http.StatusBadRequest, "%s: not a data-only message of high priority to one token", FCM)
	}
	for key := range message.Data {
		if key == "from" || key == "message_type" || strings.HasPrefix(key, "google.") || strings.HasPrefix(key, "gcm.notification.") {
			return s.violationLocked(http.StatusBadRequest, "%s: the data key %q is reserved", FCM, key)
		}
	}
	if s.unregistered[message.Token] {
		return failure(http.StatusNotFound, "Requested entity was not found.",
			object{"@type": "type.googleapis.com/google.firebase.fcm.v1.FcmError", "errorCode": "UNREGISTERED"})
	}
	s.pushes = record(s.pushes, message.Push)
	return answer{http.StatusOK, object{"name": "projects/" + ProjectID + "/messages/" + rand.Text()}}
}
