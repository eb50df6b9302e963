//! The two heaps of a process that runs programs for long: glibc's, which holds a plugin's working
//! memory, and mimalloc's, which holds ours.

use std::ffi::c_long;

use libmimalloc_sys::{mi_collect, mi_option_set_default, mi_option_t};

/// One of glibc's settings: its name as a tunable, its number for `mallopt`, and our value.
type Setting = (&'static str, i32, i32);

const SETTINGS: [Setting; 5] = [
    // With a heap for each, every thread that ever starts a run keeps a copy.
    ("arena_max", -8, 1),
    // Small blocks that are set aside would split the large ones that a run has freed.
    ("mxfast", 1, 0),
    // Else each run returns pages to the system, and the next waits for new ones.
    ("mmap_threshold", -3, 32 << 20),
    ("trim_threshold", -1, i32::MAX),
    ("top_pad", -2, 16 << 20),
];

/// mimalloc's `purge_delay` in milliseconds and `arena_purge_mult`, by numbers that its bindings leave
/// unnamed. With the usual 10 ms, each of ResNet-50's requests is read into new pages.
const PURGE_OPTIONS: [(mi_option_t, c_long); 2] = [(15, 1000), (24, 1)];

/// Those that the environment has no word on.
fn left_to_us(variable: impl Fn(&str) -> Option<String>) -> impl Iterator<Item = Setting> {
    let tunables = variable("GLIBC_TUNABLES").unwrap_or_default();
    SETTINGS.into_iter().filter(move |(name, ..)| {
        let own = format!("MALLOC_{}", name.to_uppercase());
        let has_own = variable(&own).or_else(|| variable(&format!("{own}_"))).is_some();
        !has_own && !tunables.contains(&format!("glibc.malloc.{name}="))
    })
}

/// Has each run of a plugin reuse the working memory of the last, until [`release_free_memory`].
/// Call it before any thread starts.
pub fn reuse_working_memory() {
    for (_, number, value) in left_to_us(|name| std::env::var(name).ok()) {
        glibc::mallopt(number, value);
    }
    for (option, value) in PURGE_OPTIONS {
        // SAFETY: it only stores an integer, and no other thread runs yet.
        unsafe { mi_option_set_default(option, value) };
    }
}

/// Gives the system the memory that has been freed, which the allocators would keep.
pub fn release_free_memory() {
    glibc::malloc_trim(0);
    release_threads_memory();
}

/// As [`release_free_memory`], for what our code has freed on this thread and on those that have
/// ended. No other thread can release this one's.
pub fn release_threads_memory() {
    // SAFETY: any thread may call it at any time.
    unsafe { mi_collect(true) };
}

#[cfg(target_env = "gnu")]
mod glibc {
    unsafe extern "C" {
        pub safe fn mallopt(setting: i32, value: i32) -> i32;
        pub safe fn malloc_trim(kept_bytes: usize) -> i32;
    }
}

#[cfg(not(target_env = "gnu"))]
mod glibc {
    pub fn mallopt(_: i32, _: i32) {}
    pub fn malloc_trim(_: usize) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Another version of mimalloc may number them otherwise, so they are known by their defaults.
    #[test]
    fn the_purge_options_are_where_we_set_them() {
        // SAFETY: no other test sets an option.
        let read = || PURGE_OPTIONS.map(|(it, _)| unsafe { libmimalloc_sys::mi_option_get(it) });
        assert_eq!(read(), [10, 10]);
        reuse_working_memory();
        assert_eq!(read(), [1000, 1]);
    }

    #[test]
    fn each_setting_that_the_user_has_made_stands() {
        let ours = |environment: &[(&str, &str)]| {
            let variable = |name: &str| environment.iter().find(|(key, _)| *key == name);
            let left = left_to_us(|name| variable(name).map(|(_, value)| value.to_string()));
            Vec::from_iter(left.map(|(name, ..)| name))
        };
        assert_eq!(
            ours(&[("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")]).len(),
            SETTINGS.len()
        );
        let environment = [
            ("MALLOC_ARENA_MAX", "4"),
            ("MALLOC_TRIM_THRESHOLD_", "0"),
            ("GLIBC_TUNABLES", "glibc.cpu.hwcaps=-AVX2:glibc.malloc.top_pad=0"),
        ];
        assert_eq!(ours(&environment), ["mxfast", "mmap_threshold"]);
    }
}
