//! Errors that name a place, a cause and a way out.
//!
//! A [`Diagnostic`] wraps the message that travels over gRPC, so a terminal, JSON and a remote
//! client all see the same structure.

mod code;
mod help;
mod render;
pub mod site;

use std::ops::Deref;

pub use code::Code;
pub use help::{Help, Setting};
pub use render::{CUT, Name};
use tpubridge_proto::v1;
pub use v1::{FileSite, NodeSite};

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

/// One problem.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic(Box<v1::Diagnostic>);

impl Diagnostic {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        let (code, message) = (code.name().to_owned(), message.into());
        v1::Diagnostic { code, message, ..Default::default() }.into()
    }

    /// A code from a later server counts as `Internal`.
    pub fn code(&self) -> Code {
        Code::from_name(&self.0.code).unwrap_or(Code::Internal)
    }

    /// Names the node at fault. The first, and so innermost, node stays.
    pub fn at(mut self, node: impl Into<NodeSite>) -> Self {
        self.0.node.get_or_insert_with(|| node.into());
        self
    }

    /// Names the file at fault, unless one is named already.
    pub fn in_file(self, name: impl Into<String>) -> Self {
        self.at_line(FileSite { name: name.into(), ..Default::default() })
    }

    /// Names a place in a text file, unless a file is named already.
    pub fn at_line(mut self, site: FileSite) -> Self {
        self.0.file.get_or_insert(site);
        self
    }

    /// Adds a cause that lies in another node.
    pub fn because(mut self, node: impl Into<NodeSite>, message: impl Into<String>) -> Self {
        self.0.notes.push(v1::Note { message: message.into(), node: Some(node.into()) });
        self
    }

    pub fn note(mut self, message: impl Into<String>) -> Self {
        self.0.notes.push(v1::Note { message: message.into(), node: None });
        self
    }

    /// Says what to change: a string, or a [`help!`] that names settings.
    pub fn help(mut self, help: impl Into<Help>) -> Self {
        let Help(parts) = help.into();
        self.0.help = parts.iter().map(|part| part.text.as_str()).collect();
        let names_setting = parts.iter().any(|part| !part.setting.is_empty());
        self.0.help_parts = if names_setting { parts } else { Vec::new() };
        self
    }

    /// Puts a front end's own words for each setting in the help.
    pub fn reworded(mut self, wording: impl Fn(Setting) -> &'static str) -> Self {
        if !self.0.help_parts.is_empty() {
            self.0.help = Help(std::mem::take(&mut self.0.help_parts)).worded(wording);
        }
        self
    }

    /// Replaces the help with the candidate that `typed` was probably meant to be, if any is near.
    pub fn suggest<'a>(self, typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(typed, candidates) {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    /// Lists the inputs whose values would resolve the problem.
    pub fn needs_inputs(mut self, names: Vec<String>) -> Self {
        self.0.needed_inputs = names;
        self
    }
}

impl Deref for Diagnostic {
    type Target = v1::Diagnostic;

    fn deref(&self) -> &v1::Diagnostic {
        &self.0
    }
}

impl From<v1::Diagnostic> for Diagnostic {
    fn from(message: v1::Diagnostic) -> Self {
        Diagnostic(Box::new(message))
    }
}

impl From<Diagnostic> for v1::Diagnostic {
    fn from(diagnostic: Diagnostic) -> Self {
        *diagnostic.0
    }
}

impl std::error::Error for Diagnostic {}

/// Every problem that one pass found. Never empty when it is an error.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Diagnostics(vec![diagnostic])
    }
}

impl From<v1::Diagnostics> for Diagnostics {
    fn from(message: v1::Diagnostics) -> Self {
        Diagnostics(message.diagnostics.into_iter().map(Into::into).collect())
    }
}

impl From<Diagnostics> for v1::Diagnostics {
    fn from(diagnostics: Diagnostics) -> Self {
        v1::Diagnostics { diagnostics: diagnostics.0.into_iter().map(Into::into).collect() }
    }
}

impl std::error::Error for Diagnostics {}

/// The candidate that `typed` is most likely a slip of the hand for.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let allowed = (typed.len() / 3).clamp(1, 4);
    candidates
        .into_iter()
        .filter(|name| name.len().abs_diff(typed.len()) <= allowed && name.len() <= 256)
        .map(|name| (strsim::osa_distance(&typed.to_lowercase(), &name.to_lowercase()), name))
        .filter(|&(distance, _)| distance <= allowed)
        .min()
        .map(|(_, name)| name)
}

/// Names for a message: the first few in backquotes, and a count of the rest.
pub fn listing(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    const SHOWN: usize = 12;
    let mut names = names.into_iter();
    let mut parts: Vec<String> =
        names.by_ref().take(SHOWN).map(|name| format!("`{}`", name.as_ref())).collect();
    parts.extend(
        Some(names.count()).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more")),
    );
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

/// Builds a [`Diagnostic`] from a code and a format string.
#[macro_export]
macro_rules! error {
    ($code:ident, $($format:tt)+) => {
        $crate::Diagnostic::new($crate::Code::$code, format!($($format)+))
    };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+).into())
    };
}

/// Returns early with an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    };
}
