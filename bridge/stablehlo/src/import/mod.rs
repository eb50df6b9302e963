//! Builds a module's HLO, for the shapes of its arguments.
//!
//! Each op goes to the builder, whose rules give its shape, and that shape is then checked against
//! the declared type. Calls are inlined. So open sizes need no pass of their own: they are
//! constants once the arguments have shapes, and the evaluator works out the operands of the
//! `dynamic_*` ops.
//!
//! `entry` is the calling convention, `walk` visits ops, and the other files each hold a family.

/// Refuses the op as invalid unless the rule holds.
macro_rules! require {
    ($rule:expr, $($message:tt)+) => {
        tpubridge_diagnostic::ensure!($rule, InvalidNode, $($message)+)
    };
}

mod collective;
mod control;
mod custom_call;
mod elementwise;
mod entry;
mod layout;
mod lu;
mod manual;
mod normalization;
mod places;
mod products;
mod random;
mod reductions;
mod sharding;
mod step;
mod transfer;
mod types;
mod walk;

pub use entry::{Imported, Port, Signature, cores_of, import};
use tpubridge_diagnostic::Result;
use tpubridge_hlo::{Literal, OpSharding, Tensor};

/// How a module is called, and where it runs.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// What the names of its instructions start with.
    pub scope: &'a str,
    /// The target's: `tpu`, `cpu` or `cuda`.
    pub platform: &'a str,
    /// Those that the module was exported for. With several, `main` first takes the index of one.
    pub platforms: &'a [&'a str],
    /// Sizes that `main` takes before its tensors, as the earliest modules do.
    pub sizes: &'a [i64],
    pub checks_shapes: bool,
    pub replicas: usize,
    /// Of each replica.
    pub cores: usize,
}

/// What the importer needs of the program around the module.
pub trait Surroundings<'b> {
    /// The value of `tensor`, which `what` names in the error.
    fn constant(&self, tensor: Tensor<'b>, what: &str) -> Result<Literal>;

    /// The function that `chlo` has under this name, on operands of one shape.
    fn special_function(&self, name: &str, operands: &[Tensor<'b>]) -> Option<Tensor<'b>>;

    /// Calls one of the program's own functions. If `is_nested`, that is from a loop or a branch.
    fn call_back(
        &self,
        index: usize,
        args: &[Tensor<'b>],
        is_nested: bool,
    ) -> Result<Vec<Tensor<'b>>>;

    /// Checks that `sharding` suits the cores and a tensor of `dims`, and spells it in full.
    fn checked_sharding(&self, sharding: &OpSharding, dims: &[i64]) -> Result<OpSharding>;

    /// A channel that nothing else in the program has.
    fn new_channel(&self) -> i64;

    /// Records that the device exchanges `tensors` with its host.
    fn transfer(
        &self,
        kind: Transfer,
        key: &str,
        channel: i64,
        tensors: &[Tensor<'b>],
    ) -> Result<()>;
}

/// An exchange with the host, as the device sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    Infeed,
    Outfeed,
    Send,
    Receive,
}
