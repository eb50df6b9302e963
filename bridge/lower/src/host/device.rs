//! The one thing that running a program needs from outside the bridge.

use tpubridge_diagnostic::Result;
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

/// Compiles and runs HLO.
pub trait Device {
    /// Runs `cluster` once. Arguments and outputs have a list for each device, by replica and then
    /// by core. A result with a dynamic dimension comes back at its real size.
    fn execute(
        &mut self,
        cluster: &v1::Cluster,
        args: Vec<Vec<Literal>>,
    ) -> Result<Vec<Vec<Literal>>>;
}
