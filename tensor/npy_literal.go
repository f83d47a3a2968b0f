package tensor

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

var errNPYStructured = errors.New("structured arrays are not supported: save each field as an array of its own")

// parseNPYHeader parses the Python dict in a .npy header. It takes each of the
// three keys exactly once, in any order, and no more of Python than their
// values need: strings without escapes, True, False and a tuple of integers.
func parseNPYHeader(text string) (npyHeader, error) {
	var header npyHeader
	missing := []string{"descr", "fortran_order", "shape"}
	p := literalParser{text: text}
	p.expect("{")
	for p.err == nil && !p.accept("}") {
		key := p.quoted()
		p.expect(":")
		index := slices.Index(missing, key)
		if index < 0 {
			p.fail(fmt.Errorf("header has an unknown or repeated key %q", key))
			break
		}
		missing = slices.Delete(missing, index, index+1)
		switch key {
		case "descr":
			if p.accept("[") {
				p.fail(errNPYStructured)
			}
			header.descr = p.quoted()
		case "fortran_order":
			header.fortranOrder = p.boolean()
		case "shape":
			header.shape = p.tuple()
		}
		if !p.accept(",") {
			p.expect("}")
			break
		}
	}
	if p.skipSpace() != "" {
		p.want("nothing more")
	}
	if len(missing) > 0 {
		p.fail(fmt.Errorf("header lacks the key %q", missing[0]))
	}
	if p.err != nil {
		return npyHeader{}, p.err
	}
	return header, nil
}

// literalParser reads Python tokens and keeps its first error. Values that it
// returns after an error mean nothing.
type literalParser struct {
	text   string
	offset int
	err    error
}

func (p *literalParser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

func (p *literalParser) want(what string) {
	p.fail(fmt.Errorf("header is malformed at byte %d: expected %s, found %.16q", p.offset, what, p.text[p.offset:]))
}

// skipSpace moves to the next token, and returns the text from there on.
func (p *literalParser) skipSpace() string {
	rest := strings.TrimLeft(p.text[p.offset:], " \t\r\n")
	p.offset = len(p.text) - len(rest)
	return rest
}

// accept consumes token if it comes next.
func (p *literalParser) accept(token string) bool {
	found := strings.HasPrefix(p.skipSpace(), token)
	if found {
		p.offset += len(token)
	}
	return found
}

func (p *literalParser) expect(token string) {
	if !p.accept(token) {
		p.want(strconv.Quote(token))
	}
}

func (p *literalParser) quoted() string {
	if rest := p.skipSpace(); rest != "" && (rest[0] == '\'' || rest[0] == '"') {
		value, _, closed := strings.Cut(rest[1:], rest[:1])
		if closed && !strings.ContainsAny(value, "\\\r\n") {
			p.offset += len(value) + 2
			return value
		}
	}
	p.want("a plain string")
	return ""
}

func (p *literalParser) boolean() bool {
	value := p.accept("True")
	if !value && !p.accept("False") {
		p.want("True or False")
	}
	return value
}

func (p *literalParser) tuple() Shape {
	var shape Shape
	p.expect("(")
	for p.err == nil && !p.accept(")") {
		shape = append(shape, p.dimension())
		if len(shape) == 1 {
			p.expect(",") // (3) is a number, not a tuple
		} else if !p.accept(",") {
			p.expect(")")
			break
		}
	}
	return shape
}

func (p *literalParser) dimension() int64 {
	rest := p.skipSpace()
	after := strings.TrimLeft(rest, "0123456789")
	digits := rest[:len(rest)-len(after)]
	dim, err := strconv.ParseInt(digits, 10, 64)
	// A leading zero means octal in Python 2, and is an error in Python 3.
	if err != nil || len(digits) > 1 && digits[0] == '0' {
		p.want("a dimension from 0 to 2^63-1")
		return 0
	}
	// Python 2 writes a long integer as 3L.
	p.offset = len(p.text) - len(strings.TrimPrefix(after, "L"))
	return dim
}
