package redisstore

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/idempotency/internal/storeurl"
)

func init() {
	idempotency.Register("redis", fromURL)
	idempotency.Register("rediss", fromURL)
}

func fromURL(url string) (idempotency.Store, error) {
	client, err := newClient(url)
	if err != nil {
		return nil, err
	}
	s := New(client)
	s.ownsClient = true
	return s, nil
}

// newClient takes out the parameters that are Drover's, and leaves the rest to go-redis.
func newClient(url string) (redis.UniversalClient, error) {
	u, err := storeurl.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	query := u.Query()
	cluster, err := strconv.ParseBool(cmp.Or(query.Get("cluster"), "false"))
	if err != nil {
		return nil, errors.New("redis: cluster must be true or false")
	}
	if cluster && strings.Trim(u.Path, "/0") != "" {
		return nil, errors.New("redis: a Cluster has only database 0; remove the number from the URL")
	}
	caFile := query.Get("ca_file")
	query.Del("cluster")
	query.Del("ca_file")
	// RESP3 adds nothing that the store uses, and a poll for pushes to every call.
	query.Set("protocol", cmp.Or(query.Get("protocol"), "2"))
	// The client's own choice of 128 KiB comes to a megabyte for each consumer.
	for _, buffer := range []string{"pipeline_read_buffer_size", "pipeline_write_buffer_size"} {
		query.Set(buffer, cmp.Or(query.Get(buffer), "32768"))
	}
	u.RawQuery = query.Encode()

	switch {
	case cluster:
		options, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, storeurl.Redact(u, err)
		}
		options.ContextTimeoutEnabled = true
		return connect(redis.NewClusterClient, options, options.TLSConfig, caFile)
	case query.Has("master_name"):
		options, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, storeurl.Redact(u, err)
		}
		if options.RouteByLatency || options.RouteRandomly || options.ReplicaOnly {
			return nil, errors.New("redis: records must go to the master; remove route_by_latency, route_randomly and replica_only")
		}
		options.ContextTimeoutEnabled = true
		return connect(redis.NewFailoverClient, options, options.TLSConfig, caFile)
	default:
		options, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, storeurl.Redact(u, err)
		}
		options.ContextTimeoutEnabled = true
		return connect(redis.NewClient, options, options.TLSConfig, caFile)
	}
}

// connect builds a client that trusts the certificates in caFile, if there is one.
func connect[O any, C redis.UniversalClient](build func(O) C, options O, config *tls.Config, caFile string) (redis.UniversalClient, error) {
	if caFile == "" {
		return build(options), nil
	}
	if config == nil {
		return nil, errors.New("redis: ca_file needs TLS; start the URL with rediss://")
	}
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, fmt.Errorf("redis: ca_file: %w", err)
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("redis: ca_file %s holds no PEM certificate", caFile)
	}
	return build(options), nil
}
