//! Where an op was written: in the names of its instructions, and in errors.

use std::fmt::Write;

use tpubridge_diagnostic::{Diagnostic, FileSite};
use tpubridge_mlir::Operation;

use crate::read::Module;

/// Names grow with each level of calls, and every instruction has one.
const MAX_SCOPE_BYTES: usize = 256;

/// What the calls that led to a function say about its ops.
#[derive(Clone, Default)]
pub struct Caller<'m> {
    /// Empty, or it ends with `/`.
    scope: String,
    /// The user's own line. The ops of a library's function often have none.
    line: Option<(&'m str, u32)>,
}

impl<'m> Caller<'m> {
    pub fn outermost(scope: &str) -> Caller<'m> {
        let scope = if scope.is_empty() { String::new() } else { format!("{scope}/") };
        Caller { scope, line: None }
    }

    /// For the ops of the function that `call` calls.
    pub fn through(&self, module: &'m Module, call: &Operation) -> Caller<'m> {
        let scope = match module.locations.names(call.location).next() {
            Some(name) if self.scope.len() + name.len() < MAX_SCOPE_BYTES => {
                format!("{}{name}/", self.scope)
            }
            _ => self.scope.clone(),
        };
        Caller { scope, line: self.line(module, call) }
    }

    fn line(&self, module: &'m Module, op: &Operation) -> Option<(&'m str, u32)> {
        let own =
            module.locations.frames(op.location).find(|(file, _)| !file.contains("-packages"));
        own.or(self.line)
    }

    /// Such as `jit(f)/mul (model.py:12)`. XLA keeps only names through its passes, so the line is
    /// part of the name.
    pub fn name(&self, module: &'m Module, op: &Operation, name: &mut String) {
        let own = module.locations.names(op.location).next().unwrap_or(&op.name);
        name.clone_from(&self.scope);
        name.push_str(&own[..own.floor_char_boundary(MAX_SCOPE_BYTES)]);
        if let Some((path, line)) = self.line(module, op) {
            let file = path.rsplit('/').next().unwrap_or_default();
            _ = write!(name, " ({}:{line})", &file[..file.floor_char_boundary(MAX_SCOPE_BYTES)]);
        }
    }

    /// Gives `error` the place of `op`, unless an op inside that has given it one.
    pub fn locate(&self, module: &'m Module, op: &Operation, error: Diagnostic) -> Diagnostic {
        if error.file.is_some() {
            return error;
        }
        let site = module.site(op);
        let source = |(name, line): (&str, u32)| FileSite {
            name: name.to_owned(),
            line,
            ..FileSite::default()
        };
        let name = &op.name;
        match self.line(module, op).map(source).or_else(|| module.source(op)) {
            Some(source) if site.line == 0 => {
                error.note(format!("the op is `{name}`")).at_line(source)
            }
            Some(FileSite { name: file, line, .. }) => {
                error.note(format!("the op is `{name}`, from {file}:{line}")).at_line(site)
            }
            None => error.note(format!("the op is `{name}`")).at_line(site),
        }
    }
}
