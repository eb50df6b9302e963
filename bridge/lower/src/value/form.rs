//! The static part of a value, and its separation from the arrays that carry the rest.
//!
//! A loop's state, a branch's results and a list's items must each have one shape in HLO, while
//! TensorFlow lets them differ from trip to trip, branch to branch and item to item. So each value
//! is split into a [`Form`] and its leaves, the forms are joined into one that holds them all, and
//! the leaves are padded to that. `f32[2]` and `f32[5]` join to `f32[<=5]`, whose leaves are the
//! data and a size.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::vec::IntoIter;

use tpubridge_diagnostic::{Result, bail};
use tpubridge_hlo::{Builder, Dtype, Element, Literal, Shape, Tensor};

use super::{Alternative, Cell, Fault, List, ListKind, MadeAt, Padded, Value, ranges};

/// Constants are kept only if they could be a shape or an axis.
const MAX_CONSTANT_ELEMENTS: i64 = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// Joins with anything, and then has zeros for leaves.
    Absent,
    Constant(Literal),
    /// A few integers with a range for each, such as the shape of a padded tensor. It has one leaf.
    /// With no ranges, it stands for no value yet.
    Ranged {
        dtype: Dtype,
        dims: Vec<i64>,
        known: Vec<Element>,
    },
    /// Its leaves are the data, and then a size for each dynamic axis.
    Tensor {
        dtype: Dtype,
        dims: Vec<i64>,
        dynamic: Vec<bool>,
    },
    Token,
    Handle(Cell),
    Opaque(Fault),
    /// For each alternative, its leaves are whether it is present, and then those of its items.
    Optional(BTreeMap<MadeAt, Vec<Form>>),
    /// Its leaves are those of `length`, and then those of `item` with a leading axis.
    List {
        kind: ListKind,
        capacity: i64,
        length: Box<Form>,
        item: Box<Form>,
    },
}

/// One array of a form.
pub struct Leaf {
    pub shape: Shape,
    /// It holds elements, rather than a size or a length.
    pub is_data: bool,
}

/// Which constants to keep in a form.
#[derive(Clone, Copy, PartialEq)]
pub enum Constants {
    /// All, and of other small integers their ranges.
    AndRanges,
    All,
    /// The lengths of lists that are not stacks, which loops seldom change.
    Lengths,
    None,
}

/// A value taken apart.
#[derive(Clone)]
pub struct Packed<'b> {
    pub form: Form,
    pub leaves: Vec<Tensor<'b>>,
}

impl Value {
    pub fn pack<'b>(&self, hlo: &'b Builder, constants: Constants) -> Packed<'b> {
        let mut leaves = Vec::new();
        Packed { form: self.pack_into(hlo, constants, &mut leaves), leaves }
    }

    fn pack_into<'b>(
        &self,
        hlo: &'b Builder,
        constants: Constants,
        leaves: &mut Vec<Tensor<'b>>,
    ) -> Form {
        match self {
            Value::Absent => Form::Absent,
            &Value::Handle(cell) => Form::Handle(cell),
            &Value::Opaque(fault) => Form::Opaque(fault),
            &Value::Tensor(id) => {
                let tensor = hlo.tensor(id);
                let is_token = *tensor.shape() == Shape::Token;
                let countable = tensor.dtype().is_integer() || tensor.dtype() == Dtype::Pred;
                let wanted = matches!(constants, Constants::All | Constants::AndRanges)
                    && countable
                    && tensor.count() <= MAX_CONSTANT_ELEMENTS;
                if let Some(value) = wanted.then(|| tensor.constant()).flatten() {
                    return Form::Constant(value);
                }
                leaves.push(tensor);
                if constants == Constants::AndRanges
                    && let Some(known) = ranges::of(tensor)
                {
                    let (dtype, dims) = (tensor.dtype(), tensor.dims().to_vec());
                    return Form::Ranged { dtype, dims, known };
                }
                if is_token { Form::Token } else { Form::fixed(tensor.dtype(), tensor.dims()) }
            }
            Value::Padded(padded) => {
                let data = hlo.tensor(padded.data);
                leaves.push(data);
                leaves.extend(padded.sizes.iter().flatten().map(|&size| hlo.tensor(size)));
                let dynamic = padded.sizes.iter().map(Option::is_some).collect();
                Form::Tensor { dtype: data.dtype(), dims: data.dims().to_vec(), dynamic }
            }
            Value::Optional(alternatives) => {
                let pack = |each: &Alternative| {
                    leaves.push(hlo.tensor(each.present));
                    let items =
                        each.items.iter().map(|item| item.pack_into(hlo, constants, leaves));
                    (each.source.clone(), items.collect())
                };
                Form::Optional(alternatives.iter().map(pack).collect())
            }
            Value::List(list) => {
                let steady = constants == Constants::Lengths && !list.kind.is_stack;
                let constants = if steady { Constants::All } else { constants };
                let length = Box::new(Value::Tensor(list.length).pack_into(hlo, constants, leaves));
                leaves.extend(list.buffers.iter().map(|&buffer| hlo.tensor(buffer)));
                let (kind, item) = (list.kind.clone(), Box::new(list.item.clone()));
                Form::List { kind, capacity: list.capacity, length, item }
            }
        }
    }
}

