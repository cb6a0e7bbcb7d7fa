-- One row. Whoever changes a table of this file locks it first.
CREATE TABLE totals (
    used        INTEGER NOT NULL,
    last_seq    INTEGER NOT NULL,
    last_parcel INTEGER NOT NULL,
    trash       INTEGER NOT NULL -- its weight
);
INSERT INTO totals VALUES (0, 0, 0, 0);

-- Letters of one recipient from one commit. Nukes and claims are parcels of one.
CREATE TABLE parcels (
    id        INTEGER PRIMARY KEY,
    queue     INTEGER NOT NULL, -- the recipient's account in usage
    first_seq INTEGER NOT NULL,
    kind      INTEGER NOT NULL,
    weight    INTEGER NOT NULL,
    expires   INTEGER NOT NULL, -- when its first letter does
    attempts  INTEGER NOT NULL DEFAULT 0, -- to deliver an inline letter
    due       INTEGER NOT NULL DEFAULT 0,
    tag       BLOB, -- a nuke's share, or a claim's message id
    recipient BLOB NOT NULL,
    letters   BLOB NOT NULL
);
CREATE INDEX parcels_by_expiry ON parcels (expires);
CREATE INDEX parcels_by_tag ON parcels (queue, tag) WHERE kind > 0;

-- The parcels of each queue, in order. A parcel in trash has no label.
CREATE TABLE labels (
    queue            INTEGER NOT NULL,
    first_seq        INTEGER NOT NULL,
    parcel           INTEGER NOT NULL,
    last_seq         INTEGER NOT NULL,
    kind             INTEGER NOT NULL,
    weight           INTEGER NOT NULL,
    expires          INTEGER NOT NULL,
    notifiable_until INTEGER NOT NULL,
    PRIMARY KEY (queue, first_seq, parcel)
) WITHOUT ROWID;

CREATE TABLE trash (
    id     INTEGER PRIMARY KEY,
    weight INTEGER NOT NULL
);

-- What waits in each share and queue, and from each payer. An empty account has no row.
CREATE TABLE usage (
    account  INTEGER PRIMARY KEY,
    messages INTEGER NOT NULL,
    bytes    INTEGER NOT NULL,
    last_seq INTEGER NOT NULL -- of a queue: no letter in it is later
);

-- Files, and the envelopes of broadcasts.
CREATE TABLE bodies (
    id             BLOB PRIMARY KEY,
    is_file        INTEGER NOT NULL,
    account        INTEGER NOT NULL, -- which is charged size
    size           INTEGER NOT NULL,
    footprint      INTEGER NOT NULL, -- its part of totals.used
    claims         INTEGER NOT NULL,
    reserved_until INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX bodies_unclaimed ON bodies (reserved_until) WHERE claims = 0;

CREATE TABLE envelopes (
    body     BLOB PRIMARY KEY,
    envelope BLOB NOT NULL
);
