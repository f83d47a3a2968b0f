package access

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// Security is what the server asks of its connections.
type Security int

// The levels of security.
const (
	Plaintext Security = iota
	ServerTLS          // the server shows a certificate
	MutualTLS          // each client shows a certificate too
)

// TLS is the server's security, and the PEM files that the security needs.
type TLS struct {
	Security            Security
	Cert, Key, RootCert string
}

// Config returns nil for [Plaintext]. protocol is the word that the flags begin with, for errors.
func (t TLS) Config(protocol string) (*tls.Config, error) {
	if t.Security == Plaintext {
		return nil, nil
	}
	if t.Cert == "" || t.Key == "" || t.Security == MutualTLS && t.RootCert == "" {
		return nil, fmt.Errorf("TLS needs --%s-server-cert and --%[1]s-server-key, and mutual TLS --%[1]s-root-cert too", protocol)
	}
	pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
	if err != nil {
		return nil, fmt.Errorf("--%s-server-cert and --%[1]s-server-key: %[2]w", protocol, err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if t.Security != MutualTLS {
		return config, nil
	}
	roots, err := os.ReadFile(t.RootCert)
	if err != nil {
		return nil, fmt.Errorf("--%s-root-cert: %w", protocol, err)
	}
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(roots) {
		return nil, fmt.Errorf("--%s-root-cert: %q has no PEM certificate", protocol, t.RootCert)
	}
	return config, nil
}
