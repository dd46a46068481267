-- A segment is indexed from its start up to the record `done`, of which `mark` is a keyed hash. Times are milliseconds.
CREATE TABLE segments (
    segment INTEGER PRIMARY KEY,
    done INTEGER NOT NULL,
    mark INTEGER,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL
) STRICT;

-- Clocks step backward, so a time cannot be found by bisection.
CREATE TABLE runs (
    run INTEGER PRIMARY KEY,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL
) STRICT;

-- The segment comes first, so that indexing touches only the end of the table however long the log is.
CREATE TABLE postings (
    segment INTEGER NOT NULL,
    term INTEGER NOT NULL,
    places BLOB NOT NULL,
    PRIMARY KEY (segment, term)
) STRICT, WITHOUT ROWID;

CREATE TABLE outcomes (
    decision INTEGER PRIMARY KEY,
    seq INTEGER NOT NULL
) STRICT;

-- What each segment adds to each hour. A maximum cannot be subtracted, so `totals` is made from these again.
CREATE TABLE shares (
    segment INTEGER NOT NULL,
    facet INTEGER NOT NULL,
    hour INTEGER NOT NULL,
    name TEXT NOT NULL,
    allow INTEGER NOT NULL,
    deny INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    last INTEGER NOT NULL,
    scored INTEGER NOT NULL,
    risk_sum INTEGER NOT NULL,
    risk_max INTEGER NOT NULL,
    PRIMARY KEY (segment, facet, hour, name)
) STRICT, WITHOUT ROWID;

-- The decisions of the `width` hours from `hour` on.
CREATE TABLE totals (
    width INTEGER NOT NULL,
    facet INTEGER NOT NULL,
    hour INTEGER NOT NULL,
    name TEXT NOT NULL,
    allow INTEGER NOT NULL,
    deny INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    last INTEGER NOT NULL,
    scored INTEGER NOT NULL,
    risk_sum INTEGER NOT NULL,
    risk_max INTEGER NOT NULL,
    PRIMARY KEY (width, facet, hour, name)
) STRICT, WITHOUT ROWID;

-- One row: the newest erasure of another node's that this index has followed.
CREATE TABLE followed (erasure INTEGER NOT NULL) STRICT;
INSERT INTO followed VALUES (0);
