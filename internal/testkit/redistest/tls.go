package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const certName = "cert.pem"

// StartTLS is [Start] for a server that speaks only TLS, with a new self-signed
// certificate for 127.0.0.1 and localhost. Clients use the server's TLS field
// and need no certificate of their own.
func StartTLS(t testing.TB, args ...string) *Server {
	t.Helper()
	s := newServer(t)
	cert, key := selfSigned(t)
	s.TLS = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	require.True(t, s.TLS.RootCAs.AppendCertsFromPEM(cert))
	s.start(args,
		"port 0",
		"tls-port "+strconv.Itoa(s.port.Number),
		"tls-cert-file "+strconv.Quote(s.writeFile(certName, cert)),
		"tls-key-file "+strconv.Quote(s.writeFile("key.pem", key)),
		"tls-auth-clients no",
	)
	return s
}

// CertFile returns the path of the PEM certificate of a server from
// [StartTLS], for clients in other processes.
func (s *Server) CertFile() string { return filepath.Join(s.dir, certName) }

func selfSigned(t testing.TB) (certPEM, keyPEM []byte) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "redistest"},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		DNSNames:    []string{"localhost"},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}
