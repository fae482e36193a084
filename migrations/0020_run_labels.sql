-- An object of strings, or NULL for none. They never change.
ALTER TABLE run ADD labels jsonb;

-- `run.labels` again, for searching. Unlike a GIN index it gives a label's runs in order, so a page costs the same
-- however many there are.
CREATE TABLE run_label (
  name   text COLLATE "C" NOT NULL,
  value  text COLLATE "C" NOT NULL,
  run_id uuid NOT NULL,
  PRIMARY KEY (name, value, run_id)
);

-- A trigger, because 0.1 purges labelled runs too.
CREATE FUNCTION forget_labels() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
DECLARE
  label record;
BEGIN
  FOR label IN SELECT * FROM jsonb_each_text(OLD.labels) LOOP
    DELETE FROM run_label WHERE name = label.key AND value = label.value AND run_id = OLD.id;
  END LOOP;
  RETURN NULL;
END $$;

CREATE TRIGGER forget_labels AFTER DELETE ON run FOR EACH ROW WHEN (OLD.labels IS NOT NULL) EXECUTE FUNCTION forget_labels();

-- A role goes on creating, reading and purging runs without a new grant.
SELECT grant_like('run_label', 'run');
