-- The children of one step.
--
-- A run that ends never locks its parent or its children. It adds to `child_news`, and whoever takes that news holds the
-- set's lock, keeps its counts, and acts on it. So 100,000 children do not queue for one row.
CREATE TABLE child_set (
  id               bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  -- The parent, and its step. `position` is NULL once a redrive or a move has superseded that step.
  run_id           uuid NOT NULL,
  position         int,
  stage_id         text NOT NULL,
  step             text NOT NULL,
  workflow         text NOT NULL,
  max_concurrent   int,
  stops_at_failure boolean NOT NULL,
  -- The parent neither waits for these nor cancels them.
  is_detached      boolean NOT NULL,
  -- An ancestor is of the same workflow, and may hold the place that they would wait for.
  is_recursive     boolean NOT NULL,
  -- The parent has been redriven. If its step begins again, so do the children that did not complete.
  may_redrive      boolean NOT NULL DEFAULT false,
  -- The rest is a `ChildSet`, in `model/children.rs`.
  total            int NOT NULL,
  waiting          int NOT NULL,
  open             int NOT NULL,
  completed        int NOT NULL DEFAULT 0,
  failed           int NOT NULL DEFAULT 0,
  cancelled        int NOT NULL DEFAULT 0,
  mode             text NOT NULL DEFAULT 'run',
  next_ordinal     int NOT NULL DEFAULT 0,
  wants_redrive    boolean NOT NULL DEFAULT false,
  first_failure    int,
  ended_at         timestamptz,
  UNIQUE (run_id, position, step)
) WITH (fillfactor = 70);

-- A child, as far as its set has counted it.
CREATE TABLE child (
  run_id  uuid PRIMARY KEY,
  set_id  bigint NOT NULL,
  -- The index of its item.
  ordinal int NOT NULL,
  -- WAITING for its turn, OPEN, or its run's final status.
  state   text NOT NULL,
  cost    bigint NOT NULL DEFAULT 0,
  tokens  bigint NOT NULL DEFAULT 0,
  UNIQUE (set_id, ordinal)
) WITH (fillfactor = 50);

-- A reason to look at a set: one of its children has ended or been redriven, it has a command, or it has work left.
CREATE TABLE child_news (
  id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  set_id   bigint NOT NULL,
  child_id uuid,
  -- cancel, force or redrive.
  command  text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false);
CREATE INDEX child_news_by_set ON child_news (set_id);

-- How many descendants of a run are of the same workflow as one of their ancestors.
CREATE TABLE recursion (run_id uuid PRIMARY KEY, runs int NOT NULL);

-- The one recorded outcome of an `undo` or `finally` stage. It is not in `stage`, whose last rows are the run's output.
CREATE TABLE cleanup (LIKE stage INCLUDING DEFAULTS, PRIMARY KEY (run_id, position));
ALTER TABLE cleanup DROP output;
CREATE INDEX cleanup_failed ON cleanup (run_id) WHERE status = 'FAILED';

CREATE VIEW outcome AS SELECT * FROM stage UNION ALL SELECT *, NULL FROM cleanup;

-- Kept per run, in the order of their sending.
CREATE TABLE message (
  run_id          uuid NOT NULL,
  number          int NOT NULL,
  sent_at         timestamptz NOT NULL,
  channel         text NOT NULL,
  idempotency_key text,
  -- Empty until a step takes it, and then `stage/step`. `/` is for one that was dropped, because it did not fit.
  taken_by        text NOT NULL DEFAULT '',
  payload         text NOT NULL,
  PRIMARY KEY (run_id, number)
);
CREATE INDEX message_by_channel ON message (run_id, channel, taken_by, number);
CREATE UNIQUE INDEX message_by_key ON message (run_id, idempotency_key) WHERE idempotency_key IS NOT NULL;

SELECT grant_like(name, 'step') FROM unnest('{child_set,child,child_news,recursion,cleanup,outcome,message}'::regclass[]) AS name;
