package address

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
)

// certificates reads the files that the options name. Each result is nil if they name none.
func (o *Options) certificates() (roots *x509.CertPool, own []tls.Certificate, err error) {
	if o.CACert != "" {
		pem, err := os.ReadFile(o.CACert)
		if err != nil {
			return nil, nil, o.errorf("--cacert cannot be read: %w", err)
		}
		if roots = x509.NewCertPool(); !roots.AppendCertsFromPEM(pem) {
			return nil, nil, o.errorf("--cacert names %s, which has no PEM certificate", o.CACert)
		}
	}
	if o.Cert != "" {
		pair, err := tls.LoadX509KeyPair(o.Cert, cmp.Or(o.CertKey, o.Cert))
		if err != nil {
			return nil, nil, o.errorf("--cert and --cert-key cannot be read: %w", err)
		}
		own = append(own, pair)
	} else if o.CertKey != "" {
		return nil, nil, o.errorf("--cert-key needs --cert")
	}
	return roots, own, nil
}
