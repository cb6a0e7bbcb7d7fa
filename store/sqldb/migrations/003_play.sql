-- Whoever changes purchases, stories, reactions or budgets locks totals first.
CREATE TABLE purchases (
    id      BLOB PRIMARY KEY, -- the hash of the token
    owner   BLOB, -- NULL once it is revoked
    expires INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX purchases_by_owner ON purchases (owner);
CREATE INDEX purchases_by_expiry ON purchases (expires);

CREATE TABLE certificates (
    id          BLOB PRIMARY KEY,
    client_type TEXT NOT NULL,
    issued      INTEGER NOT NULL,
    expires     INTEGER NOT NULL,
    signature   BLOB NOT NULL,
    relay_key   BLOB NOT NULL
) WITHOUT ROWID;
CREATE INDEX certificates_by_expiry ON certificates (expires);

CREATE TABLE push_tokens (
    id      BLOB PRIMARY KEY,
    expires INTEGER NOT NULL,
    token   BLOB NOT NULL
);
CREATE INDEX push_tokens_by_expiry ON push_tokens (expires);

CREATE TABLE stories (
    place       INTEGER PRIMARY KEY, -- orders the stories of one second
    id          BLOB NOT NULL UNIQUE,
    author      BLOB NOT NULL,
    created     INTEGER NOT NULL,
    expires     INTEGER NOT NULL,
    bytes_used  INTEGER NOT NULL,
    spelled     INTEGER NOT NULL, -- the length in JSON of type, meta and ciphertext
    footprint   INTEGER NOT NULL, -- its part of totals.used, without body and reactions
    size        INTEGER NOT NULL, -- of the body
    body        BLOB, -- a claim on a row of bodies, or NULL
    story_type  BLOB NOT NULL,
    media_meta  BLOB NOT NULL,
    ciphertext  BLOB NOT NULL
);
-- It holds all that a feed chooses by, so that only the chosen stories are read.
CREATE INDEX stories_by_author ON stories (author, created, place, expires, id, bytes_used, spelled);
CREATE INDEX stories_by_expiry ON stories (expires);

CREATE TABLE reactions (
    story   BLOB NOT NULL,
    reactor BLOB NOT NULL,
    id      BLOB NOT NULL,
    emoji   BLOB NOT NULL,
    created INTEGER NOT NULL,
    PRIMARY KEY (story, reactor)
) WITHOUT ROWID;
CREATE INDEX reactions_by_reactor ON reactions (reactor);

CREATE TABLE budgets (
    id      BLOB PRIMARY KEY,
    used    INTEGER NOT NULL,
    expires INTEGER NOT NULL -- the end of its week
) WITHOUT ROWID;
CREATE INDEX budgets_by_expiry ON budgets (expires);
