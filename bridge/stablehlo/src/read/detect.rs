//! Tells StableHLO from the other formats of a model.

use bytes::Bytes;
use memchr::memmem;
use tpubridge_diagnostic::site::without_bom;
use tpubridge_mlir::bytecode;

use super::export;

const DIALECTS: [&str; 4] = ["stablehlo", "vhlo", "mhlo", "chlo"];

/// Whether the file is for [`super::Module::read`]. MLIR with any op of TensorFlow's is not.
pub fn is_stablehlo(content: &Bytes) -> bool {
    if content.starts_with(bytecode::MAGIC) {
        let dialects = bytecode::dialects(content).unwrap_or_default();
        return bytecode::producer(content).is_ok_and(|producer| producer.starts_with("StableHLO"))
            || dialects.iter().any(|name| DIALECTS.contains(&&**name))
                && !dialects.iter().any(|name| matches!(&**name, "tf" | "tf_executor" | "tfl"));
    }
    if is_mlir_text(content) {
        let holds = |word: &str| memmem::find(content, word.as_bytes()).is_some();
        // Among names that start so, only an op's is followed by its operands.
        let is_op = |at: usize| {
            let mut rest =
                content[at + 1..].iter().take(256).skip_while(|&&byte| byte != b'"').skip(1);
            rest.next() == Some(&b'(') && matches!(rest.next(), Some(b'%' | b')'))
        };
        let has_ops = |prefix: &str| memmem::find_iter(content, prefix).any(is_op);
        return DIALECTS.iter().any(|name| holds(&format!("{name}.")))
            && !(has_ops("\"tf.") || has_ops("\"tfl.") || holds("tf_executor.graph"));
    }
    export::artifact(content).is_some() || export::refuse_damaged(content).is_err()
}

fn is_mlir_text(content: &[u8]) -> bool {
    // `#` starts an alias, or a comment in a text message.
    let mut lines =
        without_bom(content).split(|byte| b"\n\r".contains(byte)).map(<[u8]>::trim_ascii);
    let line = lines.find(|line| !matches!(line, [] | [b'#', ..])).unwrap_or_default();
    let starts =
        ["//", "!", "module", "builtin.", "func.", "sdy.", "\"builtin.", "\"func.", "\"sdy."];
    starts.iter().any(|start| line.starts_with(start.as_bytes()))
}
