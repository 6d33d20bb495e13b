// Package storeurl keeps passwords out of the errors that store URLs give.
package storeurl

import (
	"errors"
	"net/url"
	"strings"
)

// Parse is [url.Parse] with an error that quotes nothing. It also refuses an @
// past the host: that is a password cut short by a bare / ? or #, and clients
// would report its pieces as a host, a database or an option.
func Parse(raw string) (*url.URL, error) {
	u, err := url.Parse(raw)
	_, rest, _ := strings.Cut(raw, "://")
	end := strings.IndexAny(rest, "/?#")
	if err != nil || end >= 0 && strings.Contains(rest[end:], "@") {
		return nil, errors.New("the URL is malformed; check its host and port, and percent-encode any / ? # % or @ in its user and password")
	}
	return u, nil
}
