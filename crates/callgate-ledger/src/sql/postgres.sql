-- The tables of sqlite.sql, which explains them, and what only several nodes need.
CREATE SCHEMA IF NOT EXISTS callgate;
SET LOCAL search_path = callgate;

CREATE TABLE format (version bigint NOT NULL);
INSERT INTO format VALUES (0);

CREATE TABLE records (seq bigint PRIMARY KEY, record text NOT NULL, signature bytea);
CREATE TABLE kept (LIKE records INCLUDING ALL);
CREATE TABLE landmarks (seq bigint PRIMARY KEY, digest text);

CREATE TABLE payloads (seq bigint PRIMARY KEY, follows bigint, sealed bytea NOT NULL);
ALTER TABLE payloads ALTER sealed SET STORAGE EXTERNAL;
CREATE INDEX ON payloads (follows) WHERE follows IS NOT NULL;

CREATE TABLE erased (last bigint PRIMARY KEY, first bigint NOT NULL, erasure bigint NOT NULL);
CREATE INDEX ON erased (erasure);

CREATE TABLE bundles (digest text PRIMARY KEY, source text NOT NULL);

CREATE TABLE tokens (
    id text PRIMARY KEY, hash bytea NOT NULL UNIQUE, agent text NOT NULL, "user" text, task text, expires bigint NOT NULL,
    revoked bigint NOT NULL, attributes text, rowid bigint GENERATED ALWAYS AS IDENTITY
);

CREATE TABLE operators (
    id text PRIMARY KEY, hash bytea NOT NULL UNIQUE, name text NOT NULL, role text NOT NULL, expires bigint NOT NULL,
    revoked bigint NOT NULL, rowid bigint GENERATED ALWAYS AS IDENTITY
);

CREATE TABLE states (
    key text COLLATE "C" PRIMARY KEY, agent text NOT NULL, "user" text, version bigint NOT NULL, session_ends bigint,
    sealed bytea NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE profiles (agent text PRIMARY KEY, sealed bytea NOT NULL);
CREATE TABLE freezes (key text COLLATE "C" PRIMARY KEY, sealed bytea NOT NULL);

CREATE TABLE approvals (
    seq bigint PRIMARY KEY, id text NOT NULL UNIQUE, session text NOT NULL, "user" text, call text NOT NULL,
    scope text NOT NULL, status text NOT NULL, live_until bigint NOT NULL, is_pass bigint NOT NULL, used_by bigint,
    sealed bytea NOT NULL
);
CREATE INDEX ON approvals (call, seq);
CREATE INDEX ON approvals (used_by) WHERE used_by IS NOT NULL;
CREATE INDEX ON approvals (live_until, seq) WHERE live_until > 0;
CREATE INDEX ON approvals (session, live_until) WHERE live_until > 0;

CREATE TABLE placeholders (
    session text NOT NULL, placeholder text NOT NULL, origin text NOT NULL, issued bigint NOT NULL, sealed bytea NOT NULL,
    PRIMARY KEY (session, placeholder, origin)
);
CREATE INDEX ON placeholders (session, origin) WHERE origin != '';

CREATE TABLE secrets (name text PRIMARY KEY, sealed bytea NOT NULL);
CREATE TABLE notes (name text PRIMARY KEY, value bigint NOT NULL);
CREATE TABLE node (id text NOT NULL, key text NOT NULL, secret text NOT NULL, epoch bigint NOT NULL);

-- One row: the log's secret under the operator's passphrase, and the signing key's seed under that secret.
CREATE TABLE keys (salt bytea NOT NULL, locked bytea NOT NULL, seed bytea NOT NULL);

-- Sign-ins to the console, which every node must know.
CREATE TABLE visits (key text PRIMARY KEY, ends bigint NOT NULL, sealed bytea NOT NULL);

CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE 'records cannot be changed'; END $$;

-- Unless the newest record is a `prune` that covers them.
CREATE FUNCTION refuse_unless_pruned() RETURNS trigger LANGUAGE plpgsql SET search_path = callgate AS $$
DECLARE newest json := (SELECT record FROM records ORDER BY seq DESC LIMIT 1)::json;
BEGIN
    IF EXISTS (
        SELECT FROM gone WHERE newest ->> 'kind' IS DISTINCT FROM 'prune' OR seq > (newest -> 'body' ->> 'seq')::bigint
            OR TG_TABLE_NAME = 'kept' AND seq IN (SELECT (json_array_elements(newest -> 'body' -> 'kept') ->> 'seq')::bigint)
    ) THEN RAISE 'records cannot be deleted'; END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER not_changed BEFORE UPDATE OR TRUNCATE ON records EXECUTE FUNCTION refuse();
CREATE TRIGGER not_changed BEFORE UPDATE OR TRUNCATE ON kept EXECUTE FUNCTION refuse();
CREATE TRIGGER not_deleted AFTER DELETE ON records REFERENCING OLD TABLE AS gone EXECUTE FUNCTION refuse_unless_pruned();
CREATE TRIGGER not_deleted AFTER DELETE ON kept REFERENCING OLD TABLE AS gone EXECUTE FUNCTION refuse_unless_pruned();
