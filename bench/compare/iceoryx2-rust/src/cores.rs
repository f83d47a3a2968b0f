//! Gives each end a core, since two ends that poll must not share one.

type Set = [u64; 16];

unsafe extern "C" {
    fn sched_getaffinity(pid: i32, size: usize, set: *mut Set) -> i32;
    fn sched_setaffinity(pid: i32, size: usize, set: *const Set) -> i32;
}

/// Holds this thread to the nth of its cores, if it has that many.
pub fn hold_to(nth: usize) {
    let (mut allowed, mut chosen) = (Set::default(), Set::default());
    // SAFETY: the size is that of the set.
    assert_eq!(unsafe { sched_getaffinity(0, size_of::<Set>(), &mut allowed) }, 0);
    if let Some(core) = (0..64 * allowed.len()).filter(|core| allowed[core / 64] >> (core % 64) & 1 == 1).nth(nth) {
        chosen[core / 64] = 1 << (core % 64);
        // SAFETY: as above.
        assert_eq!(unsafe { sched_setaffinity(0, size_of::<Set>(), &chosen) }, 0);
    }
}
