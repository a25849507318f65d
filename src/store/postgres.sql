-- The redfence storage fence for PostgreSQL, format 1.
-- Run it in one READ COMMITTED transaction. It does nothing if the fence is there.
DO $install$
BEGIN
    -- Processes that start together install one after the other. The key spells "redfence".
    PERFORM pg_advisory_xact_lock(x'72656466656e6365'::bigint);
    IF EXISTS (SELECT FROM pg_class WHERE relname = 'redfence_meta' AND pg_table_is_visible(oid)) THEN
        RETURN;
    END IF;

    CREATE TABLE redfence_meta (format bigint NOT NULL);
    INSERT INTO redfence_meta VALUES (1);

    CREATE TABLE redfence_marks (
        -- The SHA-256 of the name, which may itself be too long for an index.
        key bytea PRIMARY KEY,
        writer bigint NOT NULL,
        highest bigint NOT NULL,
        entries bigint NOT NULL,
        entered timestamptz NOT NULL
    ) WITH (fillfactor = 80);

    -- A sequence stands outside snapshots. So a transaction that began before a prune still sees
    -- the new floor, at every isolation level and without a lock that all names would share.
    CREATE SEQUENCE redfence_floor MINVALUE 0;

    -- Enters every name, and keeps its row locked until the transaction ends. A stale token aborts
    -- the transaction with SQLSTATE RF001 and the detail "<index of the name, from 0> <mark>".
    CREATE FUNCTION redfence_enter_all(names bytea[], token bigint, shared boolean)
    RETURNS void LANGUAGE plpgsql AS $$
    DECLARE
        name bytea;
        place bigint;
        marks redfence_marks;
        seen bigint;
    BEGIN
        IF (cardinality(names) > 0 AND token BETWEEN 0 AND 9007199254740991 AND shared IS NOT NULL)
            IS NOT TRUE
        THEN
            RAISE invalid_parameter_value USING MESSAGE =
                'the fence needs a name, a token from 0 to 9007199254740991, and shared true or false';
        END IF;

        -- A holder that pauses in this transaction would keep its successors waiting for ever.
        IF current_setting('idle_in_transaction_session_timeout') = '0' THEN
            PERFORM set_config('idle_in_transaction_session_timeout', '60s', true);
        END IF;

        -- One order for everybody, so that claims with several names cannot deadlock.
        FOR name, place IN SELECT * FROM unnest(names) WITH ORDINALITY ORDER BY 1 LOOP
            -- The row is written even if no mark rises. That fails any overlapping REPEATABLE READ
            -- transaction, whose snapshot would miss what this one writes.
            INSERT INTO redfence_marks AS old
            VALUES (sha256(name), CASE WHEN shared THEN 0 ELSE token END, token, 1, clock_timestamp())
            ON CONFLICT (key) DO UPDATE SET
                writer = greatest(old.writer, excluded.writer),
                highest = greatest(old.highest, excluded.highest),
                entries = old.entries + 1,
                entered = excluded.entered
            RETURNING * INTO marks;

            IF marks.entries > 1 THEN
                seen := CASE WHEN shared THEN marks.writer ELSE marks.highest END;
            ELSE
                -- Read after the insert, which waited for any prune that was deleting this name.
                SELECT last_value INTO STRICT seen FROM redfence_floor;
                IF shared AND seen > 0 THEN
                    UPDATE redfence_marks SET writer = seen WHERE key = marks.key;
                END IF;
            END IF;

            IF token < seen THEN
                RAISE SQLSTATE 'RF001' USING
                    MESSAGE = format('token %s is stale: the store has seen %s', token, seen),
                    DETAIL = format('%s %s', place - 1, seen);
            END IF;
        END LOOP;
    END $$;

    CREATE FUNCTION redfence_enter(name text, token bigint, shared boolean DEFAULT false)
    RETURNS void LANGUAGE sql AS $$
        SELECT redfence_enter_all(ARRAY[convert_to(name, 'UTF8')], token, shared)
    $$;

    -- Forgets the names that nobody has entered for `idle`, and returns how many there were.
    CREATE FUNCTION redfence_prune(idle interval) RETURNS bigint LANGUAGE plpgsql AS $$
    DECLARE
        cutoff timestamptz := clock_timestamp() - idle;
        pruned bigint;
        mark bigint;
    BEGIN
        IF (idle >= interval '0') IS NOT TRUE THEN
            RAISE invalid_parameter_value USING MESSAGE = 'pruning needs an idle time of zero or more';
        END IF;
        -- One prune at a time, so that the floor never falls.
        PERFORM pg_advisory_xact_lock(x'72656466656e6365'::bigint + 1);

        WITH gone AS (
            DELETE FROM redfence_marks WHERE key IN (
                SELECT key FROM redfence_marks
                -- A mark from the future stays: in the floor, it would refuse every new name.
                WHERE entered <= cutoff AND highest <= (extract(epoch FROM cutoff) * 1e6)::bigint
                FOR UPDATE SKIP LOCKED
            ) RETURNING highest
        ) SELECT count(*), max(highest) INTO pruned, mark FROM gone;

        PERFORM setval('redfence_floor', mark) FROM redfence_floor WHERE last_value < mark;
        RETURN pruned;
    END $$;
END $install$;
