-- In both tables, letters lists recipients with some of their sequences.

-- The batch that each peer has not answered. Those of peer 0 were answered, and could not be deleted.
DROP TABLE carrying;
CREATE TABLE cargoes (
    peer    INTEGER NOT NULL,
    sent    INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    letters BLOB
);

-- What has been deleted of a peer's mail while its receipt was pending.
CREATE TABLE removals (
    peer    INTEGER NOT NULL,
    letters BLOB NOT NULL
);
