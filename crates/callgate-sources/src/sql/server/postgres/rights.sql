-- Everything by which the account could change data or schema, or run programs: the remedy, and what it takes away.
WITH me AS (
    SELECT oid, rolname, rolsuper FROM pg_catalog.pg_roles WHERE rolname = session_user
), mine AS (
    -- Also roles that it does not inherit from, since it can become them. Of a superuser, one line says it all.
    SELECT r.* FROM pg_catalog.pg_roles r, me
    WHERE r.oid = me.oid OR (NOT me.rolsuper AND pg_has_role(me.oid, r.oid, 'MEMBER'))
), relations AS (
    SELECT c.oid, relkind, relowner, relacl, format('%I.%I', nspname, relname) AS name
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    -- Everybody may update pg_settings, which is the same as SET.
    WHERE relpersistence <> 't' AND c.oid <> 'pg_catalog.pg_settings'::regclass
), objects (name, columns, owner, acl, writes, note) AS (
    SELECT 'TABLE ' || name, '', relowner, relacl, '{INSERT,UPDATE,DELETE,TRUNCATE,TRIGGER}'::text[], ''
    FROM relations WHERE relkind <> 'S'
    UNION ALL
    SELECT 'TABLE ' || name, format(' (%I)', attname), relowner, attacl, '{INSERT,UPDATE}', ''
    FROM relations r JOIN pg_catalog.pg_attribute ON attrelid = r.oid WHERE attacl IS NOT NULL AND NOT attisdropped
    UNION ALL
    SELECT 'SEQUENCE ' || name, '', relowner, relacl, '{USAGE,UPDATE}', '' FROM relations WHERE relkind = 'S'
    UNION ALL
    SELECT format('SCHEMA %I', nspname), '', nspowner, nspacl, '{CREATE}', '' FROM pg_catalog.pg_namespace
    UNION ALL
    SELECT format('DATABASE %I', datname), '', datdba, datacl, '{CREATE}', ''
    FROM pg_catalog.pg_database WHERE datname = current_database()
    UNION ALL
    SELECT 'LARGE OBJECT ' || oid, '', lomowner, lomacl, '{UPDATE}', ''
    FROM pg_catalog.pg_largeobject_metadata WHERE lomacl IS NOT NULL
    UNION ALL
    SELECT format('FOREIGN DATA WRAPPER %I', fdwname), '', fdwowner, fdwacl, '{USAGE}', ''
    FROM pg_catalog.pg_foreign_data_wrapper
    UNION ALL
    SELECT format('ROUTINE %I.%I(%s)', nspname, proname, pg_get_function_identity_arguments(p.oid)), '', proowner,
        coalesce(proacl, acldefault('f', proowner)), '{EXECUTE}',
        CASE WHEN prosecdef THEN ', which runs with its owner''s rights; if it only reads, declare it STABLE instead' END
    FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
    WHERE (prosecdef AND provolatile = 'v' AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype))
        OR (proacl IS NOT NULL AND proname ~ '^(lo_(im|ex)port|pg_file_(write|rename|unlink)|dblink_connect_u)$')
), granted AS (
    SELECT name, note, owner, grantor, grantee, bool_or(is_grantable) AS passed_on,
        string_agg(privilege_type || columns, ', ' ORDER BY privilege_type, columns) AS rights
    FROM objects, aclexplode(acl)
    WHERE privilege_type = ANY (writes) AND grantee <> owner AND (grantee = 0 OR grantee IN (SELECT oid FROM mine))
    GROUP BY name, note, owner, grantor, grantee
), found (holder, remedy, what) AS (
    -- Only its grantor can revoke a grant, and a superuser acts as the owner.
    SELECT grantee,
        format(CASE WHEN grantor = owner THEN '%2$s' ELSE 'SET ROLE %s; %s; RESET ROLE' END, grantor::regrole,
            format('REVOKE %s ON %s FROM %s%s', rights, name,
                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                CASE WHEN passed_on THEN ' CASCADE' END)),
        format('has %s on %s%s', rights, name, note)
    FROM granted
    UNION ALL
    SELECT oid, format('ALTER ROLE %I NO%s', rolname, attribute), 'has the attribute ' || attribute
    FROM mine, LATERAL (VALUES ('SUPERUSER', rolsuper), ('CREATEROLE', rolcreaterole), ('CREATEDB', rolcreatedb),
        ('REPLICATION', rolreplication)) AS attributes (attribute, is_set)
    WHERE is_set
    UNION ALL
    SELECT oid, NULL, 'is a predefined role that can write' FROM mine
    WHERE rolname IN ('pg_write_all_data', 'pg_write_server_files', 'pg_execute_server_program', 'pg_create_subscription')
    UNION ALL
    -- Role 10 is the superuser that the cluster was made with.
    SELECT refobjid, format('REASSIGN OWNED BY %s TO %s', refobjid::regrole, 10::regrole),
        'owns ' || min(pg_describe_object(classid, objid, 0))
    FROM pg_catalog.pg_shdepend
    WHERE deptype = 'o' AND refobjid IN (SELECT oid FROM mine)
        AND dbid IN (0, (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()))
        AND classid NOT IN ('pg_catalog.pg_default_acl'::regclass, 'pg_catalog.pg_user_mapping'::regclass)
        AND (classid <> 'pg_catalog.pg_class'::regclass OR objid IN (SELECT oid FROM relations))
    GROUP BY refobjid
)
SELECT remedy, CASE holder WHEN 0 THEN 'every account ' ELSE 'it ' END || what FROM found, me WHERE holder IN (0, me.oid)
UNION ALL
-- A role's rights may be needed by its other members, so the account leaves the role.
SELECT format('REVOKE %s FROM %I%s', roleid::regrole, rolname,
        CASE WHEN current_setting('server_version_num')::int >= 160000 THEN ' GRANTED BY ' || grantor::regrole END),
    min(format('it is a member of %s, which %s', holder::regrole, what))
FROM found, me, pg_catalog.pg_auth_members
WHERE member = me.oid AND holder NOT IN (0, me.oid) AND pg_has_role(roleid, holder, 'MEMBER')
GROUP BY 1
ORDER BY 1
