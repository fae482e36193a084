//! This release beside 0.1, on what 0.1 stored.
