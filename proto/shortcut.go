package proto

import "encoding/hex"

// The members of a SEND_MESSAGE as encoders spell them, up to the value.
const (
	typeMember        = `"type":"` + sendMessageName + `"`
	recipientMember   = `"recipient_id":"`
	contentTypeMember = `"content_type":"`
	envelopeMember    = `"envelope":"`
)

// shortcut recognises what nearly all traffic is, a valid SEND_MESSAGE with no white space and no
// other member, in half the time that tokens take. It judges nothing: whatever it does not
// recognise is scanned in full.
type shortcut struct {
	msg Message
	// recipient is how msg.Recipient was spelled, or blank. Messages come in runs.
	recipient [2 * len(ID{})]byte
}

func (c *shortcut) read(l *lexer, in []byte) bool {
	if !startsWith(in, 0, "{") {
		return false
	}
	msg := &c.msg
	msg.Type, msg.ContentType = SendMessage, nil
	var seen fieldSet
	for i := len("{"); ; i++ {
		var f field
		if len(in)-i < len(envelopeMember) { // the shortest
			return false
		}
		switch initial := in[i+1]; {
		case initial == 't' && startsWith(in, i, typeMember):
			f, i = fieldType, i+len(typeMember)
		case initial == 'r' && startsWith(in, i, recipientMember):
			f, i = fieldRecipient, c.readRecipient(in, i+len(recipientMember))
		case initial == 'c' && startsWith(in, i, contentTypeMember):
			f, i = fieldContentType, c.readContentType(in, i+len(contentTypeMember))
		case startsWith(in, i, envelopeMember):
			f, i = fieldEnvelope, c.readEnvelope(l, in, i+len(envelopeMember))
		}
		if f == noField || seen.has(f) {
			return false
		}
		if seen.add(f); !startsWith(in, i, ",") {
			return string(in[i:]) == "}" && schemas[SendMessage].required&^seen == 0
		}
	}
}

func startsWith(in []byte, i int, text string) bool {
	return len(in)-i >= len(text) && string(in[i:i+len(text)]) == text
}

// The readers of values return the index behind the closing quote, or give up with len(in).

func (c *shortcut) readRecipient(in []byte, start int) int {
	end := start + hex.EncodedLen(len(ID{}))
	if !startsWith(in, end, `"`) {
		return len(in)
	}
	if text := in[start:end]; string(text) != string(c.recipient[:]) || c.recipient[0] == 0 {
		id, ok := ParseID(text)
		if !ok {
			return len(in)
		}
		c.msg.Recipient = id
		copy(c.recipient[:], text)
	}
	return end + 1
}

func (c *shortcut) readContentType(in []byte, start int) int {
	end := skipPlain(in, start)
	if end-start > MaxLabel || !startsWith(in, end, `"`) {
		return len(in)
	}
	c.msg.ContentType = in[start:end:end]
	return end + 1
}

func (c *shortcut) readEnvelope(l *lexer, in []byte, start int) int {
	l.mendSurrogates, l.state, l.size = true, inString, 0
	tok, text, next := l.quoted(in, start)
	if tok != tokenString || l.more {
		return len(in)
	}
	c.msg.Body, c.msg.BodySize = text[:len(text):len(text)], l.size
	return next
}
