CREATE TABLE records (
    seq INTEGER PRIMARY KEY,
    record TEXT NOT NULL,
    signature BLOB
) STRICT;

CREATE TRIGGER records_are_not_updated BEFORE UPDATE ON records
BEGIN SELECT RAISE(ABORT, 'records cannot be changed'); END;

-- Unless the newest record is a `prune` that covers them.
CREATE TRIGGER records_are_not_deleted BEFORE DELETE ON records
WHEN NOT ifnull((
    SELECT old.seq < seq AND record ->> 'kind' = 'prune' AND old.seq <= record ->> '$.body.seq'
    FROM records ORDER BY seq DESC LIMIT 1
), 0)
BEGIN SELECT RAISE(ABORT, 'records cannot be deleted'); END;

-- The `key` records, and with their `digest` the `bundle` records.
CREATE TABLE landmarks (
    seq INTEGER PRIMARY KEY,
    digest TEXT
) STRICT;

-- The records that outlived pruning.
CREATE TABLE kept (
    seq INTEGER PRIMARY KEY,
    record TEXT NOT NULL,
    signature BLOB
) STRICT;

CREATE TRIGGER kept_records_are_not_updated BEFORE UPDATE ON kept
BEGIN SELECT RAISE(ABORT, 'records cannot be changed'); END;

CREATE TRIGGER kept_records_are_not_deleted BEFORE DELETE ON kept
WHEN NOT ifnull((
    SELECT record ->> 'kind' = 'prune' AND old.seq NOT IN (SELECT value ->> 'seq' FROM json_each(record, '$.body.kept'))
    FROM records ORDER BY seq DESC LIMIT 1
), 0)
BEGIN SELECT RAISE(ABORT, 'records cannot be deleted'); END;

-- `follows` is the decision of an outcome or a vote, or the question of an exchange, with whose payload theirs is erased.
CREATE TABLE payloads (
    seq INTEGER PRIMARY KEY,
    follows INTEGER,
    sealed BLOB NOT NULL
) STRICT;

CREATE INDEX payloads_by_decision ON payloads (follows) WHERE follows IS NOT NULL;

-- The ranges that `erasure` records list. No two overlap.
CREATE TABLE erased (
    last INTEGER PRIMARY KEY,
    first INTEGER NOT NULL,
    erasure INTEGER NOT NULL
) STRICT;

CREATE TABLE bundles (
    digest TEXT PRIMARY KEY,
    source TEXT NOT NULL
) STRICT;

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    user TEXT,
    task TEXT,
    expires INTEGER NOT NULL,
    revoked INTEGER NOT NULL DEFAULT 0,
    attributes TEXT
) STRICT;

CREATE TABLE operators (
    id TEXT PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    expires INTEGER NOT NULL,
    revoked INTEGER NOT NULL
) STRICT;

-- What is remembered of each caller, under its session's pseudonym. Here and below, `user` is a pseudonym too.
CREATE TABLE states (
    key TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    user TEXT,
    version INTEGER NOT NULL,
    session_ends INTEGER,
    sealed BLOB NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE profiles (
    agent TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT;

CREATE TABLE freezes (
    key TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT;

-- `seq` is the decision that opened the request, and `used_by` the one that spent it. `live_until` is 0 once it can let no
-- call run.
CREATE TABLE approvals (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    session TEXT NOT NULL,
    user TEXT,
    call TEXT NOT NULL,
    scope TEXT NOT NULL,
    status TEXT NOT NULL,
    live_until INTEGER NOT NULL,
    is_pass INTEGER NOT NULL,
    used_by INTEGER,
    sealed BLOB NOT NULL
) STRICT;

CREATE INDEX approvals_by_call ON approvals (call);
CREATE INDEX used_approvals ON approvals (used_by) WHERE used_by IS NOT NULL;
CREATE INDEX live_approvals ON approvals (live_until) WHERE live_until > 0;
-- Each call of a caller who waits for an approval counts its requests, which this does without reading them.
CREATE INDEX live_approvals_by_session ON approvals (session, live_until, status, is_pass) WHERE live_until > 0;

-- Masked values, once for each file that they were read from.
CREATE TABLE placeholders (
    session TEXT NOT NULL,
    placeholder TEXT NOT NULL,
    origin TEXT NOT NULL,
    issued INTEGER NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (session, placeholder, origin)
) STRICT, WITHOUT ROWID;

CREATE INDEX placeholders_by_origin ON placeholders (session, origin) WHERE origin != '';

-- Credentials that the gateway obtained for its upstreams.
CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
) STRICT;

-- What the processes' upkeep remembers, such as when it last ran.
CREATE TABLE notes (
    name TEXT PRIMARY KEY,
    value INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- One row. `key` is the id of the key that signs, and `secret` the mark of `secret.key`. `epoch` rises whenever
-- something that processes keep in memory goes out of date.
CREATE TABLE node (
    id TEXT NOT NULL,
    key TEXT NOT NULL,
    secret TEXT NOT NULL,
    epoch INTEGER NOT NULL
) STRICT;
