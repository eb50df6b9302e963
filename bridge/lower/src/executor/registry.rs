//! The table of supported ops. Each family under `ops` adds its own.

use rustc_hash::FxHashMap;
use tpubridge_graph::Fact;
use tpubridge_hlo::Ties;

use super::{Lowered, Op};

/// How one op is lowered.
pub struct Lowering {
    pub lower: Box<dyn Fn(&Op) -> Lowered + Send + Sync>,
    /// The lowering deals with padded and opaque inputs itself.
    pub takes_any_value: bool,
    /// How `SymbolicGradient` differentiates its instructions; `None` if it can't.
    pub ties: Option<Ties>,
    limits: &'static str,
    /// Looks at a node before it is lowered, and may warn.
    pub review: Option<Review>,
}

type Review = Box<dyn Fn(&Op) + Send + Sync>;

impl Lowering {
    /// States, for the list of ops, what TensorFlow takes and this lowering refuses.
    pub fn limits(&mut self, text: &'static str) -> &mut Lowering {
        self.limits = text;
        self
    }

    /// Otherwise padded inputs go through `dynamic`, and opaque ones skip the lowering.
    pub fn takes_any_value(&mut self) -> &mut Lowering {
        self.takes_any_value = true;
        self
    }
}

pub struct Registry(FxHashMap<&'static str, Lowering>);

impl Default for Registry {
    fn default() -> Registry {
        Registry(FxHashMap::with_capacity_and_hasher(768, Default::default()))
    }
}

impl Registry {
    pub fn add(
        &mut self,
        op: &'static str,
        lower: impl Fn(&Op) -> Lowered + Send + Sync + 'static,
    ) -> &mut Lowering {
        assert!(!self.0.contains_key(op), "`{op}` is registered twice");
        self.0.entry(op).or_insert(Lowering {
            lower: Box::new(lower),
            takes_any_value: false,
            ties: Fact::Differentiable.holds_for(op).then_some(Ties::First),
            limits: "",
            review: None,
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

    /// Call it after any [`Registry::wrap`] of `op`.
    pub fn review_with(&mut self, op: &str, review: impl Fn(&Op) + Send + Sync + 'static) {
        let lowering = self.0.get_mut(op).unwrap_or_else(|| panic!("`{op}` has no lowering"));
        lowering.review = Some(Box::new(review));
    }

    pub fn get(&self, op: &str) -> Option<&Lowering> {
        self.0.get(op)
    }

    /// Has `wrapper` lower `op`, given the lowering that it has had so far.
    pub fn wrap(
        &mut self,
        op: &'static str,
        wrapper: impl Fn(&Op, &Lowering) -> Lowered + Send + Sync + 'static,
    ) {
        let inner = self.0.remove(op).filter(|inner| !inner.takes_any_value);
        let inner = inner.unwrap_or_else(|| panic!("`{op}` has no lowering of static tensors"));
        let Lowering { ties, limits, .. } = inner;
        self.add(op, move |op| wrapper(op, &inner)).limits(limits).ties = ties;
    }

    pub fn list(&self) -> impl Iterator<Item = OpInfo> {
        self.0.iter().map(|(name, lowering)| OpInfo { name, limits: lowering.limits })
    }
}

/// A supported op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OpInfo {
    pub name: &'static str,
    /// What is refused; empty if nothing is.
    pub limits: &'static str,
}
