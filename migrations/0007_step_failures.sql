-- A step has a retry policy, and its last failure is remembered like a result.
ALTER TABLE step
  -- A `Failure`, as JSON. A finished step with neither a result nor an error is a wait that timed out.
  ADD error text,
  -- How often in a row it has failed, and when it may be tried again.
  ADD failures int NOT NULL DEFAULT 0,
  ADD retry_at timestamptz;
