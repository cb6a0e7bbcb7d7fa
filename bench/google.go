//go:build linux

package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"time"

	"wiltkey-relay/googletest"
	"wiltkey-relay/proto"
	"wiltkey-relay/proto/client"
)

// hangingCalls pushes and as many purchases take all 64 connections that the relay opens to one host.
const hangingCalls = 32

var googleHangs = workload{
	name: "google-hangs", headline: cpuPerMessage, peers: []string{relayPeer}, yardstick: "chat", onRequest: true,
	shape: func(o *options) string {
		return fmt.Sprintf("%s, while %d pushes and as many purchases wait for a stand-in for Google", chat.shape(o), hangingCalls)
	},
	start: func(*trial) error { return nil }, // the stand-in must outlast the run
	run: func(t *trial) {
		google, err := googletest.Start(googletest.Options{})
		if t.engine.Fail(err); err != nil {
			return
		}
		defer google.Close()
		if err := t.hangOn(google); err != nil {
			t.engine.Fail(err)
			return
		}
		chat.begin(t)
		chat.measure(t)
	},
}

// hangOn starts the relay, and returns once its calls to Google hang.
func (t *trial) hangOn(google *googletest.Server) error {
	google.Always(googletest.FCM, googletest.Hang())
	google.Always(googletest.Publisher, googletest.Hang())
	credentials, err := google.Credentials().Write(t.folder)
	if err != nil {
		return err
	}
	if err := t.launchRelay("data", "PLAY_CREDENTIALS_FILE="+credentials, "FCM_CREDENTIALS_FILE="+credentials); err != nil {
		return err
	}
	url := "http://" + t.endpoint.Host
	var sender *client.Conn
	var absent []proto.ID
	for i := range hangingCalls + 1 {
		who, header := client.NewIdentity(), http.Header{"X-Real-Ip": {fmt.Sprintf("2001:db8:%x::1", i)}}
		conn, err := client.Dial(t.ctx, url, client.Options{Header: header})
		if err != nil {
			return err
		}
		if err := conn.Login(who); err != nil {
			return errors.Join(err, conn.Close())
		}
		if i == hangingCalls {
			sender = conn
			break
		}
		conn.Close()
		id, now := who.ID.String(), time.Now().Unix()
		signed := func(text []byte) []byte {
			return fmt.Appendf(nil, `{"id":%[1]q,"user_id":%[1]q,"token":%[1]q,"purchase_token":%[1]q,"sig":%[2]q,"signature":%[2]q,`+
				`"pubkey":%q,"device_token":%q,"timestamp":%d}`, id, who.Sign(text), who.Pubkey(), who.Token, now)
		}
		if err := t.post(url+"/api/v1/push/register", header, signed(proto.PushRegisterText(id, now, id))); err != nil {
			return err
		}
		go func() { _ = t.post(url+"/api/v1/entitlement", header, signed(proto.EntitlementText(id, now))) }() // it ends with the relay
		absent = append(absent, who.ID)
	}
	defer sender.Close()
	if err := errors.Join(sender.Broadcast(absent, "wake up", ""), sender.Sync(time.Minute)); err != nil {
		return err
	}
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if google.Count(googletest.FCM)+google.Count(googletest.Publisher) == 2*hangingCalls {
			return nil
		}
	}
	return fmt.Errorf("the relay made %d pushes and %d purchase checks", google.Count(googletest.FCM), google.Count(googletest.Publisher))
}

func (t *trial) post(url string, header http.Header, body []byte) error {
	request, err := http.NewRequestWithContext(t.ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = header
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	return nil
}
