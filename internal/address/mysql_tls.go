package address

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
)

// tlsMode is how a connection to MySQL is secured. It is one of the constants, the name
// of a configuration that was registered with the driver, or empty if none was asked for.
type tlsMode string

// The first four are the values of the driver's option tls.
const (
	tlsOff        tlsMode = "false"
	tlsPreferred  tlsMode = "preferred"   // if the server has it, with no check of its certificate
	tlsUnverified tlsMode = "skip-verify" // always, with no check
	tlsVerified   tlsMode = "true"        // the certificate's authority and host name are checked
	tlsAnyHost    tlsMode = "verify-ca"   // only its authority is checked
)

// tlsModes has the spellings of the driver, of the mysql client and of libpq, by plainName.
var tlsModes = map[string]tlsMode{
	"false": tlsOff, "0": tlsOff, "disabled": tlsOff, "disable": tlsOff,
	"preferred": tlsPreferred, "prefer": tlsPreferred,
	"skipverify": tlsUnverified, "required": tlsUnverified, "require": tlsUnverified,
	"verifyca": tlsAnyHost,
	"true":     tlsVerified, "1": tlsVerified, "verifyidentity": tlsVerified, "verifyfull": tlsVerified,
}

var errTLSOption = errors.New("tls must be true, false, skip-verify, preferred or a name given to mysql.RegisterTLSConfig")

// takeMySQLTLS sets the option of TLS with this name, and reports whether there is one.
func (d *Deployment) takeMySQLTLS(name, value string) (taken bool, err error) {
	switch plain := plainName(name); plain {
	case "sslca":
		err = set(&d.CACert, value, parseText)
	case "sslcert":
		err = set(&d.Cert, value, parseText)
	case "sslkey":
		err = set(&d.CertKey, value, parseText)
	case "tls", "ssl", "sslmode":
		err = set(&d.mysqlTLS, value, func(text string) (tlsMode, error) {
			if mode, ok := tlsModes[plainName(text)]; ok {
				return mode, nil
			}
			if plain == "tls" {
				return tlsMode(text), nil
			}
			return "", errors.New("expected DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
		})
	default:
		return false, nil
	}
	return true, optionError(name, err)
}

// secureMySQL applies the mode and the certificates. A certificate that is given is never
// ignored: it switches TLS on, and an authority is always checked.
func (d *Deployment) secureMySQL() error {
	roots, own, err := d.certificates()
	if err != nil {
		return err
	}
	mode := d.mysqlTLS
	if roots == nil && own == nil && mode != tlsAnyHost {
		d.mysql.TLSConfig = string(mode)
		return nil
	}

	config := &tls.Config{RootCAs: roots, Certificates: own}
	switch {
	case mode == "", mode == tlsVerified: // the driver fills in the host's name
	case mode == tlsUnverified && roots == nil:
		config.InsecureSkipVerify = true
	case roots == nil && mode == tlsAnyHost:
		return errors.New("ssl-mode=VERIFY_CA needs ssl-ca, since anyone can get a certificate from a public authority")
	case mode == tlsUnverified, mode == tlsAnyHost:
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyAuthority(state.PeerCertificates, roots) }
	default:
		return errors.New("a certificate needs ssl-mode=REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
	}
	d.mysql.TLS = config
	return nil
}

// verifyAuthority checks a server's chain of certificates, whichever host it is for.
func verifyAuthority(chain []*x509.Certificate, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
