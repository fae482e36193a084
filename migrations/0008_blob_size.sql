-- In bytes, so that a reader can make room first. NULL for a blob that 0.1 stored.
ALTER TABLE blob ADD size int;
