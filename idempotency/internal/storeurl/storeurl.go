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
	// url.URL.Query drops such a parameter unseen, and a # cuts one short.
	if _, err := url.ParseQuery(u.RawQuery); err != nil || strings.Contains(rest, "#") {
		return nil, errors.New("the URL's parameters are malformed; join them with &, and percent-encode any ; # or % in their values")
	}
	return u, nil
}

// Redact returns a client's complaint about u, unless it may quote a password:
// in a parameter, what follows a bare & reads as the next one.
func Redact(u *url.URL, err error) error {
	if u.Query().Has("password") {
		return errors.New("the URL has an unknown parameter or a bad value; check each, and percent-encode any & or = in the password")
	}
	return err
}
