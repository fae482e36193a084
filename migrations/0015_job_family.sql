-- Cursor only: as in `run`.
ALTER TABLE job ADD parent_id uuid;
