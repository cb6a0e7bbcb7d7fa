CREATE TABLE devices (
    id               BLOB PRIMARY KEY,
    current_hash     BLOB NOT NULL,
    current_expires  INTEGER NOT NULL,
    previous_hash    BLOB NOT NULL,
    previous_expires INTEGER NOT NULL
) WITHOUT ROWID;

-- Most users have no row.
CREATE TABLE standings (
    id            BLOB PRIMARY KEY,
    blocked_until INTEGER NOT NULL DEFAULT 0,
    plus_until    INTEGER NOT NULL DEFAULT 0,
    access        INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX standings_by_block ON standings (blocked_until) WHERE blocked_until > 0;

CREATE TABLE vouchers (
    id      BLOB PRIMARY KEY,
    expires INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX vouchers_by_expiry ON vouchers (expires);

CREATE TABLE secrets (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) WITHOUT ROWID;
