// Package check finds what is wrong with a relay, and says how to mend it. Setup looks at the
// settings and what they name (setup.go, services.go). Live uses a running relay as a phone would
// (live.go, address.go, login.go, mail.go).
package check

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
)

// problem is a finding with its remedy.
type problem struct {
	what, fix string
	// minor marks what a relay can run with.
	minor bool
}

func (p *problem) Error() string { return p.what }

func failure(what, fix string) error { return &problem{what: what, fix: fix} }

func warning(what, fix string) error { return &problem{what: what, fix: fix, minor: true} }

// withFix gives a remedy to an error that has none.
func withFix(err error, fix string) error {
	if _, has := errors.AsType[*problem](err); has || err == nil {
		return err
	}
	return failure(err.Error(), fix)
}

// report prints findings as they come. It is for one goroutine.
type report struct {
	out    io.Writer
	failed int
}

// step runs one check, which returns what it saw or what is wrong, and tells whether it passed.
func (r *report) step(name string, check func() (string, error)) bool {
	seen, err := check()
	return r.add(name, seen, err)
}

func (r *report) add(name, seen string, err error) bool {
	if err == nil {
		r.line("ok", name, seen)
		return true
	}
	p, explained := errors.AsType[*problem](err)
	if !explained {
		p = &problem{what: err.Error()}
	}
	if p.minor {
		r.line("warn", name, p.what)
	} else {
		r.line("FAIL", name, p.what)
		r.failed++
	}
	if p.fix != "" {
		r.line("", "", "Fix: "+p.fix)
	}
	return p.minor
}

// failEach reports each line of err, if there is one, as a failure that names its own remedy.
func (r *report) failEach(name string, err error) {
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			r.add(name, "", errors.New(line))
		}
	}
}

// line keeps a server's words on one line, and from steering the terminal.
func (r *report) line(verdict, name, text string) {
	words := strings.FieldsFunc(text, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) })
	fmt.Fprintf(r.out, "%-4s  %-11s  %s\n", verdict, name, strings.Join(words, " "))
}

func (r *report) result() error {
	if r.failed > 0 {
		return fmt.Errorf("%d of the checks failed", r.failed)
	}
	return nil
}
