-- The kind of a step that calls, maps, starts, receives or races. Its `kind` is then `wait`, which every release can read:
-- code may begin to use these steps without becoming another version.
ALTER TABLE step ADD action text;
