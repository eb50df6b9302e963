//! The table of supported ops. Each family under `ops` adds its own.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::op::{Lowered, Op};

type Lowering = Box<dyn Fn(&Op) -> Lowered + Send + Sync>;

pub struct Entry {
    pub lower: Lowering,
    /// The lowering deals with padded and opaque inputs itself.
    pub takes_any_value: bool,
    limits: &'static str,
}

impl Entry {
    /// States, for `tpubridge ops` and the docs, what TensorFlow takes and this lowering refuses.
    pub fn limits(&mut self, text: &'static str) -> &mut Entry {
        self.limits = text;
        self
    }

    /// Otherwise padded inputs go through `dynamic`, and opaque ones skip the lowering.
    pub fn takes_any_value(&mut self) -> &mut Entry {
        self.takes_any_value = true;
        self
    }
}

#[derive(Default)]
pub struct Registry(FxHashMap<&'static str, Entry>);

impl Registry {
    pub fn add(
        &mut self,
        op: &'static str,
        lower: impl Fn(&Op) -> Lowered + Send + Sync + 'static,
    ) -> &mut Entry {
        assert!(!self.0.contains_key(op), "`{op}` is registered twice");
        self.0.entry(op).or_insert(Entry {
            lower: Box::new(lower),
            takes_any_value: false,
            limits: "",
        })
    }

    /// One lowering for several ops, such as the versions of one.
    pub fn add_each(
        &mut self,
        ops: &[&'static str],
        lower: impl Fn(&Op) -> Lowered + Clone + Send + Sync + 'static,
    ) {
        for op in ops {
            self.add(op, lower.clone());
        }
    }
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(crate::ops::registry);

pub fn lookup(op: &str) -> Option<&'static Entry> {
    REGISTRY.0.get(op)
}

pub fn is_lowerable(op: &str) -> bool {
    lookup(op).is_some()
}

/// A supported op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpInfo {
    pub name: &'static str,
    /// What is refused; empty if nothing is.
    pub limits: &'static str,
}

/// Every TensorFlow op that has a lowering, by name.
pub fn supported_ops() -> Vec<OpInfo> {
    let public =
        REGISTRY.0.iter().filter(|(name, _)| tpubridge_graph::signature::lookup(name).is_some());
    let mut ops: Vec<OpInfo> =
        public.map(|(name, entry)| OpInfo { name, limits: entry.limits }).collect();
    ops.sort_unstable();
    ops
}
