//! How many bytes a read will take.
