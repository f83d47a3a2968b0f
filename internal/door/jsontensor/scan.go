package jsontensor

import (
	"bytes"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/tensorduct/tensorduct/internal/door"
)

const maxNesting = 100

// scanner reads JSON as Triton's clients write it, with bare NaN and infinities, which
// no Go library takes without building a tree of the whole tensor.
type scanner struct {
	text      []byte
	at, depth int
}

func (s *scanner) errorf(format string, args ...any) error {
	return door.Invalid("the request's JSON, at byte %d: "+format, append([]any{s.at}, args...)...)
}

func (s *scanner) expected(what string) error {
	s.skipSpace()
	if s.at == len(s.text) {
		return s.errorf("it ends where %s should be", what)
	}
	return s.errorf("expected %s, not %.20q", what, s.text[s.at:min(s.at+80, len(s.text))])
}

// peek skips space, and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.text); s.at++ {
		if c := s.text[s.at]; c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

func (s *scanner) skipSpace() { s.peek() }

func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

// document reads an object that is all of the text.
func (s *scanner) document(member func(key string) error) error {
	err := s.object(member)
	s.skipSpace()
	if err == nil && s.at < len(s.text) {
		return s.expected("the end (is Inference-Header-Content-Length missing?)")
	}
	return err
}

func (s *scanner) list(open, end byte, item func() error) error {
	if !s.take(open) {
		return s.expected(strconv.QuoteRune(rune(open)))
	}
	s.depth++
	if s.depth > maxNesting {
		return s.errorf("it nests deeper than the limit of %d", maxNesting)
	}
	for first := true; !s.take(end); first = false {
		if !first && !s.take(',') {
			return s.expected("',' or " + strconv.QuoteRune(rune(end)))
		} else if err := item(); err != nil {
			return err
		}
	}
	s.depth--
	return nil
}

// array has item read each value.
func (s *scanner) array(item func() error) error { return s.list('[', ']', item) }

// object has member read each value but null, which stands for a missing value.
func (s *scanner) object(member func(key string) error) error {
	return s.list('{', '}', func() error {
		key, err := s.string()
		if err != nil {
			return err
		} else if !s.take(':') {
			return s.expected("':'")
		} else if s.peek() == 'n' {
			return s.skip()
		}
		return member(key)
	})
}

func (s *scanner) skip() error {
	switch s.peek() {
	case '{':
		return s.object(func(string) error { return s.skip() })
	case '[':
		return s.array(s.skip)
	}
	_, err := s.token()
	return err
}

// flatten visits the tokens of a value, through any arrays.
func (s *scanner) flatten(visit func(token []byte) error) error {
	var item func() error
	item = func() error {
		if s.peek() == '[' {
			return s.array(item)
		}
		token, err := s.token()
		if err != nil {
			return err
		}
		return visit(token)
	}
	return item()
}

var words = [...]string{"true", "false", "null", "NaN", "Infinity", "-Infinity", "Inf", "-Inf"}

// token returns a number, a word, or a string with its quotes, whose contents are unchecked.
func (s *scanner) token() ([]byte, error) {
	first, rest, size := s.peek(), s.text[s.at:], 0
	if first == '"' {
		for size = 1; size < len(rest) && rest[size] != '"'; size++ {
			if rest[size] == '\\' {
				size++
			}
		}
		size++
		if size > len(rest) {
			return nil, s.errorf("a string has no end")
		}
	} else {
		size = numberSize(rest)
	}
	if size == 0 {
		size = wordSize(rest)
	}
	if size == 0 {
		return nil, s.expected("a value")
	}
	s.at += size
	return rest[:size], nil
}

// wordSize returns the length of the word that text starts with, or 0.
func wordSize(text []byte) int {
	for _, word := range words {
		if bytes.HasPrefix(text, []byte(word)) {
			return len(word)
		}
	}
	return 0
}

// numberSize returns the length of the JSON number that text starts with, or 0.
func numberSize(text []byte) (at int) {
	take := func(a, b byte) bool {
		if at == len(text) || text[at] != a && text[at] != b {
			return false
		}
		at++
		return true
	}
	digits := func() bool {
		start := at
		for at < len(text) && text[at]-'0' <= 9 {
			at++
		}
		return at > start
	}
	take('-', '-')
	if !take('0', '0') && !digits() || take('.', '.') && !digits() {
		return 0
	}
	if take('e', 'E') {
		take('+', '-')
		if !digits() {
			return 0
		}
	}
	return at
}

func (s *scanner) string() (string, error) {
	if s.peek() != '"' {
		return "", s.expected("a string")
	}
	token, err := s.token()
	if err != nil {
		return "", err
	}
	var room [64]byte
	text, err := jsontext.AppendUnquote(room[:0], token)
	if err != nil {
		return "", s.errorf("%w", err)
	}
	return string(text), nil
}

// scalar returns a bool, int64, uint64, float64 or string.
func (s *scanner) scalar() (any, error) {
	switch s.peek() {
	case '"':
		return s.string()
	case '{', '[', 'n':
		return nil, s.expected("a string, a number or a boolean")
	}
	token, err := s.token()
	if err != nil || token[0] == 't' || token[0] == 'f' {
		return err == nil && token[0] == 't', err
	} else if value, err := strconv.ParseInt(string(token), 10, 64); err == nil {
		return value, nil
	} else if value, err := strconv.ParseUint(string(token), 10, 64); err == nil {
		return value, nil
	} else if value, err := strconv.ParseFloat(string(token), 64); err == nil && bytes.ContainsAny(token, ".eENI") {
		return value, nil
	}
	return nil, s.errorf("%.50s does not fit 64 bits", token)
}
