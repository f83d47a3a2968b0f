// Package access says who may use a door: the secrets of restricted calls, and TLS.
package access

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Group is calls that are restricted together. The names are Triton's.
type Group string

// The groups.
const (
	Health       Group = "health"
	Metadata     Group = "metadata"
	Inference    Group = "inference"
	SharedMemory Group = "shared-memory"
	ModelConfig  Group = "model-config"
	Repository   Group = "model-repository"
	Statistics   Group = "statistics"
	Trace        Group = "trace"
	Logging      Group = "logging"
)

var groups = []Group{Health, Metadata, Inference, SharedMemory, ModelConfig, Repository, Statistics, Trace, Logging}

// Rules has the restricted groups of one protocol. A group with no rule is open to all.
type Rules map[Group]*Rule

// Rule is the header that a caller must send.
type Rule struct {
	Key    string
	digest [sha256.Size]byte
}

// Admits compares digests, so its time tells nothing of the secret, not even the length.
func (r *Rule) Admits(value string) bool {
	digest := sha256.Sum256([]byte(value))
	return subtle.ConstantTimeCompare(digest[:], r.digest[:]) == 1
}

// Add takes "GROUP[,GROUP...]:KEY=SECRET". An error never repeats the secret.
func (rules Rules) Add(text string) error {
	return rules.add(text, func(secret string) (string, error) { return secret, nil })
}

// AddFromFile takes "GROUP[,GROUP...]:KEY=PATH". A byte order mark, and space around the file's text, are no part of the secret.
func (rules Rules) AddFromFile(text string) error {
	return rules.add(text, func(path string) (string, error) {
		secret, err := os.ReadFile(path)
		if err == nil {
			secret, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), secret)
		}
		return strings.TrimSpace(string(secret)), err
	})
}

func (rules Rules) add(text string, secretOf func(string) (string, error)) error {
	head, value, hasValue := strings.Cut(text, "=")
	names, key, _ := strings.Cut(head, ":")
	if !hasValue || !httpguts.ValidHeaderFieldName(key) {
		return errors.New("it must be GROUP[,GROUP...]:KEY=VALUE, where KEY is a header's name")
	}
	secret, err := secretOf(value)
	if err != nil {
		return err
	}
	if secret == "" || secret != strings.TrimSpace(secret) || !httpguts.ValidHeaderFieldValue(secret) {
		return fmt.Errorf("the secret for %q is empty, or cannot be sent as a header", key)
	}
	rule := &Rule{Key: key, digest: sha256.Sum256([]byte(secret))}
	for name := range strings.SplitSeq(names, ",") {
		switch group := Group(name); {
		case !slices.Contains(groups, group):
			return fmt.Errorf("%q is not one of the groups %q", name, groups)
		case rules[group] != nil:
			return fmt.Errorf("the group %q is restricted twice", name)
		default:
			rules[group] = rule
		}
	}
	return nil
}

// Policy is who may use one protocol.
type Policy struct {
	TLS   TLS
	Rules Rules
}

// LetsAnyoneUse reports whether a group needs neither a secret nor a certificate.
func (p Policy) LetsAnyoneUse(group Group) bool {
	return p.Rules[group] == nil && p.TLS.Security != MutualTLS
}

type callerKey struct{}

// WithCaller notes who has made a request, for the log. secure is nil for plain text.
func WithCaller(ctx context.Context, address net.Addr, secure *tls.ConnectionState) context.Context {
	caller := address.String()
	if secure != nil && len(secure.PeerCertificates) > 0 {
		caller += " " + secure.PeerCertificates[0].Subject.String()
	}
	return context.WithValue(ctx, callerKey{}, caller)
}

// Caller returns the address that [WithCaller] has noted, and the subject of any certificate.
func Caller(ctx context.Context) string {
	caller, _ := ctx.Value(callerKey{}).(string)
	return caller
}
