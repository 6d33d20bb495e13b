-- Drover's idempotency records, stored format version 1.
CREATE TABLE IF NOT EXISTS drover_idempotency (
    scope       bytea       NOT NULL,
    key         bytea       NOT NULL,
    owner       text        NOT NULL, -- who wrote the row last
    claim_ends  timestamptz,          -- null once the key is released or done
    failures    bigint      NOT NULL,
    lapses      bigint      NOT NULL,
    strikes     bigint      NOT NULL,
    fingerprint bigint,               -- set once the key is done
    expires_at  timestamptz NOT NULL, -- from then on the row counts as absent
    PRIMARY KEY (scope, key)
);

CREATE INDEX IF NOT EXISTS drover_idempotency_expires_at ON drover_idempotency (expires_at);
