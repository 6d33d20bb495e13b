package pgstore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/drover/drover/idempotency"
)

const warningsSQL = `
SELECT warning FROM (VALUES
	(current_setting('fsync') = 'off',
		'PostgreSQL has fsync off, so a crash can drop records; turn it on'),
	(current_setting('synchronous_commit') = 'off',
		'PostgreSQL has synchronous_commit off, so a crash can drop the latest records; turn it on'),
	((SELECT relpersistence = 'u' FROM pg_class WHERE oid = 'drover_idempotency'::regclass),
		'drover_idempotency is unlogged, so a crash empties it; run ALTER TABLE drover_idempotency SET LOGGED')
) AS checks(unsafe, warning) WHERE unsafe`

// Check runs the store's statements on no rows, so that a missing table or
// right shows at start, and warns where a crash could drop records.
func (s *Store) Check(ctx context.Context) ([]string, error) {
	if err := s.send(ctx, claimSQL, &round{}, nil); err != nil {
		return nil, explain(err)
	}
	if _, err := s.guard.Exec(ctx, pruneSQL, 0); err != nil {
		return nil, explain(err)
	}
	rows, _ := s.guard.Query(ctx, warningsSQL) // rows carries the error
	warnings, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, explain(err)
	}
	return warnings, nil
}

const (
	loginRemedy = "the login was refused; correct the user and password"
	shapeRemedy = "the table drover_idempotency differs from pgstore.Schema; create it from that"
)

// setupRemedies are by SQLSTATE.
var setupRemedies = map[string]string{
	"28000": loginRemedy,
	"28P01": loginRemedy,
	"3D000": "there is no such database; correct its name",
	"42P01": "the table drover_idempotency is missing; apply pgstore.Schema (idempotency/pgstore/schema.sql), or correct search_path",
	"42703": shapeRemedy,
	"42P10": shapeRemedy,
	"42501": "the user lacks a right; GRANT SELECT, INSERT, UPDATE, DELETE ON drover_idempotency to it",
}

// explain names the store, and marks the errors that waiting cannot mend.
func explain(err error) error {
	var remedy string
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		remedy = setupRemedies[server.Code]
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		remedy = "the server's certificate is not trusted; check the host name, or name its CA in sslrootcert"
	}
	if remedy == "" {
		return fmt.Errorf("postgres: %w", err)
	}
	return fmt.Errorf("postgres: %w: %s: %w", idempotency.ErrSetup, remedy, err)
}
