//! Operations whose results come from outside the program's arithmetic: custom calls, random bits,
//! and exchanges with the host. Each exchange takes a token, and returns the one that follows it.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::proto::tuple_sharding;
use crate::{Builder, Computation, Dtype, OpSharding, Operation, RngAlgorithm, Shape, Tensor};

/// A function that the compiler knows by name.
#[derive(Clone, Debug)]
pub struct CustomCall {
    pub target: String,
    pub config: Bytes,
    pub has_side_effect: bool,
    /// XLA's number for how the function is called, from 1.
    pub api_version: i32,
    /// `None` leaves them to the compiler.
    pub layouts: Option<Layouts>,
    pub aliases: Vec<Alias>,
    /// XLA's frontend attributes.
    pub attributes: BTreeMap<String, String>,
}

/// The axes of each operand and each result, from minor to major.
#[derive(Clone, Debug, Default)]
pub struct Layouts {
    pub operands: Vec<Vec<i64>>,
    pub results: Vec<Vec<i64>>,
}

/// A result that reuses an operand's buffer. Each path leads into a tuple.
#[derive(Clone, Debug)]
pub struct Alias {
    pub result_path: Vec<i64>,
    pub operand: i64,
    pub operand_path: Vec<i64>,
}

impl CustomCall {
    /// The target that says where its operand lies, and leaves its value as it is.
    pub const SHARDING: &str = "Sharding";

    /// The `api_version` of a handler that XLA finds in its registry, with MLIR text as `config`.
    pub const TYPED_FFI: i32 = 4;

    pub fn new(target: &str, config: impl Into<Bytes>) -> CustomCall {
        let (has_side_effect, layouts, aliases, attributes) = Default::default();
        let (target, config) = (target.to_owned(), config.into());
        CustomCall { target, config, has_side_effect, api_version: 1, layouts, aliases, attributes }
    }
}

/// One transfer to the host or from it. The runtime finds its handler by the `attributes`.
#[derive(Clone, Debug)]
pub struct HostChannel {
    pub id: i64,
    pub attributes: BTreeMap<String, String>,
}

impl Builder {
    /// Only the target knows its rule, so the caller answers for `shape`.
    pub fn custom_call(
        &self,
        call: CustomCall,
        operands: &[Tensor],
        shape: Shape,
        sharding: Option<OpSharding>,
    ) -> Tensor<'_> {
        self.add(Operation::CustomCall(Box::new(call)), shape, operands).placed(sharding)
    }

    /// As [`Builder::custom_call`], for a target that is handed functions of scalars.
    pub fn custom_call_with(
        &self,
        call: CustomCall,
        operands: &[Tensor],
        shape: Shape,
        called: &[Computation],
    ) -> Tensor<'_> {
        self.add_calling(Operation::CustomCall(Box::new(call)), shape, operands, called)
    }

    /// As [`Builder::rng_uniform`], from a normal distribution.
    pub fn rng_normal(&self, mean: Tensor, deviation: Tensor, dims: &[i64]) -> Tensor<'_> {
        let fits = mean.rank() == 0 && mean.dtype().is_float() && mean.shape() == deviation.shape();
        require!(self, fits, "{mean} and {deviation} are not a mean and a deviation");
        self.add(Operation::RngNormal, Shape::array(mean.dtype(), dims), &[mean, deviation])
    }

    /// Draws from `low..high` with the device's own generator, anew each time that it runs.
    pub fn rng_uniform(&self, low: Tensor, high: Tensor, dims: &[i64]) -> Tensor<'_> {
        let fits = low.rank() == 0 && low.shape() == high.shape();
        require!(self, fits, "{low} and {high} are not the ends of a range");
        self.add(Operation::RngUniform, Shape::array(low.dtype(), dims), &[low, high])
    }
}

impl<'b> Tensor<'b> {
    /// The next state, and unsigned integers. This state is a key and then a counter.
    pub fn rng_bits(self, algorithm: RngAlgorithm, dtype: Dtype, dims: &[i64]) -> [Tensor<'b>; 2] {
        // This also checks the size, which `add` does not do inside a tuple.
        let zeros = self.builder.zeros(dtype, dims);
        if zeros.count() == 0 {
            return [self, zeros];
        }
        let shape = Shape::Tuple(vec![self.shape().clone(), zeros.shape().clone()]);
        self.builder.add(Operation::RngBits(algorithm), shape, &[self]).pair()
    }

    /// The token, and what the queue gives. `leaves` has a sharding for each array and then the
    /// token, or is empty.
    pub fn infeed(self, shape: Shape, leaves: Vec<OpSharding>) -> [Tensor<'b>; 2] {
        let sharding = (!leaves.is_empty()).then(|| tuple_sharding(leaves));
        self.as_token().receiving(Operation::Infeed, shape, sharding)
    }

    /// `leaves` is as for [`Tensor::infeed`].
    pub fn outfeed(self, data: Tensor<'b>, leaves: Vec<OpSharding>) -> Tensor<'b> {
        let sharding = (!leaves.is_empty()).then(|| tuple_sharding(leaves));
        self.builder
            .add(Operation::Outfeed, Shape::Token, &[data, self.as_token()])
            .placed(sharding)
    }

    pub fn send(
        self,
        data: Tensor<'b>,
        channel: HostChannel,
        core: Option<OpSharding>,
    ) -> Tensor<'b> {
        let (builder, operands) = (self.builder, [data, self.as_token()]);
        let start = builder.add(Operation::Send(channel.clone()), pending(data.shape()), &operands);
        let start = start.placed(core.clone());
        builder.add(Operation::SendDone(channel), Shape::Token, &[start]).placed(core)
    }

    /// The token, and what the host has sent.
    pub fn receive(
        self,
        shape: &Shape,
        channel: HostChannel,
        core: Option<OpSharding>,
    ) -> [Tensor<'b>; 2] {
        let start =
            self.builder.add(Operation::Recv(channel.clone()), pending(shape), &[self.as_token()]);
        start.placed(core.clone()).receiving(Operation::RecvDone(channel), shape.clone(), core)
    }

    fn receiving(
        self,
        op: Operation,
        data: Shape,
        sharding: Option<OpSharding>,
    ) -> [Tensor<'b>; 2] {
        let both = self.builder.add(op, Shape::Tuple(vec![data, Shape::Token]), &[self]);
        [both.placed(sharding).element(1), both.element(0)]
    }

    fn as_token(self) -> Tensor<'b> {
        require!(self.builder, *self.shape() == Shape::Token, "{self} is not a token");
        self
    }
}

/// The state of a transfer between its start and its end.
fn pending(shape: &Shape) -> Shape {
    Shape::Tuple(vec![shape.clone(), Shape::array(Dtype::U32, &[]), Shape::Token])
}
