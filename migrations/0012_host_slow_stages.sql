-- The `SlowExecution`s of a pool's host, by which the operator tells that a new revision hangs.
ALTER TABLE host ADD slow_executions json NOT NULL DEFAULT '[]';
