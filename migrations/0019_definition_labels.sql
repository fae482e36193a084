-- The labels that its runs take from their inputs: a JSON Pointer for each name. NULL for none.
ALTER TABLE definition ADD label_pointers jsonb;
