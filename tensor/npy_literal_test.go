package tensor

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var goodHeaders = map[string]npyHeader{
	"{'descr': '<f4', 'fortran_order': False, 'shape': (), }   \n":              {"<f4", false, nil},
	"{'descr': '<f4', 'fortran_order': False, 'shape': (0,), }":                 {"<f4", false, Shape{0}},
	"{'descr': '>i8', 'fortran_order': True, 'shape': (3L, 40L), }":             {">i8", true, Shape{3, 40}},
	`{"shape":(2,3,),"fortran_order":True,"descr":"|S5"}`:                       {"|S5", true, Shape{2, 3}},
	" {\n'descr' : '|b1' ,\t'fortran_order' : False ,\r\n'shape' : ( 1 , ) }":   {"|b1", false, Shape{1}},
	"{'descr': '|u1', 'fortran_order': False, 'shape': (9223372036854775807,)}": {"|u1", false, Shape{1<<63 - 1}},
}

var badHeaders = map[string]string{
	"":                                  `at byte 0: expected "{", found ""`,
	"{":                                 "at byte 1: expected a plain string",
	"{}":                                `lacks the key "descr"`,
	"{,}":                               "expected a plain string",
	"{} x":                              `at byte 3: expected nothing more, found "x"`,
	"{descr: '<f4'}":                    "expected a plain string",
	"{'descr' '<f4'}":                   `expected ":"`,
	"{'descr': '<f4}":                   "expected a plain string",
	`{'descr': '\x3cf4'}`:               "expected a plain string",
	"{'descr': ('<f4', (2,))}":          "expected a plain string",
	"{'descr': [('x', '<f4')]}":         "structured arrays are not supported",
	"{'descr': '<f4' 'shape': ()}":      `expected "}"`,
	"{'descr': '<f4', 'shape': ()}":     `lacks the key "fortran_order"`,
	"{'shape': (), 'shape': ()}":        `unknown or repeated key "shape"`,
	"{'strides': ()}":                   `unknown or repeated key "strides"`,
	"{'fortran_order': 0}":              "expected True or False",
	"{'fortran_order': Trueish}":        `expected "}"`,
	"{'shape': [2]}":                    `expected "("`,
	"{'shape': (2)}":                    `expected ","`,
	"{'shape': (2, 3 4)}":               `expected ")"`,
	"{'shape': (2, 3":                   `expected ")"`,
	"{'shape': (2.0,)}":                 `expected ","`,
	"{'shape': (2LL,)}":                 `expected ","`,
	"{'shape': (,)}":                    "expected a dimension",
	"{'shape': (-1,)}":                  "expected a dimension",
	"{'shape': (010,)}":                 "expected a dimension",
	"{'shape': ((2,),)}":                "expected a dimension",
	"{'shape': (9223372036854775808,)}": "expected a dimension",
}

func TestParseNPYHeader(t *testing.T) {
	for text, want := range goodHeaders {
		got, err := parseNPYHeader(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range badHeaders {
		_, err := parseNPYHeader(text)
		require.ErrorContains(t, err, want, text)
	}
}

// A header that parses means the same after it is written in NumPy's way.
func FuzzParseNPYHeader(f *testing.F) {
	for text := range goodHeaders {
		f.Add(text)
	}
	for text := range badHeaders {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := parseNPYHeader(text)
		if err != nil {
			require.Zero(t, first)
			return
		}
		first.descr, first.fortranOrder = strings.ReplaceAll(first.descr, "'", ""), false
		const textOffset = len(npyMagic) + 4
		second, err := parseNPYHeader(string(formatNPYHeader(first.descr, first.shape)[textOffset:]))
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}
