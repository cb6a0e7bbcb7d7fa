-- What has been imported, so that it is not imported again once it is delivered or deleted.
CREATE TABLE import_marks (
    id      BLOB PRIMARY KEY, -- a salted hash
    expires INTEGER NOT NULL  -- the start of a day
) WITHOUT ROWID;
CREATE INDEX import_marks_by_expiry ON import_marks (expires);

-- Imports that have ended: 'original', or the digest of a SQLite database.
CREATE TABLE import_receipts (
    source TEXT PRIMARY KEY
) WITHOUT ROWID;
