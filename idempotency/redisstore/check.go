package redisstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/drover/drover/idempotency"
	"github.com/drover/drover/internal/wait"
)

// Check warns of each master that may evict records, and tries the scripts on
// a key of its own, so that a missing right shows at start.
func (s *Store) Check(ctx context.Context) ([]string, error) {
	var mu sync.Mutex
	var warnings []string
	err := wait.Do(ctx, func() error {
		return s.eachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
			found, err := s.inspect(ctx, master)
			mu.Lock()
			defer mu.Unlock()
			warnings = append(warnings, found...)
			return err
		})
	})
	if err != nil {
		return nil, explain(err)
	}
	slices.Sort(warnings)
	return slices.Compact(warnings), s.probe(ctx)
}

func (s *Store) eachMaster(ctx context.Context, visit func(context.Context, *redis.Client) error) error {
	switch client := s.client.(type) {
	case *redis.Client:
		return visit(ctx, client)
	case *redis.ClusterClient:
		return client.ForEachMaster(ctx, visit)
	default:
		return fmt.Errorf("%w: a %T may send one key to different servers; use a *redis.Client or a *redis.ClusterClient", idempotency.ErrSetup, client)
	}
}

// inspect reads INFO, since managed services deny CONFIG.
func (s *Store) inspect(ctx context.Context, master *redis.Client) (warnings []string, err error) {
	info := master.InfoMap(ctx)
	if err := info.Err(); redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command") {
		return []string{"Redis refused INFO, so its eviction policy is unknown; allow INFO, or make sure that maxmemory-policy is noeviction"}, nil
	} else if err != nil {
		return nil, err
	}
	if master == s.client && info.Item("Cluster", "cluster_enabled") == "1" {
		return nil, fmt.Errorf("%w: the server is part of a Cluster; add cluster=true to the URL, or use a *redis.ClusterClient", idempotency.ErrSetup)
	}
	policy := info.Item("Memory", "maxmemory_policy")
	if policy != "" && policy != "noeviction" && info.Item("Memory", "maxmemory") != "0" {
		warnings = append(warnings, fmt.Sprintf("Redis has maxmemory-policy %q, so when full it drops records and finished work can run again; set it to noeviction", policy))
	}
	return warnings, nil
}

// probe makes the scripts use every command that they need.
func (s *Store) probe(ctx context.Context) error {
	first := idempotency.Claim{Scope: "drover-check", Key: rand.Text(), Owner: "first", TTL: time.Minute}
	second := first
	second.Owner = "second"
	claims := []idempotency.Claim{first, second}
	if _, err := s.Claim(ctx, claims); err != nil {
		return err
	}
	return s.Release(ctx, claims)
}

const (
	loginRemedy  = "the login was refused; correct the user and password"
	rightsRemedy = "the user lacks a right; grant ~drover:* +eval +evalsha +mget +set +msetex +pttl +del +info, and for fleet limits +time +hgetall +hset +hdel +expire"
)

// setupRemedies are found by text, because Sentinel clients and scripts wrap
// errors in their own words.
var setupRemedies = []struct{ symptom, remedy string }{
	{"NOAUTH", loginRemedy},
	{"WRONGPASS", loginRemedy},
	{"without any password configured", loginRemedy},
	{"NOPERM", rightsRemedy},
	{"ACL failure in script", rightsRemedy},
	{"The user executing the script", rightsRemedy},
	{"DB index is out of range", "there is no such database; correct its number"},
	{"cluster support disabled", "the server is not part of a Cluster; remove cluster=true"},
	{"failed to verify certificate", "the server's certificate is not trusted; check the host name, or name its CA in ca_file"},
}

// explain names the store, and marks the errors that waiting cannot mend.
func explain(err error) error {
	for _, known := range setupRemedies {
		if strings.Contains(err.Error(), known.symptom) {
			return fmt.Errorf("redis: %w: %s: %w", idempotency.ErrSetup, known.remedy, err)
		}
	}
	return fmt.Errorf("redis: %w", err)
}
