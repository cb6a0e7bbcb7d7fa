package proto

import (
	"strings"
	"testing"
)

func TestEncoders(t *testing.T) {
	id, _ := ParseID([]byte(someID))
	odd, oddBytes, ab := "a\"\n, and long enough that a copy of it would go to the heap", []byte("b\\"), []byte("ab")
	expand := strings.NewReplacer("$id", someID, "$odd", `a\"\n`+odd[3:], "'", `"`).Replace
	capabilities := []string{"x", "y"}
	for want, encode := range map[string]func([]byte) []byte{
		`{'type':'NEW_MESSAGE','sender_id':'$id','content_type':'b\\','message_id':'$odd','envelope':''}`: func(b []byte) []byte {
			return append(AppendNewMessageHead(b, id, oddBytes, odd), NewMessageTail...)
		},
		`{'type':'NEW_MESSAGE','sender_id':'offline_queue_router','envelope':'`: func(b []byte) []byte { return AppendNewMessageHead(b, Anonymous, nil, "") },
		`{'type':'PEER_TYPING_STATUS','sender_id':'$id','status':'b\\'}`:        func(b []byte) []byte { return AppendPeerTyping(b, id, oddBytes) },
		`{'type':'ERROR','message':'$odd'}`:                                     func(b []byte) []byte { return AppendError(b, odd) },
		`{'type':'STATUS','message':'$odd'}`:                                    func(b []byte) []byte { return AppendStatus(b, odd) },
		`{'type':'FILE_OFFER','message_id':'m','sender_id':'$id','content_type':'ab','size':1,'expires_at':2,'meta':'ab'}`: func(b []byte) []byte {
			return AppendFileOffer(b, "m", id, ab, 1, 2, ab)
		},
		`{'type':'FILE_TOKEN','message_id':'b\\','token':'t','size':1,'expires_at':2}`: func(b []byte) []byte { return AppendFileToken(b, oddBytes, "t", 1, 2) },
		`{'type':'FILE_ERROR','message_id':'b\\','message':'$odd'}`:                    func(b []byte) []byte { return AppendFileError(b, oddBytes, odd) },
		`{'type':'CHALLENGE','challenge':'ab'}`:                                        func(b []byte) []byte { return AppendChallenge(b, ab) },
		`{'type':'TOKEN_CHALLENGE','challenge':'ab','difficulty':5}`:                   func(b []byte) []byte { return AppendTokenChallenge(b, ab, 5) },
		`{'type':'AUTH_CHALLENGE_REQUIRED','challenge_id':'a','seed':'ab','kind':'strip_slide','strips':5,'ttl':90}`: func(b []byte) []byte {
			return AppendPuzzle(b, ab[:1], ab)
		},
		`{'type':'AUTH_OK','user_id':'$id','capabilities':[]}`: func(b []byte) []byte { return AppendAuthOK(b, id, nil, "", 7) },
		`{'type':'AUTH_OK','user_id':'$id','capabilities':['x','y'],'device_token':'t','device_token_expires_at':7}`: func(b []byte) []byte {
			return AppendAuthOK(b, id, capabilities, "t", 7)
		},
		`{'type':'AUTH_REJECTED','message':'pow_invalid'}`: func(b []byte) []byte { return AppendAuthRejected(b, RejectPowInvalid) },
	} {
		want = expand(want)
		if got := encode([]byte(">")); string(got) != ">"+want {
			t.Errorf("got  %s\nwant >%s", got, want)
		}
		room := make([]byte, 0, len(want))
		if allocs := testing.AllocsPerRun(10, func() { encode(room) }); allocs != 0 {
			t.Errorf("%s: %v allocations", want, allocs)
		}
	}
}

func TestNotifiable(t *testing.T) {
	for contentType, want := range map[string]bool{"": true, "text": true, "emergency_chat": true, "nuke": false, "Text": false} {
		if Notifiable([]byte(contentType)) != want {
			t.Errorf("%q: want %v", contentType, want)
		}
	}
}

func BenchmarkNewMessageHead(b *testing.B) {
	id, _ := ParseID([]byte(someID))
	room, contentType := make([]byte, 0, 256), []byte("text")
	for b.Loop() {
		AppendNewMessageHead(room, id, contentType, "")
	}
}
