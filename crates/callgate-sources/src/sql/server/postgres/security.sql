-- For each table in $1: whether the account's policies, or a view that reads the setting $2, filter it; and whether a view
-- reaches a secured table with its owner's rights instead.
WITH RECURSIVE reached (name, relation, as_owner) AS (
    SELECT name, to_regclass('"' || replace(replace(name, '"', '""'), '.', '"."') || '"')::oid, false
    FROM unnest($1::text[]) AS name
    UNION
    SELECT name, refobjid, as_owner OR NOT EXISTS (
        SELECT FROM pg_options_to_table(reloptions)
        WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::boolean END)
    FROM reached
    JOIN pg_catalog.pg_class c ON c.oid = relation
    JOIN pg_catalog.pg_rewrite r ON ev_class = c.oid
    JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_rewrite'::regclass AND objid = r.oid
        AND refclassid = 'pg_catalog.pg_class'::regclass AND refobjid <> c.oid
)
SELECT name, CASE
    WHEN bool_or(relkind = 'v' AND strpos(pg_get_viewdef(c.oid), $2) > 0) THEN 'secured'
    WHEN bool_or(relrowsecurity AND as_owner) THEN 'bypassed'
    WHEN bool_or(row_security_active(c.oid)) THEN 'secured'
    ELSE 'open' END
FROM reached LEFT JOIN pg_catalog.pg_class c ON c.oid = relation
GROUP BY name
