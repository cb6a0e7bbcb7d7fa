package proto

import "bytes"

// Meta builds the meta of a FILE_OFFER from a decoded envelope that is written to it in pieces.
// It serves one goroutine at a time, and one envelope. The zero value is ready.
type Meta struct {
	lex    lexer
	meta   []byte
	place  metaPlace
	hasD   bool
	failed bool
}

// metaPlace is where a Meta stands relative to the value of d.
type metaPlace uint8

const (
	outsideD metaPlace = iota
	beforeD
	insideD
)

// Write never fails: an envelope that has no meta is still a file.
func (m *Meta) Write(in []byte) (int, error) {
	for i := 0; i < len(in) && !m.failed; {
		tok, piece, next := m.lex.next(in, i)
		if tok == tokenError || m.place == beforeD && tok != tokenString && tok != tokenNone {
			m.fail()
			break
		}
		read := in[i:next]
		i = next

		if m.place == beforeD && tok == tokenString {
			m.keep(read[:bytes.IndexByte(read, '"')+1])
			m.keep([]byte(`"`))
			m.place, m.hasD = insideD, true
		}
		if m.place == insideD {
			if !m.lex.more {
				m.place = outsideD
			}
			continue
		}
		m.keep(read)
		if tok == tokenKey && m.lex.depth == 1 && string(m.lex.short(piece)) == "d" && !m.lex.more {
			m.place = beforeD
		}
	}
	return len(in), nil
}

// Result returns the envelope with the value of its top-level d emptied. ok is false if the
// envelope is no JSON object with a string d, or if the result would pass MaxMeta.
func (m *Meta) Result() (meta []byte, ok bool) {
	if m.failed || !m.hasD || !m.lex.done() {
		return nil, false
	}
	return m.meta, true
}

// Retained returns the size of the buffer in bytes.
func (m *Meta) Retained() int { return cap(m.meta) }

func (m *Meta) keep(read []byte) {
	if m.failed || len(m.meta)+len(read) > MaxMeta {
		m.fail()
		return
	}
	m.meta = append(m.meta, read...)
}

func (m *Meta) fail() { m.meta, m.failed = nil, true }
