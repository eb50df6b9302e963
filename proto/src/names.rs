//! Tensors by the names that users give them: `node:k`, where a bare `node` is its output 0.

use std::collections::HashSet;

use crate::v1;

pub fn split_tensor_name(name: &str) -> (&str, u32) {
    let split = name.rsplit_once(':').and_then(|(node, index)| Some((node, index.parse().ok()?)));
    split.unwrap_or((name, 0))
}

/// The one spelling by which names are compared: `x` for both `x` and `x:0`.
pub fn canonical_name(name: &str) -> &str {
    match split_tensor_name(name) {
        (node, 0) => node,
        _ => name,
    }
}

impl v1::Program {
    /// With `feeds` in place of its own for the same tensors.
    pub fn with_feeds(mut self, feeds: Vec<v1::Feed>) -> v1::Program {
        let replaced: HashSet<&str> = feeds.iter().map(|feed| canonical_name(&feed.name)).collect();
        self.feeds.retain(|feed| !replaced.contains(canonical_name(&feed.name)));
        self.feeds.extend(feeds);
        self
    }
}
