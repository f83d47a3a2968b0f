package grpcdoor

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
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

func (t TLS) config() (*tls.Config, error) {
	if t.Cert == "" || t.Key == "" || t.Security == MutualTLS && t.RootCert == "" {
		return nil, errors.New("TLS needs --grpc-server-cert and --grpc-server-key, and mutual TLS --grpc-root-cert too")
	}
	pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
	if err != nil {
		return nil, fmt.Errorf("--grpc-server-cert and --grpc-server-key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if t.Security != MutualTLS {
		return config, nil
	}
	roots, err := os.ReadFile(t.RootCert)
	if err != nil {
		return nil, fmt.Errorf("--grpc-root-cert: %w", err)
	}
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(roots) {
		return nil, fmt.Errorf("--grpc-root-cert: %q has no PEM certificate", t.RootCert)
	}
	return config, nil
}
