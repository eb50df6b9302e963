//! XLA's errors as diagnostics.

use tpubridge_diagnostic::{Code, Diagnostic, error};
use tpubridge_proto::v1;

use crate::{Target, api::Error};

pub fn of_compile(cause: Error, target: &Target, cluster: &v1::Cluster) -> Diagnostic {
    let name = &cluster.name;
    if cause.code == Error::RESOURCE_EXHAUSTED {
        return error!(OutOfMemory, "cluster `{name}` does not fit {target}: {}", cause.message);
    }
    error!(CompilerRefused, "XLA can't compile cluster `{name}` for {target}: {}", cause.message)
}

pub fn of_run(cause: Error, cluster: &str) -> Diagnostic {
    let exhausted = cause.code == Error::RESOURCE_EXHAUSTED;
    let code = if exhausted { Code::OutOfMemory } else { Code::CompilerRefused };
    Diagnostic::new(code, format!("cluster `{cluster}` failed as it ran: {}", cause.message))
}
