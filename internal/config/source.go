package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/joho/godotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// gather returns the values by upper-case name, without their quotes, and the faults of the file.
func gather(environ []string, dotenvPath string) (map[string]string, []error) {
	values, problems := readDotenv(dotenvPath)
	// Backwards, so that PORT comes after another program's "port", and wins.
	for _, variable := range slices.Backward(slices.Sorted(slices.Values(environ))) {
		name, value, _ := strings.Cut(variable, "=")
		if value = unquote(strings.TrimSpace(value)); value != "" {
			values[strings.ToUpper(strings.TrimSpace(name))] = value
		}
	}
	return values, problems
}

// unquote drops one pair of quotes, which docker --env-file leaves on.
func unquote(value string) string {
	if last := len(value) - 1; last > 0 && value[0] == value[last] && (value[0] == '"' || value[0] == '\'') {
		return value[1:last]
	}
	return value
}

var (
	// godotenv expands $NAME and backslashes, which would change passwords. It gets to see two
	// Unicode noncharacters in their place.
	shield   = strings.NewReplacer(`$`, "\uFDD0", `\`, "\uFDD1")
	unshield = strings.NewReplacer("\uFDD0", `$`, "\uFDD1", `\`)

	// meantToExpand finds what was more likely written to be expanded than to stand as it is.
	meantToExpand = regexp.MustCompile(`\$\{\w+\}|\\[$\\]`)
	lineEnd       = regexp.MustCompile(`\r\n?|\n`)
	singleQuoted  = regexp.MustCompile(`^[^=]*=\s*'`)
	// comment finds a comment after an unquoted value. godotenv takes it for the value if that is
	// empty, and cuts it at its last # instead of its first.
	comment = regexp.MustCompile(`^([^=]*=(?:\s*[^\s"'#].*?)??)\s+#.*`)
)

// readDotenv parses line by line, so as to name a bad one: godotenv's errors quote the file.
func readDotenv(path string) (values map[string]string, problems []error) {
	values = map[string]string{}
	content, err := os.ReadFile(path)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return values, []error{err}
	}
	for i, line := range lineEnd.Split(string(content), -1) {
		if err := readLine(line, values); err != nil {
			problems = append(problems, fmt.Errorf("%s, line %d: %w", path, i+1, err))
		}
	}
	return values, problems
}

var errLine = errors.New("expected NAME=value, with any quotes closed, or a # comment")

func readLine(line string, values map[string]string) error {
	parsed, err := godotenv.Unmarshal(shield.Replace(comment.ReplaceAllString(line, "$1")))
	if err != nil || len(parsed) > 1 {
		return errLine
	}
	for name, value := range parsed {
		name, value = strings.ToUpper(name), unshield.Replace(value)
		switch {
		case len(strings.Fields(name)) != 1:
			return errLine
		case known(name) && strings.ContainsRune(value, utf8.RuneError):
			return fmt.Errorf("%s must be saved as UTF-8", name)
		case known(name) && meantToExpand.MatchString(value) && !singleQuoted.MatchString(line):
			return fmt.Errorf(`%s must be written out, in single quotes: ${NAME}, \$ and \\ are not expanded`, name)
		}
		values[name] = value
	}
	return nil
}

func known(name string) bool {
	return slices.ContainsFunc(Settings(), func(s Setting) bool { return s.Name == name })
}
