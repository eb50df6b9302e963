//! The arena of instructions, and the handles into it.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt;

use elsa::FrozenVec;
use rustc_hash::FxHashMap;
use tpubridge_tensor::element_count;

use crate::eval::Knowledge;
use crate::{Binary, Dtype, Literal, OpSharding, Operation, Scalar, Shape, Ties};

/// An instruction, without the borrow that a [`Tensor`] has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub(crate) u32);

/// Where instructions are put: the entry, a loop's body, a branch or a reducer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Region(u32);

impl Region {
    pub(crate) const ENTRY: Region = Region(0);
}

/// A region with its parameters and results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Computation(u32);

/// What the builder stores for each instruction.
pub(crate) struct Built {
    pub op: Operation,
    pub shape: Shape,
    pub operands: Vec<Id>,
    pub called: Vec<Computation>,
    pub sharding: OnceCell<Box<OpSharding>>,
    pub region: Region,
    pub origin: u32,
    /// How it is differentiated; `None` if it may not be.
    pub ties: Option<Ties>,
    pub is_compilers_choice: Cell<bool>,
    /// For a loop's parameter that turned out never to change: the outer value that it is.
    pub replacement: Cell<Option<Id>>,
}

pub(crate) struct Body {
    pub region: Region,
    pub params: Vec<Id>,
    pub results: Vec<Id>,
    /// The outer values that it uses, once the evaluator has asked.
    pub outer: OnceCell<Vec<Id>>,
}

/// The node that an instruction came from. It is for people, and must never decide a value.
#[derive(Debug, Default, PartialEq)]
pub struct Origin {
    pub name: String,
    pub op: String,
}

#[derive(Default)]
pub struct Builder {
    instructions: FrozenVec<Box<Built>>,
    bodies: FrozenVec<Box<Body>>,
    origins: FrozenVec<Box<Origin>>,
    origin: Cell<u32>,
    pub(crate) ties: Cell<Option<Ties>>,
    region: Cell<Region>,
    regions: Cell<u32>,
    error: RefCell<Option<String>>,
    scalars: RefCell<FxHashMap<Literal, Id>>,
    pub(crate) reducers: RefCell<FxHashMap<(Binary, Dtype), Computation>>,
    pub(crate) knowledge: RefCell<Knowledge>,
}

impl Builder {
    /// The most dimensions of one tensor, as in TensorFlow.
    pub const MAX_RANK: usize = 254;
    /// The most elements of one tensor. Its size in bytes then fits 64 bits with room to spare.
    pub const MAX_ELEMENTS: i64 = 1 << 52;

    pub fn new() -> Builder {
        let builder = Builder::default();
        builder.origins.push(Box::default());
        builder
    }

    /// The number of instructions so far.
    pub fn size(&self) -> usize {
        self.instructions.len()
    }

    pub fn tensor(&self, id: Id) -> Tensor<'_> {
        Tensor { builder: self, id }
    }

    /// Runs `build`, whose instructions carry this node's name and op type.
    pub fn on_behalf_of<R>(&self, name: &str, op: &str, build: impl FnOnce() -> R) -> R {
        let outer = self.origin.replace(self.origins.len() as u32);
        self.origins.push(Box::new(Origin { name: name.to_owned(), op: op.to_owned() }));
        let result = build();
        self.origin.set(outer);
        result
    }

    /// Records a broken rule, unless one is recorded already, and returns a placeholder.
    pub fn fail(&self, message: String) -> Tensor<'_> {
        self.error.borrow_mut().get_or_insert(message);
        self.add(Operation::Invalid, Shape::array(Dtype::F32, &[]), &[])
    }

    /// The first rule broken since the last call.
    pub fn take_error(&self) -> Option<String> {
        self.error.take()
    }

    /// A value from outside the current region: the entry's argument, or a loop's state.
    pub fn parameter(&self, shape: Shape) -> Tensor<'_> {
        self.add(Operation::Parameter, shape, &[])
    }

    pub fn constant(&self, literal: Literal) -> Tensor<'_> {
        let shape = Shape::array(literal.dtype(), literal.dims());
        // Constants belong to the entry, so that every region can use them.
        let add = |literal| {
            self.within(Region::ENTRY, || self.add(Operation::Constant(literal), shape, &[]))
        };
        if !literal.dims().is_empty() {
            return add(literal);
        }
        let mut scalars = self.scalars.borrow_mut();
        self.tensor(*scalars.entry(literal).or_insert_with_key(|key| add(key.clone()).id))
    }

    pub fn scalar(&self, dtype: Dtype, value: impl Into<Scalar>) -> Tensor<'_> {
        self.constant(Literal::scalar(dtype, value))
    }

    pub fn vector(
        &self,
        dtype: Dtype,
        values: impl IntoIterator<Item: Into<Scalar>>,
    ) -> Tensor<'_> {
        self.constant(Literal::vector(dtype, values))
    }

    pub fn full(&self, dtype: Dtype, dims: &[i64], value: impl Into<Scalar>) -> Tensor<'_> {
        self.scalar(dtype, value).broadcast_to(dims)
    }

    pub fn zeros(&self, dtype: Dtype, dims: &[i64]) -> Tensor<'_> {
        self.full(dtype, dims, 0)
    }

    pub fn new_region(&self) -> Region {
        self.regions.set(self.regions.get() + 1);
        Region(self.regions.get())
    }

    /// Runs `build` with its instructions going to `region`, which may be entered many times.
    pub fn within<R>(&self, region: Region, build: impl FnOnce() -> R) -> R {
        let outer = self.region.replace(region);
        let result = build();
        self.region.set(outer);
        result
    }

    pub fn close(&self, region: Region, params: &[Tensor], results: &[Tensor]) -> Computation {
        self.bodies.push(Box::new(Body {
            region,
            params: ids(params),
            results: ids(results),
            outer: OnceCell::new(),
        }));
        Computation(self.bodies.len() as u32 - 1)
    }

    pub(crate) fn add(&self, op: Operation, shape: Shape, operands: &[Tensor]) -> Tensor<'_> {
        self.add_calling(op, shape, operands, &[])
    }

    pub(crate) fn add_calling(
        &self,
        op: Operation,
        shape: Shape,
        operands: &[Tensor],
        called: &[Computation],
    ) -> Tensor<'_> {
        if let Shape::Array(_, dims) = &shape {
            let fits = element_count(dims).is_some_and(|count| count <= Self::MAX_ELEMENTS);
            if !fits || dims.len() > Self::MAX_RANK {
                return self
                    .fail(format!("a tensor would be {shape}, which is negative or too large"));
            }
        }
        self.instructions.push(Box::new(Built {
            op,
            shape,
            operands: ids(operands),
            called: called.to_vec(),
            sharding: OnceCell::new(),
            region: self.region.get(),
            origin: self.origin.get(),
            ties: self.ties.get(),
            is_compilers_choice: Cell::new(false),
            replacement: Cell::new(None),
        }));
        self.tensor(Id(self.instructions.len() as u32 - 1))
    }

    pub(crate) fn get(&self, id: Id) -> &Built {
        &self.instructions[id.0 as usize]
    }

    pub(crate) fn body(&self, computation: Computation) -> &Body {
        &self.bodies[computation.0 as usize]
    }

    /// Looks through replaced parameters.
    pub(crate) fn resolve(&self, mut id: Id) -> Id {
        while let Some(outer) = self.get(id).replacement.get() {
            id = outer;
        }
        id
    }
}

