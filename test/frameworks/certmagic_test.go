package frameworks

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"testing"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/locker/locker"
)

var _ certmagic.TryLocker = (*certStorage)(nil)

const (
	domain  = "shop.test"
	certKey = "lock:certs:issue_cert_" + domain
)

// issuer signs certificates in this process. For each request it sends a channel,
// on which the test answers with nil to sign, or with an error.
type issuer chan chan<- error

func (issuer) IssuerKey() string { return "local" }

func (i issuer) Issue(ctx context.Context, csr *x509.CertificateRequest) (*certmagic.IssuedCertificate, error) {
	answer := make(chan error, 1)
	i <- answer
	select {
	case err := <-answer:
		if err != nil {
			return nil, err
		}
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	_, signer, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	cert := &x509.Certificate{DNSNames: csr.DNSNames, NotBefore: time.Now(), NotAfter: time.Now().AddDate(0, 3, 0)}
	der, err := x509.CreateCertificate(rand.Reader, cert, cert, csr.PublicKey, signer)
	return &certmagic.IssuedCertificate{Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}, err
}

// certNode returns a node that keeps certificates in dir, and asks no server for anything.
func (c cluster) certNode(dir string, ca issuer) (node *certmagic.Config) {
	cache := certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return node, nil },
		Logger:           zap.NewNop(),
	})
	c.Cleanup(cache.Stop)
	return certmagic.New(cache, certmagic.Config{
		Storage:    withLocks(&certmagic.FileStorage{Path: dir}, c.client()),
		Issuers:    []certmagic.Issuer{ca},
		OCSP:       certmagic.OCSPConfig{DisableStapling: true},
		DisableARI: true,
		Logger:     zap.NewNop(),
	})
}

func (c cluster) obtain(node *certmagic.Config) <-chan error {
	result := make(chan error, 1)
	go func() { result <- node.ObtainCertSync(c.Context(), domain) }()
	return result
}

func TestCertmagicIssuesACertificateOnce(t *testing.T) {
	onEachStore(t, func(c cluster) {
		dir, ca := c.TempDir(), make(issuer, 6)
		var nodes []*certmagic.Config
		var results []<-chan error
		for range 3 {
			node := c.certNode(dir, ca)
			nodes, results = append(nodes, node), append(results, c.obtain(node), c.obtain(node))
		}
		answer := receive(c, ca)
		c.awaitKey(certKey, waiters(len(results)-1))
		answer <- nil
		for _, result := range results {
			require.NoError(c, receive(c, result))
		}
		assert.Empty(c, ca, "a second certificate was requested")
		for _, node := range nodes {
			cert, err := node.CacheManagedCertificate(c.Context(), domain)
			require.NoError(c, err)
			assert.Equal(c, []string{domain}, cert.Names)
		}
		c.awaitKey(certKey, free)
	})
}

func TestCertmagicLateUnlockFreesNoOtherLock(t *testing.T) {
	onEachStore(t, func(c cluster) {
		dir, ca, operator := c.TempDir(), make(issuer, 3), c.client()
		node := c.certNode(dir, ca)
		first := c.obtain(node)
		firstAnswer := receive(c, ca)
		require.NoError(c, operator.Break(c.Context(), certKey))

		// A second goroutine of the same node gets the key, and another node queues.
		second := c.obtain(node)
		c.awaitKey(certKey, held)
		third := c.obtain(c.certNode(dir, ca))
		c.awaitKey(certKey, waiters(1))
		before, err := operator.Inspect(c.Context(), certKey)
		require.NoError(c, err)
		require.Empty(c, ca, "the second goroutine has not waited for the first")

		refused := errors.New("the issuer refuses")
		firstAnswer <- refused
		require.ErrorIs(c, receive(c, first), refused) // so it has unlocked
		secondAnswer := receive(c, ca)
		after, err := operator.Inspect(c.Context(), certKey)
		require.NoError(c, err)
		require.Equal(c, locker.KindExclusive, after.Kind)
		assert.Equal(c, before.Holders[0].Fence, after.Holders[0].Fence)

		secondAnswer <- nil
		require.NoError(c, receive(c, second))
		require.NoError(c, receive(c, third))
		assert.Empty(c, ca, "the other node requested a certificate too")
	})
}
