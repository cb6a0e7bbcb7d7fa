-- The relays that this one is bridged to. Number 0 is this one: its known_version is that of its
-- own claims, and whoever changes homes or carrying locks it first.
CREATE TABLE peers (
    number         INTEGER PRIMARY KEY,
    public_key     BLOB UNIQUE,
    known_version  INTEGER NOT NULL DEFAULT 0,
    node           INTEGER NOT NULL DEFAULT 0, -- which sends to the peer
    node_until     INTEGER NOT NULL DEFAULT 0
);
INSERT INTO peers (number) VALUES (0);

-- The tags of the queues whose front is on its way to a peer.
CREATE TABLE carrying (
    peer    INTEGER PRIMARY KEY,
    expires INTEGER NOT NULL,
    tags    BLOB NOT NULL
);

-- The last batch from each peer, until the peer has deleted its copy.
CREATE TABLE receipts (
    peer    INTEGER PRIMARY KEY,
    turn    INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    letters BLOB
);

CREATE TABLE homes (
    tag           BLOB PRIMARY KEY,
    peer          INTEGER NOT NULL,
    id            BLOB, -- of a user who has logged in here
    stamp         INTEGER NOT NULL,
    lapses        INTEGER NOT NULL,
    blocked_until INTEGER NOT NULL,
    version       INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX homes_by_version ON homes (peer, version);
CREATE INDEX homes_by_lapse ON homes (lapses);
CREATE INDEX homes_by_block ON homes (blocked_until) WHERE blocked_until > 0;
