//! What the rule for an op sees of it.

use tpubridge_diagnostic::{Result, error};
use tpubridge_hlo::{Dtype, Shape, Tensor};
use tpubridge_mlir::{Attribute, Dictionary, Operation, Type};

use super::types::{dtype_of, shape_of};

/// An op, with the values of its operands.
#[derive(Clone, Copy)]
pub struct Step<'s, 'b> {
    pub op: &'s Operation,
    /// Without the dialect.
    pub name: &'s str,
    pub operands: &'s [Tensor<'b>],
    pub attributes: &'s Dictionary,
}

pub type Results<'b> = Result<Vec<Tensor<'b>>>;

/// A negative axis becomes one that no tensor has, which the builder then refuses.
fn as_axis(axis: i64) -> usize {
    usize::try_from(axis).unwrap_or(u32::MAX as usize)
}

impl<'s, 'b> Step<'s, 'b> {
    pub fn exactly<const N: usize>(&self) -> Result<[Tensor<'b>; N]> {
        let count = self.operands.len();
        self.operands
            .try_into()
            .map_err(|_| error!(InvalidNode, "the operands must number {N}, not {count}"))
    }

    /// The first `N` operands, and the others.
    pub fn leading<const N: usize>(&self) -> Result<([Tensor<'b>; N], &'s [Tensor<'b>])> {
        let split = self.operands.split_first_chunk().map(|(first, rest)| (*first, rest));
        split.ok_or_else(|| error!(InvalidNode, "the operands must number {N} or more"))
    }

    pub fn require_arrays(&self) -> Result<()> {
        let other = self.operands.iter().find(|each| !matches!(each.shape(), Shape::Array(..)));
        other.map_or(Ok(()), |other| Err(error!(InvalidNode, "{other} is not a tensor")))
    }

    pub fn integer(&self, name: &str) -> i64 {
        self.attributes.integer(name).unwrap_or(-1)
    }

    pub fn integers(&self, name: &str) -> Vec<i64> {
        self.attributes.integers(name)
    }

    pub fn axis(&self, name: &str) -> usize {
        as_axis(self.integer(name))
    }

    pub fn axes(&self, name: &str) -> Vec<usize> {
        self.integers(name).into_iter().map(as_axis).collect()
    }

    /// A list of lists of integers.
    pub fn rows(&self, name: &str) -> Vec<Vec<i64>> {
        let row = |row: &Attribute| {
            row.as_list().into_iter().flatten().filter_map(Attribute::as_integer).collect()
        };
        self.attributes.list(name).iter().map(row).collect()
    }

    pub fn word(&self, name: &str) -> &'s str {
        self.attributes.string(name).unwrap_or_default()
    }

    /// The one of `all` that the attribute `name` spells.
    pub fn case<T: Copy>(&self, name: &str, all: &[T], spell: fn(T) -> &'static str) -> Result<T> {
        let word = self.word(name);
        let found = all.iter().copied().find(|&each| spell(each) == word);
        found.ok_or_else(|| error!(InvalidNode, "`{name}` can't be `{word}`"))
    }

    /// One of XLA's frontend attributes.
    pub fn frontend(&self, name: &str) -> Option<&'s str> {
        self.attributes.get("mhlo.frontend_attributes")?.as_dictionary()?.string(name)
    }

    pub fn frontend_attributes(&self) -> impl Iterator<Item = (String, String)> {
        let all =
            self.attributes.get("mhlo.frontend_attributes").and_then(Attribute::as_dictionary);
        all.into_iter().flat_map(|all| &all.0).map(|(name, value)| {
            (name.to_string(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        })
    }

    pub fn result_type(&self, index: usize) -> Result<&'s Type> {
        self.op
            .result_types
            .get(index)
            .ok_or_else(|| error!(InvalidNode, "the op has too few results"))
    }

    /// The declared element type of the first result.
    pub fn dtype(&self) -> Result<Dtype> {
        dtype_of(self.result_type(0)?)
    }

    /// The declared sizes of a result, which must all be static.
    pub fn dims(&self, index: usize) -> Result<Vec<i64>> {
        Ok(shape_of(self.result_type(index)?)?.dims().to_vec())
    }
}
