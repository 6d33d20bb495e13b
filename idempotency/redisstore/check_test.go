package redisstore_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/testkit"
	"github.com/drover/drover/internal/testserver/redisserver"
)

// expectWarning checks that Check gives the one warning, or none if want is empty.
func expectWarning(t *testing.T, url, want string) {
	t.Helper()
	warnings, err := storeAt(t, url).Check(t.Context())
	if err != nil || len(warnings) != min(len(want), 1) || !strings.Contains(strings.Join(warnings, ""), want) {
		t.Errorf("Check answered %q, %v; want %q", warnings, err, want)
	}
}

func expectSetupError(t *testing.T, url, want string) {
	t.Helper()
	_, err := storeAt(t, url).Check(t.Context())
	if !errors.Is(err, idempotency.ErrSetup) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("%s gave %v, want ErrSetup with %q and no password", url, err, want)
	}
}

func TestCheckWarnsOfEviction(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{Config: []string{
		"user noconfig on >pw ~* +@all -config", "user noinfo on >pw ~* +@all -info",
	}})
	url := "redis://noconfig:pw@" + server.Addr()
	expectWarning(t, url, "")
	mustSucceed(t, server.Do("CONFIG", "SET", "maxmemory-policy", "volatile-ttl").Err())
	expectWarning(t, url, "")
	mustSucceed(t, server.Do("CONFIG", "SET", "maxmemory", "1gb").Err())
	expectWarning(t, url, "volatile-ttl")
	expectWarning(t, "redis://noinfo:pw@"+server.Addr(), "refused INFO")
	if keys := server.Do("DBSIZE").Val(); keys != int64(0) {
		t.Errorf("Check left %v keys behind", keys)
	}
}

func TestCheckNamesSetupMistakes(t *testing.T) {
	t.Parallel()
	server := redisserver.New(t, redisserver.Options{Password: "right", TLS: true, Config: []string{
		"user noscripts on >hunter2 ~* +@all -@scripting", "user nopttl on >hunter2 ~* +@all -pttl",
	}})
	for url, want := range map[string]string{
		"redis://" + server.Addr():                   "login was refused",
		"redis://:hunter2@" + server.Addr():          "login was refused",
		"redis://noscripts:hunter2@" + server.Addr(): "+evalsha",
		"redis://nopttl:hunter2@" + server.Addr():    "+pttl",
		server.URL() + "/99":                         "no such database",
		server.URL() + "?cluster=true":               "remove cluster=true",
		server.TLSURL():                              "ca_file",
	} {
		expectSetupError(t, url, want)
	}
	server.Kill()
	if _, err := storeAt(t, server.URL()).Check(t.Context()); err == nil || errors.Is(err, idempotency.ErrSetup) {
		t.Errorf("Check of a dead server gave %v", err)
	}
}

func TestBadURLsKeepPasswords(t *testing.T) {
	for url, want := range map[string]string{
		"redis://:hunter2@127.0.0.1:port":                    "malformed",
		"redis://:1/hunter2@127.0.0.1":                       "percent-encode",
		"redis://:1?hunter2@127.0.0.1":                       "percent-encode",
		"redis://127.0.0.1?master_name=m&password=a&hunter2": "percent-encode any &",
		"redis://127.0.0.1?master_name=m&password=hunter2%":  "parameters are malformed",
		"redis://127.0.0.1?master_name=m&password=a#hunter2": "parameters are malformed",
		"redis://:hunter2@127.0.0.1?colour=red":              "colour",
		"redis://:hunter2@127.0.0.1?cluster=maybe":           "true or false",
		"redis://:hunter2@127.0.0.1/2?cluster=true":          "database 0",
		"redis://:hunter2@127.0.0.1?ca_file=ca.pem":          "rediss://",
		"rediss://:hunter2@127.0.0.1?ca_file=absent.pem":     "absent.pem",
		"rediss://:hunter2@127.0.0.1?ca_file=claim.lua":      "no PEM",
		"redis://127.0.0.1?master_name=m&route_randomly=yes": "route_randomly",
		"redis://127.0.0.1?master_name=m&replica_only=true":  "go to the master",
	} {
		_, err := idempotency.FromURL(url)
		if testkit.Mentions(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q holds the password", err)
		}
	}
}
