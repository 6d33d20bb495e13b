package pgstore

// Each call is one upsert, which locks its rows in the order of scope and key,
// so two batches cannot deadlock. It returns the rows that it wrote and those
// that were done already.
//
// "batch" has the claims, and what the table held for each when the statement
// began. That spares done keys a lock and a write. Who may write is decided
// under the lock, by the latest row, r, and the one offered, excluded.
const (
	upsert = `
WITH batch AS (
	SELECT c.*, seen.owner AS seen_owner, seen.fingerprint AS seen_done
	FROM unnest($1::bytea[], $2::bytea[], $3::text[], $4::bigint[], $5::bigint[], $6::bigint[],
		$7::bigint[], $8::bigint[], $9::bigint[])
		AS c(scope, key, owner, fingerprint, ttl, retention, failures, lapses, strikes)
	LEFT JOIN LATERAL (
		SELECT owner, fingerprint FROM drover_idempotency
		WHERE scope = c.scope AND key = c.key AND expires_at > now() LIMIT 1
	) seen ON true
), written AS (
	INSERT INTO drover_idempotency AS r
		(scope, key, owner, claim_ends, failures, lapses, strikes, fingerprint, expires_at)`

	onConflict = `
	ORDER BY scope, key
	ON CONFLICT (scope, key) DO UPDATE SET claim_ends = excluded.claim_ends,`

	asOffered = `
		owner = excluded.owner, fingerprint = NULL, expires_at = excluded.expires_at,
		failures = excluded.failures, lapses = excluded.lapses, strikes = excluded.strikes`

	answer = `
	RETURNING scope, key, failures, lapses, strikes, fingerprint
)
SELECT * FROM written
UNION ALL SELECT scope, key, 0, 0, 0, seen_done FROM batch WHERE seen_done IS NOT NULL`

	// after, followed by a number of microseconds, is a time from now.
	after = `now() + interval '1 microsecond' * `

	// What r can be.
	gone     = `r.expires_at <= now()`
	finished = `(r.fingerprint IS NOT NULL AND r.expires_at > now())`
	ours     = `(r.claim_ends IS NOT NULL AND r.owner = excluded.owner)`
	theirs   = `(r.claim_ends IS NOT NULL AND r.owner <> excluded.owner)`
)

const claimSQL = upsert + `
	SELECT scope, key, owner, ` + after + `ttl, 0, 0, 0, NULL::bigint, ` + after + `greatest(ttl, retention)
	FROM batch WHERE seen_done IS NULL` + onConflict + `
		owner = excluded.owner, fingerprint = NULL, expires_at = excluded.expires_at,
		failures = CASE WHEN ` + gone + ` THEN 0 ELSE r.failures END,
		strikes = CASE WHEN ` + gone + ` THEN 0 ELSE r.strikes END,
		lapses = CASE WHEN ` + gone + ` THEN 0 WHEN ` + theirs + ` THEN r.lapses + 1 ELSE r.lapses END
	WHERE NOT ` + finished + ` AND NOT (` + theirs + ` AND r.claim_ends > now())` + answer

const renewSQL = upsert + `
	SELECT scope, key, owner, ` + after + `ttl, failures, lapses, strikes, NULL::bigint, ` + after + `greatest(ttl, retention)
	FROM batch WHERE seen_done IS NULL` + onConflict + asOffered + `
	WHERE ` + gone + ` OR ` + ours + answer

const releaseSQL = upsert + `
	SELECT scope, key, owner, NULL::timestamptz, failures, lapses, strikes, NULL::bigint, ` + after + `retention
	FROM batch WHERE seen_done IS NULL AND seen_owner = owner` + onConflict + asOffered + `
	WHERE ` + ours + answer

// A row that was finished since the statement began is written back as it is,
// so that it too is reported as done.
const completeSQL = upsert + `
	SELECT scope, key, owner, NULL::timestamptz, 0, 0, 0, fingerprint, ` + after + `retention
	FROM batch WHERE seen_done IS NULL` + onConflict + `
		owner = CASE WHEN ` + finished + ` THEN r.owner ELSE excluded.owner END,
		fingerprint = CASE WHEN ` + finished + ` THEN r.fingerprint ELSE excluded.fingerprint END,
		expires_at = CASE WHEN ` + finished + ` THEN r.expires_at ELSE excluded.expires_at END
	WHERE ` + gone + ` OR NOT ` + theirs + answer

// fenceSQL records one key as done. Unless the claim is still its owner's, the
// cast fails, which stops the COMMIT that is sent along with it.
const fenceSQL = `
WITH done AS (
	UPDATE drover_idempotency
	SET claim_ends = NULL, fingerprint = $4, expires_at = statement_timestamp() + interval '1 microsecond' * $5::bigint
	WHERE scope = $1 AND key = $2 AND owner = $3 AND claim_ends IS NOT NULL
	RETURNING 1
)
SELECT CAST(CASE count(*) WHEN 1 THEN '1' ELSE '` + notHeld + `' END AS int) FROM done`

const notHeld = "drover: the claim is no longer held"

// pruneSQL waits for no lock, so any number of workers can run it at once.
const pruneSQL = `
DELETE FROM drover_idempotency WHERE ctid = ANY (ARRAY(
	SELECT ctid FROM drover_idempotency WHERE expires_at <= now()
	ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED
)) AND expires_at <= now()`
