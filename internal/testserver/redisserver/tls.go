package redisserver

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/drover/drover/internal/testserver"
)

// TLSURL returns the rediss:// URL of a server started with [Options.TLS].
func (s *Server) TLSURL() string { return "rediss://" + s.login() + testserver.Addr(s.tlsPort) }

// CAFile returns the PEM file that a client of TLSURL must trust.
func (s *Server) CAFile() string { return s.path("cert.pem") }

// configureTLS writes a self-signed certificate and returns the lines that serve it.
func (s *Server) configureTLS() ([]string, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	for file, block := range map[string]*pem.Block{
		s.CAFile():        {Type: "CERTIFICATE", Bytes: cert},
		s.path("key.pem"): {Type: "PRIVATE KEY", Bytes: key},
	} {
		if err := os.WriteFile(file, pem.EncodeToMemory(block), 0o600); err != nil {
			return nil, err
		}
	}
	s.tlsPort = testserver.FreePort()
	return []string{
		"tls-port " + strconv.Itoa(s.tlsPort),
		"tls-cert-file " + strconv.Quote(s.CAFile()),
		"tls-key-file " + strconv.Quote(s.path("key.pem")),
		"tls-auth-clients no",
	}, nil
}
