package idempotency

import "github.com/drover/drover/internal/registry"

var stores = registry.Registry[Store]{Packages: map[string]string{
	"memory":     "idempotency/memstore",
	"postgres":   "idempotency/pgstore",
	"postgresql": "idempotency/pgstore",
	"redis":      "idempotency/redisstore",
	"rediss":     "idempotency/redisstore",
}}

// Register makes a URL scheme known to [FromURL]. Stores call it from init.
// The constructor checks the URL and does not wait for a server.
func Register(scheme string, construct func(url string) (Store, error)) {
	stores.Add(scheme, construct)
}

// FromURL returns the store that a URL names. The caller closes it.
func FromURL(url string) (Store, error) {
	return stores.New(registry.Scheme(url), url)
}
