//! Finding runs.
