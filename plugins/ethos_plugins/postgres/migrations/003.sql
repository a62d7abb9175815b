-- A turn's events follow its start without a break, so this finds them all, at the price of one entry for each turn.
CREATE INDEX events_by_turn ON ethos.events (turn) WHERE type = 'turn_start';

-- A row for each turn, under the position of its start, so that turns can be chosen without reading the log.
CREATE TABLE ethos.turns (
    position bigint PRIMARY KEY,
    session bigint NOT NULL,
    first_seq bigint NOT NULL,
    last_seq bigint,
    end_position bigint,
    started timestamptz NOT NULL,
    id text NOT NULL,
    tenant text,
    personality text,
    status text,
    cause text
) WITH (fillfactor = 90);

-- No text can come before one of these fields and match, since its quotes are escaped. Before this format a turn's
-- end had no `cause`, and only the words of its reason said why.
INSERT INTO ethos.turns
SELECT start.position, start.session, start.seq, ended.seq, ended.position,
    substring(start.body FROM '"time":"([^"]+)"')::timestamptz, start.turn, sessions.tenant,
    replace(substring(start.body FROM '"personality":("(?:[^"\\]|\\.)*")'), E'\\u0000', E'\\u0020')::json #>> '{}',
    ended.status,
    CASE
        WHEN ended.status = 'completed' THEN NULL
        WHEN ended.body ~ '"reason":"The turn was cut off' THEN 'cut_off'
        WHEN ended.body ~ '"reason":"The (runtime was closed|scheduler was stopped)' THEN 'shutdown'
        WHEN ended.body ~ '"reason":"Stopped: the model refused' THEN 'refusal'
        WHEN ended.body ~ '"reason":"Stopped: the model reached its output limit' THEN 'output_limit'
        WHEN ended.body ~ '"reason":"Stopped: the model (gave a blank|wrote a tool call)' THEN 'no_answer'
        WHEN ended.body ~ '"reason":"Stopped: hit \d+-step' THEN 'step_limit'
        WHEN ended.body ~ '"reason":"Stopped: hit \d+-tool-call' THEN 'call_limit'
        WHEN ended.body ~ '"reason":"Stopped: hit the [^"]* cost cap' THEN 'cost_limit'
        WHEN ended.status = 'paused' THEN 'held_calls'
        WHEN ended.status = 'halted' THEN 'guard'
        WHEN ended.status = 'cancelled' THEN 'cancelled'
        WHEN ended.status = 'failed' THEN 'error'
    END
FROM ethos.events AS start JOIN ethos.sessions ON number = start.session LEFT JOIN (
    SELECT session, turn, seq, position, body, substring(body FROM '"status":"([a-z]+)"') AS status
    FROM ethos.events WHERE type = 'turn_end'
) AS ended ON ended.session = start.session AND ended.turn = start.turn
WHERE start.type = 'turn_start' ON CONFLICT DO NOTHING;

CREATE INDEX ON ethos.turns (session, position);
CREATE INDEX ON ethos.turns (started);
CREATE INDEX ON ethos.turns (left(tenant, 200), position);
CREATE INDEX ON ethos.turns (left(personality, 200), position);
CREATE INDEX ON ethos.turns (status, position) WHERE status <> 'completed';
CREATE INDEX ON ethos.turns (cause, position) WHERE cause IS NOT NULL;

-- A row for each key that an event has given a turn. Both are named by their positions.
CREATE TABLE ethos.turn_metadata (
    turn bigint REFERENCES ethos.turns ON DELETE CASCADE,
    event bigint,
    name text COLLATE "C",
    json text NOT NULL,
    tag text COLLATE "C" NOT NULL,
    PRIMARY KEY (turn, name, event)
);
CREATE INDEX ON ethos.turn_metadata (tag, turn);
CREATE INDEX ON ethos.turn_metadata (event);
ANALYZE ethos.turns;

-- An event that bears on the index comes with its `facts`. The batch's events have been inserted.
CREATE FUNCTION ethos.index_turns(batch jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    e record;
    place bigint;
BEGIN
    FOR e IN
        SELECT * FROM jsonb_to_recordset(batch->'events') AS (session bigint, seq bigint, turn text, type text, facts jsonb)
        WHERE facts IS NOT NULL
    LOOP
        SELECT position INTO place FROM ethos.events WHERE session = e.session AND seq = e.seq;
        IF e.type = 'turn_start' THEN
            INSERT INTO ethos.turns (position, session, first_seq, started, id, tenant, personality)
            SELECT place, e.session, e.seq, (e.facts->>'time')::timestamptz, e.turn, tenant, e.facts->>'personality'
            FROM ethos.sessions WHERE number = e.session;
        ELSIF e.type = 'turn_end' THEN
            UPDATE ethos.turns
            SET status = e.facts->>'status', cause = e.facts->>'cause', end_position = place, last_seq = e.seq
            WHERE position = (
                SELECT position FROM ethos.events WHERE turn = e.turn AND type = 'turn_start' AND session + 0 = e.session
            );
        END IF;
        IF e.facts->'metadata' <> '[]' THEN
            INSERT INTO ethos.turn_metadata
            SELECT start.position, place, entry.name, entry.json, entry.tag
            FROM jsonb_to_recordset(e.facts->'metadata') AS entry (turn text, name text, json text, tag text),
            LATERAL (
                SELECT position FROM ethos.events
                WHERE turn = entry.turn AND type = 'turn_start' AND session + 0 = e.session LIMIT 1
            ) AS start;
        END IF;
    END LOOP;
END $$;

ALTER FUNCTION ethos.add_rows RENAME TO add_unindexed_rows;

CREATE FUNCTION ethos.add_rows(batch jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ethos.add_unindexed_rows(batch);
    IF batch->'events' <> '[]' THEN
        PERFORM ethos.index_turns(batch);
    END IF;
END $$;

-- A note may be a session's or a project's, and each of its pieces is erased with the turn that wrote it.
ALTER TABLE ethos.notes ADD COLUMN place text, ADD COLUMN turn text;

CREATE OR REPLACE FUNCTION ethos.add_notes(document jsonb, _nonce uuid) RETURNS void LANGUAGE sql AS $$
    UPDATE ethos.sessions SET noted = clock_timestamp() WHERE noted IS NULL AND id IN (
        SELECT session FROM jsonb_to_recordset(document->'notes') AS n (sender text, place text, session text)
        WHERE sender IS NULL AND place IS DISTINCT FROM 'session:' || session
    );
    INSERT INTO ethos.notes (nonce, digest, personality, tenant, sender, place, session, turn, text)
    SELECT _nonce, * FROM jsonb_to_recordset(document->'notes')
        AS n (digest uuid, personality text, tenant text, sender text, place text, session text, turn text, text text)
$$;
