-- How each stage's executions ended on a revision's hosts, in the last hour in which it had any.
-- The operator judges a new revision by them.
CREATE TABLE stage_tally (
  revision_id     int NOT NULL REFERENCES revision ON DELETE CASCADE,
  -- The start of five seconds.
  period          timestamptz NOT NULL,
  workflow        text NOT NULL,
  stage           text NOT NULL,
  succeeded       int NOT NULL,
  failed          int NOT NULL,
  -- Of those, the ones that were a first attempt.
  failed_at_first int NOT NULL,
  -- Of those that succeeded.
  longest_seconds float8 NOT NULL,
  failed_run      uuid,
  PRIMARY KEY (revision_id, period, workflow, stage)
);
