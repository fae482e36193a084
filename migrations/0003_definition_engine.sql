-- A definition says which engine its runs need, and the database keeps older programs off them.
--
-- Programs of engine 2 and later say so in the setting `hostpool.engine`, and ask only for what they can run. 0.1 can do
-- neither. So such runs have a queue that it never asks for, and triggers refuse what it would do to them by their ids.
-- It still creates them, and delivers their events.
--
-- This migration and the next few each lock one table, since one that needed two could deadlock with a running host.

ALTER TABLE definition
  ADD engine smallint NOT NULL DEFAULT 1,
  -- As `Queue` in `model/queue.rs`.
  ADD queue int NOT NULL GENERATED ALWAYS AS (CASE WHEN engine > 1 THEN id + (1 << 30) ELSE id END) STORED;

-- The definition whose queue this is. For a gate run's queue it is below zero.
CREATE FUNCTION definition_of(queue int) RETURNS int LANGUAGE sql IMMUTABLE RETURN queue % (1 << 30);

CREATE FUNCTION session_engine() RETURNS int LANGUAGE sql STABLE
RETURN coalesce(nullif(current_setting('hostpool.engine', true), '')::int, 1);

CREATE FUNCTION require_engine(definition_ids int[]) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
  newer record;
BEGIN
  SELECT workflow, version INTO newer FROM definition WHERE id = ANY (definition_ids) AND engine > session_engine() LIMIT 1;
  IF FOUND THEN
    RAISE 'version % of workflow % needs a newer hostpool than this program: upgrade it', newer.version, newer.workflow
    USING ERRCODE = 'HP006';
  END IF;
END $$;

-- For a row that names a definition, before or after its change.
CREATE FUNCTION require_engine_for_row() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
  PERFORM require_engine(ARRAY[OLD.definition_id, NEW.definition_id]);
  RETURN NULL;
END $$;
