//! The package that each plugin comes in.

use std::fmt;

use tpubridge_diagnostic::{Diagnostic, Result, Setting, ensure, error, help};

use crate::{LIBTPU_VERSIONS, Platform};

/// Package, version and the SHA-256 of its wheel for x86-64.
const PINNED: [(&str, &str, &str); 4] = [
    ("libtpu", "0.0.55", "42f11fcd905b03e50d555eb1abfe769a1483695a30cd80e52f7c6c86b8902abc"),
    ("libtpu", "0.0.42.1", "4d9975c446f594b0b517510b3db2fc9df65acd9a08f253c638fff5eb6bce163e"),
    ("xla-cpu-pjrt", "0.0.1", "55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc"),
    (
        "jax-cuda13-pjrt",
        "0.11.2",
        "e5ff589d43064913bb74027682d89639c7ea48f9f81c2bae6fc75117e913f93e",
    ),
];

pub struct Wheel<'a> {
    pub package: &'static str,
    pub version: &'a str,
    /// What to unpack, the library first.
    pub members: &'static [&'static str],
    pub licence: &'static str,
    /// The oldest glibc that the library loads with, as in the wheel's `manylinux` tag.
    pub glibc: (u32, u32),
}

impl<'a> Wheel<'a> {
    pub fn of(platform: Platform, libtpu: Option<&'a str>) -> Result<Wheel<'a>> {
        let wheel = match platform {
            Platform::Tpu => Wheel {
                package: "libtpu",
                version: libtpu.unwrap_or(LIBTPU_VERSIONS[0]),
                members: &["libtpu/libtpu.so"],
                licence: "the Google Cloud terms of service (https://cloud.google.com/terms), \
                          which you accept by using it",
                glibc: (2, 31),
            },
            Platform::Cpu => Wheel {
                package: "xla-cpu-pjrt",
                version: "0.0.1",
                members: &[
                    "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
                    "xla_plugins/xla_cpu_pjrt/include/pjrt_c_api.h",
                ],
                licence: "the Apache License 2.0",
                glibc: (2, 27),
            },
            Platform::Cuda => Wheel {
                package: "jax-cuda13-pjrt",
                version: "0.11.2",
                members: &["jax_plugins/xla_cuda13/xla_cuda_plugin.so"],
                licence: "the Apache License 2.0",
                glibc: (2, 27),
            },
        };
        // The version becomes part of a folder's name and of pip's arguments.
        let is_part =
            |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric());
        ensure!(
            wheel.version.len() <= 64 && wheel.version.split('.').all(is_part),
            BadRequest,
            "`{}` is not a version of libtpu, such as {}",
            wheel.version,
            LIBTPU_VERSIONS.join(" or ")
        );
        Ok(wheel)
    }

    pub fn folder_name(&self) -> String {
        format!("{}-{}", self.package, self.version)
    }

    pub fn sha256(&self) -> Option<&'static str> {
        PINNED.iter().find(|pin| (pin.0, pin.1) == (self.package, self.version)).map(|pin| pin.2)
    }

    pub fn unavailable(&self, cause: impl fmt::Display) -> Diagnostic {
        error!(PluginUnavailable, "{self} can't be fetched: {cause}")
    }

    /// Refuses a machine on which the library would not load. `glibc` is `None` with another libc.
    pub fn check_machine(&self, os: &str, arch: &str, glibc: Option<(u32, u32)>) -> Result<()> {
        let found = match glibc {
            _ if (os, arch) != ("linux", "x86_64") => format!("this is {os} on {arch}"),
            Some(version) if version >= self.glibc => return Ok(()),
            Some((major, minor)) => format!("this machine has glibc {major}.{minor}"),
            None => "this build of tpubridge does not use glibc".to_owned(),
        };
        let (major, minor) = self.glibc;
        let needs = format!("it needs Linux on x86-64 with glibc {major}.{minor} or later");
        Err(self.unavailable(format!("{needs}, and {found}")).help(help![
            "compile on such a machine through ",
            Setting::Server,
            ", or name a plugin with ",
            Setting::Plugin
        ]))
    }
}

impl fmt::Display for Wheel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.package, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_plugin_needs_its_own_glibc() {
        let [tpu, cpu] = [Platform::Tpu, Platform::Cpu].map(|each| Wheel::of(each, None).unwrap());
        let on = |wheel: &Wheel, glibc| wheel.check_machine("linux", "x86_64", glibc);
        assert_eq!([on(&cpu, Some((2, 28))), on(&tpu, Some((2, 31)))], [Ok(()), Ok(())]);
        let message = &on(&tpu, Some((2, 28))).unwrap_err().message;
        assert!(message.contains("glibc 2.31 or later, and this machine has glibc 2.28"));
        assert!(on(&cpu, None).is_err());
        assert!(cpu.check_machine("linux", "aarch64", Some((2, 36))).is_err());
    }
}
