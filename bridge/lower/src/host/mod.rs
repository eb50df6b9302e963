//! The host's part of a plan: it gives each cluster its shapes and, in a run, its values.

mod cluster;
mod compile;
mod device;
mod run;

pub use compile::lower;
pub use device::Device;
pub use run::run;
use tpubridge_diagnostic::{Result, error};
use tpubridge_graph::{Input, InputKind, Program};
use tpubridge_hlo::{Dtype, Id, Shape, Tensor};
use tpubridge_proto::v1;

use crate::executor::Executor;
use crate::op::xla_dtype;
use crate::value::Value;

/// A value for each of the program's inputs, and the parameter behind it if XLA can hold it.
fn bind_inputs(executor: &Executor, program: &Program) -> (Vec<Value>, Vec<Option<Id>>) {
    let bind = |(input, &param): (&Input, _)| {
        let (hlo, node): (_, &tpubridge_graph::Node) = (&executor.hlo, &program.entry.graph[param]);
        let kind = if input.kind == InputKind::Variable { "variable" } else { "input" };
        let parameter = xla_dtype(input.dtype).and_then(|dtype| {
            let parameter = hlo.on_behalf_of(&input.name, kind, || {
                hlo.parameter(Shape::array(dtype, &input.dims))
            });
            hlo.take_error().map_or(Ok(parameter), |rule| Err(error!(LimitExceeded, "{rule}")))
        });
        let id = parameter.as_ref().ok().map(|parameter| parameter.id());
        let content = parameter.map_or_else(|why| executor.opaque(why.at(node)), Value::from);
        match input.kind {
            InputKind::Tensor => (content, id),
            InputKind::Variable => (Value::Handle(executor.new_cell(content)), id),
        }
    };
    program.inputs.iter().zip(&program.entry.params).map(bind).unzip()
}

/// Runs the host's graph, all of whose results are needed.
fn call_entry(executor: &Executor, program: &Program, args: &[Value]) -> Result<Vec<Value>> {
    let results = executor.call(&program.entry, args, None)?;
    results.iter().for_each(|result| executor.need(result));
    Ok(results)
}

fn tensor_type(dtype: Dtype, dims: &[i64]) -> v1::TensorType {
    v1::TensorType { dtype: dtype.to_tensorflow().as_str_name().to_owned(), shape: dims.to_vec() }
}

fn type_of(tensor: Tensor) -> Option<v1::TensorType> {
    Some(tensor_type(tensor.dtype(), tensor.dims()))
}