impl Form {
    pub fn fixed(dtype: Dtype, dims: &[i64]) -> Form {
        Form::Tensor { dtype, dims: dims.to_vec(), dynamic: vec![false; dims.len()] }
    }

    /// This form with `change` applied to each form in it, innermost first.
    fn map(&self, change: fn(&mut Form)) -> Form {
        let mut form = self.clone();
        let inner = match &mut form {
            Form::Optional(alternatives) => alternatives.values_mut().flatten().collect(),
            Form::List { length, item, .. } => vec![&mut **length, &mut **item],
            _ => Vec::new(),
        };
        inner.into_iter().for_each(|inner| *inner = inner.map(change));
        change(&mut form);
        form
    }

    /// This form with no constants or ranges in it.
    pub fn variable(&self) -> Form {
        self.map(|form| match form {
            Form::Constant(value) => *form = Form::fixed(value.dtype(), value.dims()),
            Form::Ranged { dtype, dims, .. } => *form = Form::fixed(*dtype, dims),
            Form::List { kind, .. } => kind.is_stack = false,
            _ => {}
        })
    }

    /// This form with every list emptied of its capacity, to compare forms by all else.
    pub fn without_capacity(&self) -> Form {
        self.map(|form| {
            if let Form::List { capacity, .. } = form {
                *capacity = 0;
            }
        })
    }

    /// This form with its ranges empty, so that the next values to join it decide them.
    pub fn without_ranges(&self) -> Form {
        self.map(|form| {
            if let Form::Ranged { known, .. } = form {
                known.clear();
            }
        })
    }

    /// The same leaves, as a term of a sum. See [`MadeAt::summed`].
    pub fn summed(&self) -> Form {
        self.map(|form| match form {
            // One mark is enough, and a second could make two sources one.
            Form::Optional(all) if all.keys().all(|source| !source.summed) => {
                let mark = |(source, items)| (MadeAt { summed: true, ..source }, items);
                *all = std::mem::take(all).into_iter().map(mark).collect();
            }
            _ => {}
        })
    }

    /// Whether this form has ranges that hold every value of `other`.
    fn has_range_for(&self, other: &Form) -> bool {
        let Form::Ranged { dtype, known, .. } = self else { return false };
        let inner = match other {
            Form::Constant(value) => value.iter().map(Element::Exact).collect(),
            Form::Ranged { known, .. } => known.clone(),
            _ => return false,
        };
        self.variable() == other.variable() && ranges::contain(known, &inner, *dtype)
    }

