package rabbitmq_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver"
	"github.com/drover/drover/transport"
)

// certificates are a CA, and one certificate that serves both broker and client.
type certificates struct {
	ca, cert, key string
	addr, config  string
}

func newCertificates(t *testing.T) certificates {
	dir := t.TempDir()
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		testkit.Must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	testkit.Must(t, err)
	from, until := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test CA"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	sign := func(name string, cert *x509.Certificate) string {
		der, err := x509.CreateCertificate(rand.Reader, cert, ca, &key.PublicKey, key)
		testkit.Must(t, err)
		return write(name, "CERTIFICATE", der)
	}
	c := certificates{
		ca: sign("ca.pem", ca),
		cert: sign("cert.pem", &x509.Certificate{
			Subject: pkix.Name{CommonName: "test"}, NotBefore: from, NotAfter: until, IPAddresses: []net.IP{{127, 0, 0, 1}},
		}),
		key:  write("key.pem", "RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)),
		addr: testserver.Addr(testserver.FreePort()),
	}
	c.config = fmt.Sprintf(`listeners.ssl.1 = %s
ssl_options.cacertfile = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true`, c.addr, c.ca, c.cert, c.key)
	return c
}

func testTLS(t *testing.T, s site, certs certificates) {
	base := "amqps://guest:guest@" + certs.addr + "/?certfile=" + certs.cert + "&keyfile=" + certs.key
	testkit.Eventually(t, "the TLS port is open", func() bool { return testserver.Listening(certs.addr)() == nil })
	s.fill(1)
	c := s.openAt(base+"&cacertfile="+certs.ca, 1, transport.Options{})
	testkit.Must(t, c.take(1)[0].DeadLetter(t.Context(), transport.Failure{Reason: "bad"}))
	s.side(".dlq").awaitReady(1)
	s.put(amqp.Publishing{Headers: amqp.Table{"deep": nested(40)}})
	c.ack(c.take(1)...)

	for _, url := range []string{base, base + "&cacertfile=" + certs.ca + ".missing", "amqps://guest:guest@" + s.server.Addr()} {
		_, err := s.tryOpen(url, transport.Options{})
		testkit.Wraps(t, err, transport.ErrSetup)
	}
}
