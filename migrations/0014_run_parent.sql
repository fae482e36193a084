-- The run whose step created this one.
ALTER TABLE run ADD parent_id uuid;
