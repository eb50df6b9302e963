//! What a worker prints, kept in case it crashes.

use std::io::{self, PipeReader};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio_util::task::AbortOnDropHandle;

const KEPT_BYTES: usize = 64 << 10;
const QUOTED_LINES: usize = 8;
const QUOTED_LINE_BYTES: usize = 400;

pub struct Transcript {
    tail: Arc<Mutex<Vec<u8>>>,
    reader: AbortOnDropHandle<()>,
}

impl Transcript {
    pub fn follow(output: PipeReader) -> io::Result<Transcript> {
        let mut output = pipe::Receiver::from_owned_fd(output.into())?;
        let tail = Arc::new(Mutex::new(Vec::new()));
        let kept = tail.clone();
        let reader = tokio::spawn(async move {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer).await {
                let mut kept = kept.lock().unwrap();
                kept.extend(&buffer[..count]);
                let surplus = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..surplus);
            }
        });
        Ok(Transcript { tail, reader: AbortOnDropHandle::new(reader) })
    }

    pub fn clear(&self) {
        self.tail.lock().unwrap().clear();
    }

    /// The lines that say most about why the worker died.
    pub async fn last_words(&mut self) -> String {
        // The pipe ends with the worker, unless it left a child.
        _ = tokio::time::timeout(Duration::from_secs(1), &mut self.reader).await;
        quote(&String::from_utf8_lossy(&self.tail.lock().unwrap()))
    }
}

/// XLA prints its reason and then pages of stack, so the end alone would miss the reason.
fn quote(printed: &str) -> String {
    let lines: Vec<&str> = printed.lines().filter(|line| !line.trim().is_empty()).collect();
    let is_fatal = |line: &&str| {
        let marks = ["Check failed", "panicked at", "overflowed its stack", "*** SIG"];
        matches!(line.as_bytes(), [b'F', b'0' | b'1', ..])
            || marks.iter().any(|mark| line.contains(mark))
    };
    let first = lines.iter().position(is_fatal).unwrap_or(lines.len().saturating_sub(QUOTED_LINES));
    let quoted = lines[first..].iter().take(QUOTED_LINES);
    let quoted = quoted.map(|line| &line[..line.floor_char_boundary(QUOTED_LINE_BYTES)]);
    quoted.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_is_quoted_and_not_the_stack_after_it() {
        let reason = "F0000 00:00:01 shape.cc:7] Check failed: rank > 0";
        let quoted = quote(&format!("a banner\n{reason}\n{}", "  @ 0x7f00 frame\n".repeat(100)));
        assert_eq!((quoted.lines().next(), quoted.lines().count()), (Some(reason), QUOTED_LINES));
        assert!(quote(&format!("{}goodbye\n", "chatter\n".repeat(100))).ends_with("goodbye"));
    }
}