    /// The least form that holds the values of both.
    pub fn join(&self, other: &Form) -> Result<Form> {
        Ok(match (self, other) {
            _ if self == other => self.clone(),
            (Form::Opaque(_), _) | (_, Form::Absent) => self.clone(),
            (_, Form::Opaque(_)) | (Form::Absent, _) => other.clone(),
            // Ranges that only overlap are dropped, or one that moves on each trip would never settle.
            _ if self.has_range_for(other) => self.clone(),
            _ if other.has_range_for(self) => other.clone(),
            (Form::Ranged { dtype, dims, known }, Form::Constant(value))
            | (Form::Constant(value), Form::Ranged { dtype, dims, known })
                if known.is_empty() && self.variable() == other.variable() =>
            {
                let known = value.iter().map(Element::Exact).collect();
                Form::Ranged { dtype: *dtype, dims: dims.clone(), known }
            }
            (Form::Constant(_) | Form::Ranged { .. }, _)
            | (_, Form::Constant(_) | Form::Ranged { .. }) => {
                self.variable().join(&other.variable())?
            }
            (
                Form::Tensor { dtype, dims, dynamic },
                Form::Tensor { dtype: other_dtype, dims: other_dims, dynamic: other_dynamic },
            ) if dtype == other_dtype && dims.len() == other_dims.len() => {
                let varies =
                    |at: usize| dynamic[at] || other_dynamic[at] || dims[at] != other_dims[at];
                let dynamic = (0..dims.len()).map(varies).collect();
                let dims = dims.iter().zip(other_dims).map(|(&a, &b)| a.max(b)).collect();
                Form::Tensor { dtype: *dtype, dims, dynamic }
            }
            (Form::Optional(own), Form::Optional(others)) => {
                let mut all = own.clone();
                for (source, items) in others {
                    let joined = all.entry(source.clone()).or_default();
                    joined.resize(joined.len().max(items.len()), Form::Absent);
                    for (joined, item) in joined.iter_mut().zip(items) {
                        *joined = joined.join(item)?;
                    }
                }
                Form::Optional(all)
            }
            (
                Form::List { kind, capacity, length, item },
                Form::List {
                    kind: other_kind,
                    capacity: other_capacity,
                    length: other_length,
                    item: other_item,
                },
            ) if kind.dtype == other_kind.dtype => {
                let (kind, item) = (kind.join(other_kind), item.join(other_item)?);
                let item = Box::new(if kind.is_stack { item } else { item.variable() });
                let length = Box::new(length.join(other_length)?);
                Form::List { kind, capacity: *capacity.max(other_capacity), length, item }
            }
            _ => bail!(
                Unsupported,
                "one value is {self} in one place and {other} in another, but XLA needs one type and rank"
            ),
        })
    }

    /// The arrays of a value of this form, each with the axes `lead` in front.
    pub fn leaves(&self, lead: &[i64]) -> Vec<Leaf> {
        let leaf = |dtype, dims: &[i64], is_data| Leaf {
            shape: Shape::Array(dtype, [lead, dims].concat()),
            is_data,
        };
        match self {
            Form::Absent | Form::Constant(_) | Form::Handle(_) | Form::Opaque(_) => Vec::new(),
            Form::Ranged { dtype, dims, .. } => vec![leaf(*dtype, dims, true)],
            Form::Token => vec![Leaf { shape: Shape::Token, is_data: false }],
            Form::Tensor { dtype, dims, dynamic } => {
                let dynamic_axes = dynamic.iter().filter(|&&dynamic| dynamic);
                let sizes = dynamic_axes.map(|_| leaf(Dtype::S32, &[], false));
                [leaf(*dtype, dims, true)].into_iter().chain(sizes).collect()
            }
            Form::Optional(alternatives) => {
                let own = |items: &Vec<Form>| {
                    let items: Vec<Leaf> =
                        items.iter().flat_map(|item| item.leaves(lead)).collect();
                    [leaf(Dtype::S32, &[], false)].into_iter().chain(items)
                };
                alternatives.values().flat_map(own).collect()
            }
            Form::List { capacity, length, item, .. } => {
                let length =
                    length.leaves(lead).into_iter().map(|leaf| Leaf { is_data: false, ..leaf });
                length.chain(item.leaves(&[lead, &[*capacity]].concat())).collect()
            }
        }
    }

