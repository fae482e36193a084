//! Labels: from a run's creator and its input, within their limits, and in its events.
