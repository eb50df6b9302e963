//! Binds the trailing arguments of a SavedModel's function to the objects that it captured.

use tpubridge_diagnostic::{Result, ensure, error};

use crate::marks::SAVED_OBJECT;
use crate::read::Model;
use crate::{Attrs, Function, PartialShape};

pub fn bind(function: &mut Function, name: &str, model: Model) -> Result<()> {
    let Some(saved) = model.objects.concrete_functions.get(name) else { return Ok(()) };
    let damaged =
        || error!(BadFile, "the captures of `{name}` are not in the model's object graph");
    let first = function.params.len().checked_sub(saved.bound_inputs.len()).ok_or_else(damaged)?;
    for (id, &position) in function.params.split_off(first).into_iter().zip(&saved.bound_inputs) {
        let object = model.objects.nodes.get(position as usize).ok_or_else(damaged)?;
        let node = &mut function.graph[id];
        if let Some(constant) = &object.constant {
            let source = model.graph.node.iter().find(|node| node.name == constant.operation);
            let source = source.ok_or_else(damaged)?;
            ensure!(source.op == "Const", Unsupported, "`{name}` captures a computed tensor");
            (node.op, node.attrs) = (source.op.clone(), Attrs(source.attr.clone()));
            continue;
        }
        if let Some(variable) = &object.variable {
            let shape = variable.shape.as_ref().map(PartialShape::from).unwrap_or_default();
            node.attrs.set_types("_handle_dtypes", [variable.dtype()]);
            node.attrs.set_shapes("_handle_shapes", &[shape]);
            node.attrs.set_int(SAVED_OBJECT, position.into());
        }
        function.params.push(id);
    }
    Ok(())
}
