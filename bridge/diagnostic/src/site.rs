//! Lines and columns of text files.

use tpubridge_proto::v1::File;

use crate::{CUT, Diagnostic, FileSite, error};

pub fn without_bom(content: &[u8]) -> &[u8] {
    content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content)
}

/// The place of a byte in `file`, counted from after any byte order mark.
pub fn site(file: &File, offset: usize) -> FileSite {
    /// A whole model can be one line, so only this much is kept on each side of the place.
    const CONTEXT: usize = 120;
    let (before, after) = without_bom(&file.content).split_at(offset);
    let is_end = |&byte: &u8| byte == b'\n';
    let left = before.rsplit(is_end).next().unwrap_or_default();
    let right = after[..after.len().min(CONTEXT)].split(is_end).next().unwrap_or_default();
    let column = String::from_utf8_lossy(left).chars().count() + 1;
    let text = match left.len().checked_sub(CONTEXT) {
        Some(1..) => [CUT.as_bytes(), right].concat(),
        _ => [left, right].concat(),
    };
    FileSite {
        name: file.name.clone(),
        line: before.iter().filter(|byte| is_end(byte)).count() as u32 + 1,
        column: column as u32,
        text: String::from_utf8_lossy(&text).trim_end().to_owned(),
    }
}

/// A syntax error at the start of `rest`.
pub fn expected(what: &str, rest: &[u8]) -> Diagnostic {
    let found = String::from_utf8_lossy(&rest[..rest.len().min(24)]);
    match found.split_ascii_whitespace().next() {
        Some(found) => error!(BadFile, "expected {what}, found `{found}`"),
        None => error!(BadFile, "expected {what}, but the file ends")
            .help("the file is cut short, or a `}` is missing"),
    }
}
