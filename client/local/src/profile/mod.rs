//! Where a lowered program's work goes, on the device and on the host.

pub mod flops;
pub mod host;
