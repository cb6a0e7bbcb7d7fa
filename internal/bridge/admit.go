package bridge

import (
	"context"
	"encoding/json"
	"slices"
	"unicode/utf8"

	"wiltkey-relay/internal/bridge/wire"
	"wiltkey-relay/internal/router"
	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

// party is what is known here of someone whom a batch names.
type party struct {
	standing store.Standing
	// Of a recipient:
	online, homeless bool
}

func (in *intake) parties(ctx context.Context, letters []wire.Letter) (map[proto.ID]*party, error) {
	parties := map[proto.ID]*party{}
	var everyone, absent []proto.ID
	for i := range letters {
		if id := letters[i].Recipient; parties[id] == nil {
			everyone, parties[id] = append(everyone, id), &party{online: in.router.Online(id)}
			if !parties[id].online {
				absent = append(absent, id)
			}
		}
	}
	for i := range letters {
		if id := letters[i].Sender; parties[id] == nil {
			everyone, parties[id] = append(everyone, id), new(party)
		}
	}
	standings, err := in.opts.DB.Standings(ctx, everyone)
	if err != nil {
		return nil, err
	}
	for i, id := range everyone {
		parties[id].standing = standings[i]
	}
	homes, err := in.opts.DB.Homes(ctx, tagsOf(absent))
	if err != nil {
		return nil, err
	}
	for i, id := range absent {
		if homes[i].Known() {
			continue
		}
		// A backup has the devices and no claims, so a peer may know of a user's home here when this relay does not.
		device, _, err := in.opts.DB.Device(ctx, id)
		if err != nil {
			return nil, err
		}
		parties[id].homeless = device == store.Device{}
	}
	return parties, nil
}

// admit returns the letters that may go to the router, and gives the others their verdict.
func (in *intake) admit(ctx context.Context, letters []wire.Letter, verdicts []wire.Verdict) ([]admitted, error) {
	parties, err := in.parties(ctx, letters)
	if err != nil {
		return nil, err
	}
	// Only with its last hop can a letter be back, under a sequence that is still to be deleted.
	var doomed doubts
	if slices.ContainsFunc(letters, func(l wire.Letter) bool { return l.Hops == maxHops }) {
		if doomed, err = in.readDoubts(ctx, nil); err != nil {
			return nil, err
		}
	}
	now := in.router.Now()
	in.order.age(now)
	all := make([]admitted, 0, len(letters))
	for i := range letters {
		l, to := &letters[i], parties[letters[i].Recipient]
		accepted, _ := router.SplitSeq(l.Seq)
		accepted -= in.link.ahead.Microseconds()
		origin := router.Origin{Hops: l.Hops, Expires: in.expiry(l, to.standing, accepted/1e6, now.Unix())}
		blocked := l.Kind != store.Nuke && to.standing.BlockedUntil > now.Unix()
		switch {
		case !in.sound(l), to.standing.Access == store.Barred, parties[l.Sender].standing.Access == store.Barred:
			verdicts[i] = wire.Refused
		case to.homeless:
			verdicts[i] = wire.Stranger
		case blocked && accepted/1e6 > to.standing.BlockedUntil-seconds(proto.NukeBlock):
			verdicts[i] = wire.Refused // what was accepted before the block stays
		case origin.Expires <= now.Unix():
			verdicts[i] = wire.Later // its own relay deletes it, by its own clock
		default:
			for origin.Seq == 0 || doomed[l.Recipient].has(origin.Seq) {
				if origin.Seq, err = in.order.place(l.Recipient, l.Sender, accepted, now); err != nil {
					return nil, err
				}
			}
			payer := in.payers[0]
			if !to.online {
				payer = in.payers[1+int(l.Recipient[0])%(payersPerPeer-1)]
			}
			all = append(all, admitted{index: i, origin: origin, sender: router.Sender{ID: l.Sender, Payer: payer}})
		}
	}
	return all, nil
}

// expiry never restarts a hold. Only the home knows of Plus, so it may lengthen one.
func (in *intake) expiry(l *wire.Letter, recipient store.Standing, accepted, now int64) int64 {
	expires, longest := l.Expires-seconds(in.link.ahead), proto.PlusHold
	if l.Kind == store.Nuke {
		longest = proto.NukeHold
	} else if in.router.HasPlus(recipient, now) {
		expires = max(expires, accepted+seconds(proto.PlusHold))
	}
	return min(expires, now+seconds(longest))
}

// sound tells whether a client could have sent the letter, and sets the Size of one that is no file.
// An envelope goes into frames as it is, so it must be the inside of one JSON string.
func (in *intake) sound(l *wire.Letter) bool {
	in.scratch = append(append(append(in.scratch[:0], '"'), l.Envelope...), '"')
	if l.Hops == 0 || l.Hops > maxHops || !isLabel(l.ContentType) || !utf8.Valid(in.scratch) || !json.Valid(in.scratch) {
		return false
	}
	in.scratch = l.Envelope.AppendDecoded(in.scratch[:0])
	size := int64(len(in.scratch))
	switch l.Kind {
	case store.Message:
		l.Size = size
		return size < proto.MinFile
	case store.Nuke:
		l.Size = size
		return size <= proto.MaxNukeEnvelope
	}
	return wire.IsFile(l.Kind) && size <= proto.MaxMeta && l.Size <= proto.MaxFile && l.Body != store.BodyID{}
}

func isLabel(text []byte) bool { return len(text) <= proto.MaxLabel && utf8.Valid(text) }
