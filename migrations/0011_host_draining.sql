-- The operator drains a host before it removes its pod: the host takes no more jobs, and finishes those that it has.
ALTER TABLE host
  ADD draining_since timestamptz,
  -- A host of the first engine does not drain, so it is never asked to.
  ADD engine smallint NOT NULL DEFAULT 1;
ALTER TABLE host ALTER engine SET DEFAULT session_engine();