    pub fn unpack<'b>(
        &self,
        hlo: &'b Builder,
        leaves: &mut impl Iterator<Item = Tensor<'b>>,
    ) -> Value {
        let mut next =
            || leaves.next().unwrap_or_else(|| hlo.fail("a value has too few leaves".to_owned()));
        match self {
            Form::Absent => Value::Absent,
            &Form::Handle(cell) => Value::Handle(cell),
            &Form::Opaque(fault) => Value::Opaque(fault),
            Form::Constant(value) => hlo.constant(value.clone()).into(),
            Form::Ranged { known, .. } => ranges::within(next(), known).into(),
            Form::Tensor { dims, dynamic, .. } if dynamic.contains(&true) => {
                let data = next().id();
                let size = |(&dynamic, &bound): (&bool, &i64)| {
                    dynamic.then(|| next().known_within(0, bound).id())
                };
                let sizes = dynamic.iter().zip(dims).map(size).collect();
                Value::Padded(Rc::new(Padded { data, sizes }))
            }
            Form::Tensor { .. } | Form::Token => next().into(),
            Form::Optional(alternatives) => {
                let unpack = |(source, items): (&MadeAt, &Vec<Form>)| Alternative {
                    source: source.clone(),
                    present: leaves.next().unwrap_or_else(|| hlo.scalar(Dtype::S32, 0)).id(),
                    items: items.iter().map(|item| item.unpack(hlo, leaves)).collect(),
                };
                Value::Optional(alternatives.iter().map(unpack).collect())
            }
            Form::List { kind, capacity, length, item } => {
                let length = match &**length {
                    Form::Constant(length) => hlo.constant(length.clone()),
                    Form::Ranged { known, .. } => ranges::within(next(), known),
                    _ => next(),
                };
                let buffers = item.leaves(&[]).iter().map(|_| next().id()).collect();
                let (kind, item) = (kind.clone(), (**item).clone());
                List { kind, capacity: *capacity, length: length.id(), item, buffers }.into()
            }
        }
    }

    /// Takes this form's leaves from `source`, and adds them to `out` as leaves of `target`.
    fn pad<'b>(
        &self,
        hlo: &'b Builder,
        source: &mut IntoIter<Tensor<'b>>,
        target: &Form,
        lead: &[i64],
        out: &mut Vec<Tensor<'b>>,
    ) {
        // A size or a flag: the next leaf if this form has it, and else `default` throughout.
        let count = |source: &mut IntoIter<Tensor<'b>>, has_it: bool, default: i64| {
            let own = has_it.then(|| source.next()).flatten();
            own.map_or_else(|| hlo.full(Dtype::S32, lead, default), |own| own.resize(lead))
        };
        match (self, target) {
            (Form::Token, Form::Token) => out.extend(source.next()),
            (Form::Ranged { .. }, _) => self.variable().pad(hlo, source, target, lead, out),
            (_, Form::Ranged { .. }) => self.pad(hlo, source, &target.variable(), lead, out),
            (Form::Constant(value), Form::Tensor { .. }) => {
                let data = hlo.constant(value.clone()).broadcast_to(&[lead, value.dims()].concat());
                self.variable().pad(hlo, &mut vec![data].into_iter(), target, lead, out);
            }
            (
                Form::Tensor { dims, dynamic, .. },
                Form::Tensor { dims: bounds, dynamic: wanted, .. },
            ) => {
                out.extend(source.next().map(|data| data.resize(&[lead, bounds].concat())));
                for axis in (0..dims.len()).filter(|&axis| wanted[axis]) {
                    out.push(count(source, dynamic[axis], dims[axis]));
                }
            }
            (Form::Optional(own), Form::Optional(targets)) => {
                for (key, targets) in targets {
                    out.push(count(source, own.contains_key(key), 0));
                    for (at, target) in targets.iter().enumerate() {
                        let item = own.get(key).and_then(|items| items.get(at));
                        item.unwrap_or(&Form::Absent).pad(hlo, source, target, lead, out);
                    }
                }
            }
            (
                Form::List { length, item, .. },
                Form::List { capacity, length: target_length, item: target_item, .. },
            ) => {
                length.pad(hlo, source, target_length, lead, out);
                item.pad(hlo, source, target_item, &[lead, &[*capacity]].concat(), out);
            }
            // One of the two has no leaves.
            _ => {
                source.take(self.leaves(&[]).len()).for_each(drop);
                out.extend(target.leaves(lead).iter().map(|leaf| match &leaf.shape {
                    Shape::Array(dtype, dims) => hlo.zeros(*dtype, dims),
                    _ => hlo.token(),
                }));
            }
        }
    }
}

impl<'b> Packed<'b> {
    /// The leaves, as those of `target`, which must be a join of this form. Their leading axes, if
    /// they have any, are padded to `lead`.
    pub fn padded(self, hlo: &'b Builder, target: &Form, lead: &[i64]) -> Vec<Tensor<'b>> {
        let mut leaves = Vec::new();
        self.form.pad(hlo, &mut self.leaves.into_iter(), target, lead, &mut leaves);
        leaves
    }
}

impl ListKind {
    fn join(&self, other: &ListKind) -> ListKind {
        let alike = self.element_shape == other.element_shape;
        ListKind {
            dtype: self.dtype,
            element_shape: if alike { self.element_shape.clone() } else { Default::default() },
            limit: self.limit.zip(other.limit).map(|(a, b)| a.max(b)),
            is_stack: self.is_stack && other.is_stack,
            grows: self.grows || other.grows,
        }
    }
}

impl std::fmt::Display for Form {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Form::Constant(_) | Form::Ranged { .. } => self.variable().fmt(f),
            Form::Tensor { dtype, dims, .. } => Shape::array(*dtype, dims).fmt(f),
            Form::List { item, .. } => write!(f, "a list of {item}"),
            Form::Handle(cell) => write!(f, "resource number {}", cell.0),
            Form::Optional(_) => f.write_str("an optional"),
            Form::Absent | Form::Token | Form::Opaque(_) => f.write_str("no tensor"),
        }
    }
}
