//! Allocations for each request. It is alone in its program, since it counts them all.

use std::alloc::System;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use weir_tests::counted::{self, Client, FULL, REFUSING, ROOMY};
use weir_tests::programs::sidecar_in_process;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn a_plain_request_allocates_nothing_whether_it_is_served_or_refused() {
    for (spec, status) in [(ROOMY, "200"), (REFUSING, "429"), (FULL, "429")] {
        let folder = tempfile::tempdir().unwrap();
        let sidecar = sidecar_in_process(spec, counted::app(), folder.path());
        let mut client = Client::to(sidecar.addresses()[0]);
        // Chores allocate now and then, so it is the median that must be none.
        let mut counts = [(); 1001].map(|()| {
            let region = Region::new(ALLOCATOR);
            client.ask();
            region.change().allocations + region.change().reallocations
        });
        counts.sort_unstable();
        assert_eq!((client.status(), counts[counts.len() / 2]), (status, 0), "{spec}");
    }
}