fn ids(tensors: &[Tensor]) -> Vec<Id> {
    tensors.iter().map(|tensor| tensor.id).collect()
}

/// The result of an instruction: an array, or sometimes a tuple or a token.
#[derive(Clone, Copy)]
pub struct Tensor<'b> {
    pub(crate) builder: &'b Builder,
    pub(crate) id: Id,
}

impl<'b> Tensor<'b> {
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    pub fn id(self) -> Id {
        self.id
    }

    pub fn origin(self) -> &'b Origin {
        &self.builder.origins[self.builder.get(self.id).origin as usize]
    }

    /// Marks this as a setting that the program has left to its compiler. It must not be a scalar
    /// constant, as those are shared.
    pub fn chosen_by_compiler(self) -> Tensor<'b> {
        self.builder.get(self.id).is_compilers_choice.set(true);
        self
    }

    pub fn is_compilers_choice(self) -> bool {
        self.builder.get(self.id).is_compilers_choice.get()
    }

    pub fn shape(self) -> &'b Shape {
        &self.builder.get(self.id).shape
    }

    pub fn dtype(self) -> Dtype {
        if let Shape::Array(dtype, _) = self.shape() { *dtype } else { Dtype::Pred }
    }

    pub fn dims(self) -> &'b [i64] {
        self.shape().dims()
    }

    pub fn rank(self) -> usize {
        self.dims().len()
    }

    /// The size along `axis`. An axis that is not there breaks a rule, and has size 1.
    pub fn dim(self, axis: usize) -> i64 {
        self.dims().get(axis).copied().unwrap_or_else(|| {
            self.builder.fail(format!("{self} has no axis {axis}"));
            1
        })
    }

    /// The size along each of `axes`.
    pub fn sizes(self, axes: &[usize]) -> Vec<i64> {
        axes.iter().map(|&axis| self.dim(axis)).collect()
    }

    /// The number of elements.
    pub fn count(self) -> i64 {
        self.dims().iter().product()
    }

    /// Every axis, in order.
    pub fn axes(self) -> Vec<usize> {
        (0..self.rank()).collect()
    }

    /// A scalar of this tensor's type.
    pub fn scalar_like(self, value: impl Into<Scalar>) -> Tensor<'b> {
        self.builder.scalar(self.dtype(), value)
    }

    pub fn full_like(self, value: impl Into<Scalar>) -> Tensor<'b> {
        self.builder.full(self.dtype(), self.dims(), value)
    }

    pub fn zeros_like(self) -> Tensor<'b> {
        self.full_like(0)
    }

    /// An instruction on this operand alone, with the same element type.
    pub(crate) fn derive(self, op: Operation, dims: Vec<i64>) -> Tensor<'b> {
        self.builder.add(op, Shape::Array(self.dtype(), dims), &[self])
    }

    /// Gives an instruction that was just added its sharding.
    pub fn placed(self, sharding: Option<OpSharding>) -> Tensor<'b> {
        if let Some(sharding) = sharding {
            self.builder.get(self.id).sharding.get_or_init(|| Box::new(sharding));
        }
        self
    }
}

/// Shows the shape, for messages.
impl fmt::Display for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shape().fmt(f)
    }
}
