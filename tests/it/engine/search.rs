//! Finding runs, and deleting those that were found.
