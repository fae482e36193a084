//! Having the allocator give large blocks back.

/// glibc keeps a freed block of up to 32 MiB in its thread's arena once it has seen one that large,
/// so a process that takes turns with large payloads would still grow by one for each thread.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "no crate wraps mallopt")]
pub(crate) fn return_large_blocks() {
    use nix::libc::{M_MMAP_THRESHOLD, M_TRIM_THRESHOLD, mallopt};

    // SAFETY: it takes two integers, and sets a parameter under the allocator's own lock.
    unsafe {
        mallopt(M_MMAP_THRESHOLD, 1 << 20);
        // Setting the first fixes this at 128 KiB, at which a busy heap would shrink and grow all
        // the time.
        mallopt(M_TRIM_THRESHOLD, 4 << 20);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn return_large_blocks() {}
