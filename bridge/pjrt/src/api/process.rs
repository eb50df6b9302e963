//! The process that a plugin is loaded into: its environment, standard error and C library.

use std::{env, fs::File, io, os::fd::OwnedFd};

/// What a plugin is loaded for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Compiling for a TPU that is only described.
    DescribedTpu,
    /// Using this machine's own devices.
    AttachedDevices,
}

/// What the environment holds unless the user has set it.
fn defaults(purpose: Purpose) -> impl Iterator<Item = (&'static str, &'static str)> {
    // It takes both of the first two to keep `tpu_driver.*` logs out of the temporary folder.
    let quiet =
        [("TPU_LOG_DIR", "disabled"), ("TPU_MIN_LOG_LEVEL", "3"), ("TF_CPP_MIN_LOG_LEVEL", "3")];
    // With no TPU, libtpu prints errors unless it is told of one, and a second process fails on the
    // lock that guards the chips. None of this limits what it compiles for, but a real TPU would
    // take it for the truth.
    let made_up = [
        ("ALLOW_MULTIPLE_LIBTPU_LOAD", "1"),
        ("TPU_ACCELERATOR_TYPE", "v5litepod-4"),
        ("TPU_WORKER_HOSTNAMES", "localhost"),
        ("TPU_WORKER_ID", "0"),
    ];
    quiet.into_iter().chain(made_up.into_iter().filter(move |_| purpose == Purpose::DescribedTpu))
}

/// Plugins read their settings from the environment alone.
pub fn set_environment(purpose: Purpose) {
    let unset = defaults(purpose).filter(|(name, _)| env::var_os(name).is_none());
    // This one keeps libtpu from asking a cloud metadata server, so nothing may override it.
    for (name, value) in unset.chain([("TPU_SKIP_MDS_QUERY", "1")]) {
        if env::var_os(name).is_none_or(|current| current != value) {
            // SAFETY: Rust's own accesses take a lock. The only foreign code in our processes that
            // reads the environment is a plugin. A process has one purpose, so all is set before
            // its first plugin loads.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// Discards standard error while it lives: libtpu prints a banner that no setting turns off.
pub struct MutedStderr(OwnedFd);

impl MutedStderr {
    pub fn new() -> io::Result<MutedStderr> {
        let original = rustix::io::fcntl_dupfd_cloexec(io::stderr(), 0)?;
        rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?;
        Ok(MutedStderr(original))
    }
}

impl Drop for MutedStderr {
    fn drop(&mut self) {
        let _ = rustix::stdio::dup2_stderr(&self.0);
    }
}

/// The major and minor version of this process's glibc, if that is its C library.
pub fn glibc_version() -> Option<(u32, u32)> {
    cfg_select! {
        target_env = "gnu" => {
            unsafe extern "C" {
                safe fn gnu_get_libc_version() -> *const std::ffi::c_char;
            }
            // SAFETY: it returns a static C string.
            let version = unsafe { std::ffi::CStr::from_ptr(gnu_get_libc_version()) };
            let mut numbers = version.to_str().ok()?.split('.').map(str::parse);
            Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
        }
        _ => None,
    }
}

/// Ends the process with no handlers run. That of the allocator gives its pages back in pieces,
/// which takes the system longer than taking them all.
pub fn exit_at_once(status: u8) -> ! {
    unsafe extern "C" {
        safe fn _exit(status: i32) -> !;
    }
    _exit(status.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_tpu_is_told_nothing_made_up() {
        let names = |purpose| defaults(purpose).map(|(name, _)| name).collect::<Vec<_>>();
        assert!(names(Purpose::DescribedTpu).contains(&"TPU_ACCELERATOR_TYPE"));
        assert!(names(Purpose::AttachedDevices).iter().all(|name| name.contains("_LOG_")));
    }
}
