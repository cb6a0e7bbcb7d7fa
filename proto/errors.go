package proto

import (
	"errors"
	"fmt"
)

// What a Scanner finds wrong with a message as a whole. Like the errors about single fields, they
// are made once and hold none of the input, so their texts are safe to send and to log.
var (
	ErrNotObject     = errors.New("the message is not a JSON object")
	ErrMalformed     = errors.New("the message is not well-formed JSON")
	ErrBadUTF8       = errors.New("the message is not valid UTF-8")
	ErrTooDeep       = fmt.Errorf("the message is nested more than %d deep", MaxDepth)
	ErrTooLong       = fmt.Errorf("the message is over %d MB", MaxWireMessage>>20)
	ErrFieldsTooLong = fmt.Errorf("the fields beside the envelope are over %d KB together", MaxOtherFields>>10)
)

// fieldErrors says what can be wrong with each field.
var fieldErrors = func() (all [fieldCount]struct{ missing, repeated, invalid error }) {
	for f := fieldType; f < fieldCount; f++ {
		all[f].missing = fmt.Errorf("%s is missing", fields[f].name)
		all[f].repeated = fmt.Errorf("%s is given twice", fields[f].name)
		all[f].invalid = fmt.Errorf("%s must be %s", fields[f].name, shapes[fields[f].shape].description)
	}
	return all
}()
