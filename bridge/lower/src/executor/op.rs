//! What a lowering sees of its node.
//!
//! A lowering reads like the op's definition: fetch the inputs, check them, build the result. The
//! executor attaches the node, its call stack and its input shapes to any error, and checks the
//! number and types of the outputs.

use tpubridge_diagnostic::{NodeSite, Result, Setting, bail, ensure, error, help};
use tpubridge_graph::marks::MUST_COMPILE;
use tpubridge_graph::{Attr, Attrs, DataType, Fact, FromAttr, Function, FunctionRef, Node};
use tpubridge_hlo::{Builder, Computation, Dtype, Shape, Tensor};

use super::Executor;
use crate::value::{Bounded, Cell, Value};

/// A node's outputs. Make them with `.into()`: from a tensor or a [`Value`], from an array or
/// vector of either, or from `()`.
pub struct Outputs(pub Vec<Value>);

pub type Lowered = Result<Outputs>;

impl From<()> for Outputs {
    fn from((): ()) -> Outputs {
        Outputs(Vec::new())
    }
}

impl From<Value> for Outputs {
    fn from(value: Value) -> Outputs {
        Outputs(vec![value])
    }
}

impl From<Tensor<'_>> for Outputs {
    fn from(tensor: Tensor) -> Outputs {
        Value::from(tensor).into()
    }
}

impl From<Bounded<'_>> for Outputs {
    fn from(bounded: Bounded) -> Outputs {
        Value::from(bounded).into()
    }
}

impl<T: Into<Value>> From<Vec<T>> for Outputs {
    fn from(values: Vec<T>) -> Outputs {
        Outputs(values.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Outputs {
    fn from(values: [T; N]) -> Outputs {
        Vec::from(values).into()
    }
}

/// One node with the values of its inputs. Inputs go by the names in the op's signature, where
/// Python's `axis` is often `dim`, `dimension` or `reduction_indices`.
#[derive(Clone, Copy)]
pub struct Op<'a> {
    pub executor: &'a Executor<'a>,
    pub node: &'a Node,
    pub values: &'a [Value],
    /// The function that holds the node, and the op that called it.
    pub function: &'a Function,
    pub caller: Option<&'a Op<'a>>,
}

/// `axis` as a position among `rank` axes; a negative one counts from the end.
pub fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    require!((-count..count).contains(&axis), "the axis {axis} is outside [-{rank}, {rank})");
    Ok(axis.rem_euclid(count) as usize)
}

pub fn xla_dtype(dtype: DataType) -> Result<Dtype> {
    Dtype::from_tensorflow(dtype).ok_or_else(|| {
        error!(Unsupported, "XLA has no type for {}", dtype.as_str_name()).help(help![
            "keep this part on the host with ",
            Setting::SoftPlacement,
            ", or feed its result"
        ])
    })
}

impl<'a> Op<'a> {
    pub fn hlo(&self) -> &'a Builder {
        &self.executor.hlo
    }

