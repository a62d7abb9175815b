-- Bodies are JSON kept as text: jsonb would reorder keys, which prompt caching depends on, and refuses \u0000.

CREATE TABLE ethos.format (version integer NOT NULL);
INSERT INTO ethos.format VALUES (0);

-- No column that a turn changes is indexed, so a turn's updates touch no index.
CREATE TABLE ethos.sessions (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id text NOT NULL UNIQUE,
    tenant text,
    parent text,
    created timestamptz,
    updated timestamptz,
    last_seq bigint NOT NULL DEFAULT 0,
    message_count integer NOT NULL DEFAULT 0,
    mid_turn boolean NOT NULL DEFAULT false,
    state text NOT NULL DEFAULT '{}',
    -- The lease: its fencing token, its holder, and how many of the holder's batches are in.
    token bigint NOT NULL DEFAULT 0,
    claim uuid,
    expires timestamptz,
    writes bigint NOT NULL DEFAULT 0,
    -- The waiter whose turn is next, so that a busy holder cannot starve other workers.
    next_claim uuid,
    next_expires timestamptz
) WITH (fillfactor = 80);
CREATE INDEX ON ethos.sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX ON ethos.sessions (left(tenant, 200)) WHERE tenant IS NOT NULL;

CREATE TABLE ethos.events (
    position bigint PRIMARY KEY,
    session bigint NOT NULL,
    seq bigint NOT NULL,
    turn text NOT NULL,
    type text NOT NULL,
    audience text NOT NULL,
    sender text,
    body text NOT NULL,
    UNIQUE (session, seq)
);
CREATE INDEX ON ethos.events (left(sender, 200)) WHERE sender IS NOT NULL;

CREATE TABLE ethos.messages (
    session bigint NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    turn text,
    words text[] COLLATE "C",
    body text NOT NULL,
    PRIMARY KEY (session, id)
);
CREATE INDEX ON ethos.messages USING gin (words) WHERE words IS NOT NULL;

CREATE TABLE ethos.keys (session bigint, digest uuid, key text NOT NULL, turn text NOT NULL, PRIMARY KEY (session, digest));

CREATE TABLE ethos.signals (
    id bigint GENERATED ALWAYS AS IDENTITY,
    session bigint,
    nonce uuid,
    claim uuid NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (session, nonce)
);

CREATE TABLE ethos.notes (
    digest uuid,
    id bigint GENERATED ALWAYS AS IDENTITY,
    nonce uuid,
    personality text NOT NULL,
    tenant text,
    sender text,
    session text,
    text text NOT NULL,
    PRIMARY KEY (digest, id)
);
CREATE INDEX ON ethos.notes (session) WHERE session IS NOT NULL;
CREATE INDEX ON ethos.notes (left(sender, 200)) WHERE sender IS NOT NULL;

-- Writers of the log take turns, and keep this lock until they commit. Positions therefore rise in commit order,
-- and a reader's cursor cannot pass one that is still to come.
CREATE FUNCTION ethos.lock_log() RETURNS void LANGUAGE sql AS $$ SELECT pg_advisory_xact_lock(1163151443, 1) $$;

CREATE FUNCTION ethos.head() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT coalesce(max(position), 0) FROM ethos.events);
END $$;

-- Nobody could renew while the server was down, so every lease gets one more term after a start.
CREATE FUNCTION ethos.is_held(s ethos.sessions, seconds float8) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT s.claim IS NOT NULL AND now() < greatest(s.expires, pg_postmaster_start_time() + seconds * interval '1 s')
$$;

CREATE FUNCTION ethos.acquire(_id text, _tenant text, _parent text, _claim uuid, seconds float8)
RETURNS ethos.sessions LANGUAGE plpgsql AS $$
DECLARE
    s ethos.sessions;
    behind boolean;
BEGIN
    SELECT * INTO s FROM ethos.sessions WHERE id = _id FOR UPDATE;
    IF NOT FOUND THEN
        INSERT INTO ethos.sessions (id, tenant, parent) VALUES (_id, _tenant, _parent) ON CONFLICT DO NOTHING;
        SELECT * INTO s FROM ethos.sessions WHERE id = _id FOR UPDATE;
    END IF;
    IF s.tenant IS DISTINCT FROM _tenant OR s.claim = _claim THEN
        RETURN s;
    END IF;
    behind := coalesce(s.next_claim <> _claim AND s.next_expires > now(), false);
    IF behind OR ethos.is_held(s, seconds) THEN
        -- A place in line is not worth a disk flush, during which the holder could not renew.
        SET LOCAL synchronous_commit = off;
        UPDATE ethos.sessions SET next_claim = _claim, next_expires = now() + interval '2 s'
        WHERE number = s.number AND NOT behind;
        RETURN s;
    END IF;
    IF s.claim IS NOT NULL THEN
        DELETE FROM ethos.signals WHERE session = s.number;
        PERFORM pg_notify('ethos_claim', s.claim::text);
    END IF;
    UPDATE ethos.sessions
    SET token = token + 1, claim = _claim, expires = clock_timestamp() + seconds * interval '1 s', writes = 0,
        next_claim = NULL, next_expires = NULL
    WHERE number = s.number RETURNING * INTO s;
    RETURN s;
