-- What a revision serves is its first worker's to say, and then only the operator's.
INSERT INTO revision (pool, name, serves, offers, sink) VALUES ($pool, $name, $serves, $offers, $sink)
ON CONFLICT (pool, name) DO UPDATE SET sink = excluded.sink
RETURNING id
