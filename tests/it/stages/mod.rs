//! `exec` and `http` stages, and the files that declare them.
