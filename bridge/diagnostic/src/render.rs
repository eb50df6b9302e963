//! Diagnostics as text for a terminal.

use std::fmt::{self, Display, Formatter};

use crate::{Diagnostic, Diagnostics};

impl Display for Diagnostic {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}", self.code, self.message)?;
        if let Some(file) = &self.file {
            write!(f, "\n  --> {}", file.name)?;
        }
        if let Some(node) = &self.node {
            write!(f, "\n  --> node `{}` ({})", node.name, node.op)?;
        }
        for note in &self.notes {
            let name = note.node.as_ref().map(|node| format!("`{}`: ", node.name));
            write!(f, "\n  note: {}{}", name.unwrap_or_default(), note.message)?;
        }
        if !self.help.is_empty() {
            write!(f, "\n  help: {}", self.help)?;
        }
        Ok(())
    }
}

impl Display for Diagnostics {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let texts: Vec<String> = self.0.iter().map(Diagnostic::to_string).collect();
        f.write_str(&texts.join("\n\n"))
    }
}
