-- Each workflow's sink, with the number of live hosts that have it. It is abandoned if none has,
-- unless it is a pool's, which will start one.
WITH sinks AS NOT MATERIALIZED (
  SELECT name, sink, owner, hosts, hosts = 0 AND (owner IS NULL OR sink IS NULL) AS is_abandoned
  FROM workflow w, LATERAL (
    SELECT count(*) AS hosts FROM live_host h
    WHERE h.sink = w.sink AND h.offers && ARRAY(SELECT id FROM definition WHERE workflow = w.name)) live
)
