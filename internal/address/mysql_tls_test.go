package address

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func securedMySQL(t *testing.T, options string) (*Deployment, error) {
	t.Helper()
	d, err := Parse(MySQL, Options{}, "mysql://db/shop?"+options)
	require.NoError(t, err)
	return d, d.secureMySQL()
}

func TestMySQLModesThatTheDriverHas(t *testing.T) {
	for options, want := range map[string]string{
		"": "", "tls=TRUE": "true", "tls=Mine": "Mine", "tls=skip-verify": "skip-verify", "ssl=true": "true", "sslmode=disable": "false",
		"ssl-mode=PREFERRED": "preferred", "ssl-mode=REQUIRED": "skip-verify", "sslMode=verify_identity": "true",
	} {
		d, err := securedMySQL(t, options)
		require.NoError(t, err, options)
		assert.Equal(t, want, d.mysql.TLSConfig, options)
	}
}

func TestMySQLChecksTheAuthorityThatItIsGiven(t *testing.T) {
	server := httptest.NewUnstartedServer(nil) // for its certificate, which is for example.com
	server.StartTLS()
	server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))

	handshake := func(options, host string, cert tls.Certificate) error {
		d, err := securedMySQL(t, options+"&ssl-ca="+ca)
		require.NoError(t, err)
		d.mysql.TLS.ServerName = host // as the driver does
		listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{cert}})
		require.NoError(t, err)
		defer listener.Close()
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		defer conn.Close()
		accepted, err := listener.Accept()
		require.NoError(t, err)
		defer accepted.Close()
		go accepted.(*tls.Conn).Handshake() //nolint:errcheck // The client's error is the result.
		return tls.Client(conn, d.mysql.TLS).Handshake()
	}
	trusted, other := server.TLS.Certificates[0], selfSigned(t, "example.com")
	for options, checksHost := range map[string]bool{"": true, "tls=true": true, "ssl-mode=VERIFY_CA": false, "ssl-mode=REQUIRED": false} {
		require.NoError(t, handshake(options, "example.com", trusted), options)
		assert.Equal(t, checksHost, handshake(options, "db", trusted) != nil, options)
		require.ErrorContains(t, handshake(options, "example.com", other), "unknown authority", options)
	}

	for options, reason := range map[string]string{
		"ssl-mode=VERIFY_CA": "needs ssl-ca", "tls=false&ssl-ca=" + ca: "needs ssl-mode", "tls=preferred&ssl-ca=" + ca: "needs ssl-mode",
	} {
		_, err := securedMySQL(t, options)
		assert.ErrorContains(t, err, reason)
	}
}

func selfSigned(t *testing.T, host string) tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}