    /// The op's type, such as `Conv2D`.
    #[expect(clippy::misnamed_getters, reason = "the name of the op, not of its node")]
    pub fn name(&self) -> &'a str {
        &self.node.op
    }

    pub fn site(&self) -> NodeSite {
        let own = |op: &Op| NodeSite {
            function: op.executor.function_name(op.function).to_owned(),
            ..op.node.into()
        };
        let callers = std::iter::successors(self.caller, |op| op.caller).map(own).collect();
        NodeSite { callers, ..own(self) }
    }

    /// Whether the node lies within a function that was traced with `jit_compile=True`, which
    /// TensorFlow can run only through XLA.
    pub fn is_jit_compiled(&self) -> bool {
        let says = |attrs: &Attrs| attrs.get(MUST_COMPILE).map(|flag| flag == &Attr::B(true));
        std::iter::successors(Some(self), |op| op.caller).any(|op| {
            let call = op.caller.filter(|caller| caller.node.is(Fact::Call));
            call.and_then(|call| says(&call.node.attrs)).or(says(&op.function.attrs)) == Some(true)
        })
    }

    /// An attribute, or the op's default for it. See [`FromAttr`] for the types.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.node.attr(name)
    }

    /// An attribute that only some versions of the op have.
    pub fn attr_or<T: FromAttr<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.node.optional_attr(name)?.unwrap_or(default))
    }

    pub fn dtype_attr(&self, name: &str) -> Result<Dtype> {
        xla_dtype(self.attr(name)?)
    }

    /// For an input that only some versions of the op have.
    pub fn has_input(&self, name: &str) -> bool {
        self.node.signature().is_some_and(|each| each.inputs().iter().any(|arg| arg.name == name))
    }

    /// The values of an input that may be a list.
    pub fn value_list(&self, name: &str) -> Result<&'a [Value]> {
        let mut start = 0;
        for arg in self.node.signature().map_or(&[][..], |signature| signature.inputs()) {
            let end = start + self.node.arg_len(arg)?;
            if arg.name == name {
                let values = self.values.get(start..end);
                return values.ok_or_else(|| error!(InvalidNode, "the input `{name}` is missing"));
            }
            start = end;
        }
        bail!(Internal, "{} has no input named `{name}`", self.name())
    }

    pub fn value(&self, name: &str) -> Result<&'a Value> {
        self.value_list(name)?
            .first()
            .ok_or_else(|| error!(InvalidNode, "the input `{name}` is empty"))
    }

    /// `value` as a tensor of static shape; `what` names it in the error.
    pub fn tensor(&self, value: &Value, what: &str) -> Result<Tensor<'a>> {
        match value {
            &Value::Tensor(id) => Ok(self.hlo().tensor(id)),
            Value::Padded(_) => {
                let padded = self.as_bounded(value, what)?;
                Ok(self.fixed_along(&padded, &padded.data.axes(), what)?.data)
            }
            other => {
                self.executor.faults.borrow_mut().refused = other.fault();
                let is = other.describe(self.hlo());
                bail!(Unsupported, "`{what}` must be a tensor of static shape, but it is {is}")
            }
        }
    }

    pub fn input(&self, name: &str) -> Result<Tensor<'a>> {
        self.tensor(self.value(name)?, name)
    }

    pub fn input_list(&self, name: &str) -> Result<Vec<Tensor<'a>>> {
        self.value_list(name)?.iter().map(|value| self.tensor(value, name)).collect()
    }

    /// The first `N` inputs, whatever their names.
    pub fn inputs<const N: usize>(&self) -> Result<[Tensor<'a>; N]> {
        let tensors = self.values.iter().take(N).map(|value| self.tensor(value, "an input"));
        let tensors = tensors.collect::<Result<Vec<_>>>()?.try_into();
        tensors.map_err(|_| error!(InvalidNode, "{} takes {N} inputs", self.name()))
    }

    pub fn ranked(&self, name: &str, rank: usize) -> Result<Tensor<'a>> {
        let tensor = self.input(name)?;
        require!(tensor.rank() == rank, "`{name}` must have rank {rank}, but it is {tensor}");
        Ok(tensor)
    }

    pub fn ranked_at_least(&self, name: &str, rank: usize) -> Result<Tensor<'a>> {
        let tensor = self.input(name)?;
        require!(
            tensor.rank() >= rank,
            "`{name}` must have rank {rank} or more, but it is {tensor}"
        );
        Ok(tensor)
    }

    /// An input of one element, as a scalar. Old graphs give such inputs as vectors.
    pub fn scalar(&self, name: &str) -> Result<Tensor<'a>> {
        let tensor = self.input(name)?;
        require!(tensor.count() == 1, "`{name}` must be a scalar, but it is {tensor}");
        Ok(tensor.reshape(&[]))
    }

    /// The cell behind a resource input.
    pub fn cell(&self, name: &str) -> Result<Cell> {
        match self.value(name)? {
            &Value::Handle(cell) => Ok(cell),
            other => bail!(
                InvalidNode,
                "`{name}` must be a resource, but it is {}",
                other.describe(self.hlo())
            ),
        }
    }

    /// The present value of the variable that input `name` is the handle of.
    pub fn read(&self, name: &str) -> Result<Tensor<'a>> {
        self.tensor(&self.executor.load(self.cell(name)?), name)
    }

    /// Sets that variable. It keeps its type and shape, as its buffer is reused.
    pub fn write(&self, name: &str, value: Tensor<'a>) -> Result<()> {
        let old = self.read(name)?;
        require!(old.dtype() == value.dtype(), "the variable is {old}, and can't take {value}");
        ensure!(
            old.dims() == value.dims(),
            Unsupported,
            "the variable is {old}, and can't change shape to {value}"
        );
        self.executor.store(self.cell(name)?, value.into());
        Ok(())
    }

    /// Builds an effect that comes after all earlier ones. `build` takes a token, and returns the
    /// one that follows its effect.
    pub fn effect<R>(&self, build: impl FnOnce(Tensor<'a>) -> (Tensor<'a>, R)) -> Result<R> {
        let (token, result) =
            build(self.tensor(&self.executor.load(Executor::TOKEN), "the token")?);
        self.executor.store(Executor::TOKEN, token.into());
        Ok(result)
    }

    /// The function that an attribute names.
    pub fn function_attr(&self, name: &str) -> Result<&'a Function> {
        self.executor.library.get(&self.attr::<FunctionRef>(name)?.name)
    }

    /// Lowers `function` in place. A result whose node failed is opaque.
    pub fn call(&self, function: &'a Function, args: &[Value]) -> Result<Vec<Value>> {
        self.executor.call(function, args, Some(self))
    }

    /// The function that an attribute names, as a computation on scalars of these types.
    pub fn computation(&self, attr: &str, params: &[Dtype]) -> Result<Computation> {
        let (hlo, function) = (self.hlo(), self.function_attr(attr)?);
        let region = hlo.new_region();
        hlo.within(region, || {
            let params: Vec<Tensor> =
                params.iter().map(|&dtype| hlo.parameter(Shape::array(dtype, &[]))).collect();
            let cells = self.executor.cells();
            let results =
                self.call(function, &params.iter().map(|&param| param.into()).collect::<Vec<_>>())?;
            ensure!(
                self.executor.replace_cells(cells.clone()) == cells,
                Unsupported,
                "the function `{attr}` has side effects"
            );
            results.iter().for_each(|result| self.executor.report_if_opaque(result));
            let results: Result<Vec<Tensor>> =
                results.iter().map(|result| self.tensor(result, attr)).collect();
            Ok(hlo.close(region, &params, &results?))
        })
    }

    /// Lowers another node, or this one on other values, as part of this op.
    pub fn lower_as(&self, node: &Node, values: &[Value]) -> Result<Vec<Value>> {
        Op { node, values, ..*self }.dispatch()
    }
}
