package http2rpc

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// grpc-go's client makes calls of many sizes on one connection, side by side, and abandons some.
func TestEveryCallGetsItsOwnBytesBack(t *testing.T) {
	serverSide, clientSide := selfSigned(t)
	t.Run("plain", func(t *testing.T) { exchangeAtRandom(t, newRig(t, nil), insecure.NewCredentials()) })
	t.Run("TLS", func(t *testing.T) { exchangeAtRandom(t, newRig(t, serverSide), credentials.NewTLS(clientSide)) })
}

func exchangeAtRandom(t *testing.T, r *rig, security credentials.TransportCredentials) {
	conn, err := grpc.NewClient(r.address, grpc.WithTransportCredentials(security))
	require.NoError(t, err)
	defer func() { assert.NoError(t, conn.Close()) }()
	var callers sync.WaitGroup
	for caller := range 4 {
		callers.Go(func() {
			source := rand.NewChaCha8([32]byte{byte(caller)})
			random := rand.New(source)
			for range 40 * (caller + 1) { // so that the last caller is alone in the end
				sent, got := wrapperspb.Bytes(make([]byte, random.IntN(1<<random.IntN(22)))), new(wrapperspb.BytesValue)
				_, _ = source.Read(sent.GetValue())
				ctx, cancel := context.WithCancel(t.Context())
				if random.IntN(10) == 0 {
					time.AfterFunc(time.Duration(random.IntN(1000))*time.Microsecond, cancel)
				}
				if err := conn.Invoke(ctx, "/test/echo", sent, got); ctx.Err() == nil {
					assert.NoError(t, err)
					assert.True(t, bytes.Equal(sent.GetValue(), got.GetValue()))
				}
				cancel()
			}
		})
	}
	callers.Wait()
}

func selfSigned(t *testing.T) (server, client *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{"door"}, NotAfter: time.Now().Add(time.Hour)}
	encoded, err := x509.CreateCertificate(rand.NewChaCha8([32]byte{}), template, template, public, private)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(encoded)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{encoded}, PrivateKey: private}}}, &tls.Config{RootCAs: roots, ServerName: "door"}
}
