-- Accounts that have changed since usage was last brought up to date. An account's latest entry
-- outranks its row there. Only SQLite has rows here.
CREATE TABLE usage_log (
    id      INTEGER PRIMARY KEY,
    stamp   INTEGER NOT NULL, -- random
    entries BLOB NOT NULL
);
