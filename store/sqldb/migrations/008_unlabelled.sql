-- While this has its one row, a parcel after that one may have neither a label nor a row in trash.
-- The relay then holds its label in memory, and makes it again after a crash. Only SQLite has the row.
CREATE TABLE unlabelled (
    after_parcel INTEGER NOT NULL
);