END $$;

-- Gives up the session, or the place in line for it.
CREATE FUNCTION ethos.release(_id text, _claim uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s ethos.sessions;
BEGIN
    UPDATE ethos.sessions SET claim = nullif(claim, _claim), next_claim = nullif(next_claim, _claim)
    WHERE id = _id AND _claim IN (claim, next_claim) RETURNING * INTO s;
    IF FOUND AND s.claim IS NULL THEN
        DELETE FROM ethos.signals WHERE session = s.number;
        IF s.next_claim IS NOT NULL THEN
            PERFORM pg_notify('ethos_release', s.number::text);
        END IF;
    END IF;
END $$;

-- Takes the session from whoever holds it.
CREATE FUNCTION ethos.revoke(_number bigint) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify('ethos_claim', claim::text) FROM ethos.sessions
    WHERE number = _number AND claim IS NOT NULL FOR UPDATE;
    UPDATE ethos.sessions SET token = token + 1, claim = NULL WHERE number = _number;
    DELETE FROM ethos.signals WHERE session = _number;
$$;

-- The row lock makes a session's signals commit in the order of their ids.
CREATE FUNCTION ethos.post(_id text, _nonce uuid, _body text, seconds float8) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    s ethos.sessions;
BEGIN
    SELECT * INTO s FROM ethos.sessions WHERE id = _id FOR UPDATE;
    IF NOT ethos.is_held(s, seconds) THEN
        RETURN false;
    END IF;
    INSERT INTO ethos.signals (session, nonce, claim, body) VALUES (s.number, _nonce, s.claim, _body)
    ON CONFLICT DO NOTHING;
    PERFORM pg_notify('ethos_claim', s.claim::text);
    RETURN true;
END $$;

-- The caller has locked the log. Only an event that is being restored comes with a position.
CREATE FUNCTION ethos.add_rows(batch jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    head bigint;
BEGIN
    IF batch->'events' <> '[]' THEN
        head := ethos.head();
        INSERT INTO ethos.events
        SELECT coalesce(e.position, head + row_number() OVER ()), session, seq, turn, type, audience, sender, body
        FROM jsonb_populate_recordset(NULL::ethos.events, batch->'events') AS e;
    END IF;
    IF batch->'messages' <> '[]' THEN
        INSERT INTO ethos.messages (session, turn, words, body)
        SELECT * FROM jsonb_to_recordset(batch->'messages') AS m (session bigint, turn text, words text[], body text);
    END IF;
    IF batch->'keys' <> '[]' THEN
        INSERT INTO ethos.keys
        SELECT * FROM jsonb_to_recordset(batch->'keys') AS k (session bigint, digest uuid, key text, turn text)
        ON CONFLICT (session, digest) DO UPDATE SET turn = excluded.turn;
    END IF;
END $$;

-- For each batch, whether its lease still stands. One that is in already, its reply having been lost, is skipped.
CREATE FUNCTION ethos.append(document jsonb, seconds float8) RETURNS SETOF boolean LANGUAGE plpgsql AS $$
DECLARE
    batch jsonb;
BEGIN
    PERFORM ethos.lock_log();
    FOR batch IN SELECT jsonb_array_elements(document->'batches') LOOP
        UPDATE ethos.sessions SET
            expires = clock_timestamp() + seconds * interval '1 s',
            writes = (batch->>'write')::bigint,
            message_count = message_count + jsonb_array_length(batch->'messages'),
            state = coalesce(batch->>'state', state),
            created = coalesce(created, (batch->>'created')::timestamptz),
            updated = coalesce((batch->>'updated')::timestamptz, updated),
            last_seq = coalesce((batch#>>'{events,-1,seq}')::bigint, last_seq),
            mid_turn = coalesce(batch#>>'{events,-1,type}' <> 'turn_end', mid_turn)
        WHERE number = (batch->>'session')::bigint AND claim = (batch->>'claim')::uuid
            AND writes < (batch->>'write')::bigint;
        IF FOUND THEN
            PERFORM ethos.add_rows(batch);
            RETURN NEXT true;
        ELSE
            RETURN NEXT EXISTS (
                SELECT FROM ethos.sessions WHERE number = (batch->>'session')::bigint AND claim = (batch->>'claim')::uuid
            );
        END IF;
    END LOOP;
    PERFORM pg_notify('ethos_head', ethos.head()::text);
END $$;

CREATE FUNCTION ethos.add_notes(document jsonb, _nonce uuid) RETURNS void LANGUAGE sql AS $$
    INSERT INTO ethos.notes (nonce, digest, personality, tenant, sender, session, text)
    SELECT _nonce, * FROM jsonb_to_recordset(document->'notes')
        AS n (digest uuid, personality text, tenant text, sender text, session text, text text)
$$;

CREATE FUNCTION ethos.write_note(_digest uuid, _nonce uuid, document jsonb, keep_old boolean)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1163151444, hashtext(_digest::text));
    IF NOT EXISTS (SELECT FROM ethos.notes WHERE digest = _digest AND nonce = _nonce) THEN
        DELETE FROM ethos.notes WHERE digest = _digest AND NOT keep_old;
        PERFORM ethos.add_notes(document, _nonce);
    END IF;
END $$;
