package operator

import (
	"encoding/binary"
	"testing"

	"wiltkey-relay/proto"
	"wiltkey-relay/store"
)

func TestInventedRecipientsNeitherGrowACensusNorHideTheirSender(t *testing.T) {
	c, letter := newCensus(), store.Letter{Sender: proto.Anonymous, Payer: proto.IDOf(nil), Size: 10}
	const sent = maxHolders + 100
	for i := range uint32(sent) {
		binary.BigEndian.PutUint32(letter.Recipient[:], i)
		_ = c.add([]store.Letter{letter})
	}
	want := holder{id: letter.Payer, way: byREST, sent: store.Usage{Messages: sent, Bytes: 10 * sent}}
	if first := c.ranking()[0]; *first != want || len(c.holders) > maxHolders || !c.thinned {
		t.Fatalf("%d holders, led by %+v", len(c.holders), first)
	}
}
