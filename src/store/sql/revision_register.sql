INSERT INTO revision (pool, name, serves, offers, sink) VALUES ($pool, $name, $serves, $offers, $sink)
ON CONFLICT (pool, name) DO UPDATE SET (serves, offers, sink) = (excluded.serves, excluded.offers, excluded.sink)
RETURNING id
