//! Operations on a [`List`], which TensorLists, TensorArrays and stacks share.
//!
//! An index out of range, which TensorFlow's kernels report, is clamped.

use tpubridge_hlo::{Id, IndexMap};

use crate::dynamic::gather_along;
use crate::prelude::*;
use crate::value::form::{Constants, Form, Packed};
use crate::value::{List, ListKind};

pub const LIMITS: &str = "items have one rank, and an index out of range is clamped";

impl List {
    /// `length` unset items.
    pub fn new(op: &Op, kind: ListKind, length: Tensor) -> Result<List> {
        let capacity = op.bound(length, "the size of the list")?;
        require!(capacity >= 0, "the size of the list is {capacity}");
        let empty =
            List { kind, capacity, length: length.id(), item: Form::Absent, buffers: Vec::new() };
        // Knowing the items' form now saves a pass over the loop that writes them.
        let item = empty.unset_item(&PartialShape(None)).filter(|_| !empty.kind.is_stack);
        item.map_or_else(|| Ok(empty.clone()), |item| empty.widened(op.hlo(), &item, capacity))
    }

    /// The rows of `value`.
    pub fn of_rows(op: &Op, kind: ListKind, value: &Value) -> Result<List> {
        let (data, sizes) = rows(op, value)?;
        let length = sizes[0].unwrap_or_else(|| op.hlo().scalar(Dtype::S32, data.dim(0)));
        List::of_table(kind, length, data, &sizes[1..])
    }

    /// The input `name` cut into pieces of `lengths` rows, which may differ or be known only at
    /// run time.
    pub fn of_pieces(op: &Op, kind: ListKind, name: &str) -> Result<List> {
        let (hlo, value, lengths) = (op.hlo(), op.bounded(name)?, op.bounded("lengths")?);
        require!(value.rank() > 0, "{value} has no rows");
        require!(lengths.rank() == 1, "`lengths` must be a vector, but is {lengths}");
        let (data, capacity) = (value.data, lengths.data.dim(0));
        let length = lengths.sizes[0].scalar(hlo, Dtype::S32);
        let known = lengths.data.constant().filter(|_| value.is_static() && lengths.is_static());
        if let Some(all) = known.map(|lengths| lengths.to_i64s()) {
            let total =
                all.iter().try_fold(0, |sum: i64, &n| sum.checked_add(n).filter(|_| n >= 0));
            require!(total == Some(data.dim(0)), "`lengths` must add up to the rows of {value}");
            let each = all.first().copied().unwrap_or(0);
            if all.iter().all(|&length| length == each) {
                let pieces = data.reshape(&[&[capacity, each], &data.dims()[1..]].concat());
                return List::of_rows(op, kind, &pieces.into());
            }
        }
        let lengths = lengths.filled(0).clamp(0, data.dim(0)).convert(Dtype::S32);
        let longest = lengths.upper_bound().unwrap_or(data.dim(0));
        let starts = lengths.cumulative(Binary::Add, 0) - lengths;
        let rows = hlo.iota(Dtype::S32, &[capacity, longest], 1) + starts.insert_axis(1);
        let others = value.sizes.iter().skip(1).map(|size| size.varying());
        let sizes: Vec<_> = [Some(lengths)].into_iter().chain(others).collect();
        List::of_table(kind, length, gather_along(data, rows, 0, 0)?, &sizes)
    }

    /// The first `length` rows of `data`. A run-time size in `sizes` is one for all the items, or a
    /// vector with one for each.
    fn of_table<'b>(
        kind: ListKind,
        length: Tensor<'b>,
        data: Tensor<'b>,
        sizes: &[Option<Tensor<'b>>],
    ) -> Result<List> {
        let (capacity, dims) = (data.dim(0), data.dims()[1..].to_vec());
        let dynamic = sizes.iter().map(Option::is_some).collect();
        let item = Form::Tensor { dtype: data.dtype(), dims, dynamic };
        let sizes = sizes.iter().flatten().map(|size| size.broadcast_to(&[capacity]));
        let buffers = [data].into_iter().chain(sizes).map(Tensor::id).collect();
        let list = List { kind, capacity, length: length.id(), item, buffers };
        list.check_item(&list.item)?;
        Ok(list)
    }

    pub fn len<'b>(&self, hlo: &'b Builder) -> Tensor<'b> {
        hlo.tensor(self.length)
    }

    fn buffers<'b>(&self, hlo: &'b Builder) -> Vec<Tensor<'b>> {
        self.buffers.iter().map(|&buffer| hlo.tensor(buffer)).collect()
    }

    /// The form of an item that was never set, if the list's shape and `hint` together give one.
    fn unset_item(&self, hint: &PartialShape) -> Option<Form> {
        let shape = self.kind.element_shape.merge(hint)?;
        Some(Form::fixed(Dtype::from_tensorflow(self.kind.dtype)?, shape.known()?))
    }

    fn check_item(&self, item: &Form) -> Result<()> {
        if let Form::Tensor { dims, dynamic, .. } = item.variable() {
            let size = |(&bound, is_dynamic)| if is_dynamic { -1 } else { bound };
            let own = PartialShape(Some(dims.iter().zip(dynamic).map(size).collect()));
            let stated = &self.kind.element_shape;
            require!(
                stated.merge(&own).is_some(),
                "the item is {item}, but the list holds items of shape {stated}"
            );
        }
        Ok(())
    }

    /// With room for `capacity` items, and for items of the form `item` too.
    fn widened(&self, hlo: &Builder, item: &Form, capacity: i64) -> Result<List> {
        let (item, capacity) = (self.item.join(item)?, self.capacity.max(capacity));
        let packed = Packed { form: self.item.clone(), leaves: self.buffers(hlo) };
        let buffers = packed.padded(hlo, &item, &[capacity]).into_iter().map(Tensor::id).collect();
        Ok(List { capacity, item, buffers, ..self.clone() })
    }

    /// With a form for its items although none is set yet.
    fn readable(&self, hlo: &Builder, hint: &PartialShape) -> Result<List> {
        match self.unset_item(hint) {
            _ if self.item != Form::Absent => Ok(self.clone()),
            Some(item) => self.widened(hlo, &item, 0),
            None if self.kind.is_stack || Dtype::from_tensorflow(self.kind.dtype).is_none() => {
                Ok(self.clone())
            }
            None => Err(error!(
                UnknownShape,
                "the list is read before any item is set, and its shape is only {}",
                self.kind.element_shape
            )
            .help("give the list or TensorArray a full element_shape")),
        }
    }

    /// No longer a stack: its items are plain data that may be overwritten.
    fn writable(&self, hlo: &Builder) -> Result<List> {
        let list = List { kind: ListKind { is_stack: false, ..self.kind.clone() }, ..self.clone() };
        list.widened(hlo, &self.item.variable(), 0)
    }

    pub fn get(&self, index: Tensor, hint: &PartialShape) -> Result<Value> {
        let hlo = index.builder();
        let list = self.readable(hlo, hint)?.widened(hlo, &Form::Absent, 1)?;
        let row =
            |buffer: &Id| hlo.tensor(*buffer).dynamic_slice_axis(0, index, 1).remove_axes(&[0]);
        let rows: Vec<_> = list.buffers.iter().map(row).collect();
        Ok(list.item.unpack(hlo, &mut rows.into_iter()))
    }

    fn put<'b>(&self, index: Tensor<'b>, item: Packed<'b>, capacity: i64) -> Result<List> {
        let hlo = index.builder();
        self.check_item(&item.form)?;
        let mut list = self.widened(hlo, &item.form, capacity.max(1))?;
        let rows = list.buffers(hlo).into_iter().zip(item.padded(hlo, &list.item, &[]));
        list.buffers = rows
            .map(|(buffer, row)| buffer.dynamic_update_axis(row.insert_axis(0), 0, index).id())
            .collect();
        Ok(list)
    }

    pub fn set(&self, index: Tensor, item: &Value) -> Result<List> {
        let mut item = item.pack(index.builder(), Constants::None);
        let form = item.form.variable();
        item = Packed { leaves: item.padded(index.builder(), &form, &[]), form };
        self.writable(index.builder())?.put(index, item, 0)
    }

    pub fn push(&self, hlo: &Builder, item: &Value) -> Result<List> {
        let length = self.len(hlo);
        // With no bound on the length, one more place is always enough. In a loop that shows as
        // growth, and the loop then finds a bound.
        let needed = match (length.upper_bound(), self.kind.limit) {
            (Some(most), limit) => (most + 1).min(limit.unwrap_or(i64::MAX)),
            (None, Some(limit)) => limit,
            (None, None) => self.capacity + 1,
        };
        let list = match self.kind.is_stack {
            true => self.put(length, item.pack(hlo, Constants::AndRanges), needed)?,
            false => self.widened(hlo, &Form::Absent, needed)?.set(length, item)?,
        };
        Ok(List { length: (length + 1).id(), ..list })
    }

    pub fn pop(&self, hlo: &Builder, hint: &PartialShape) -> Result<(List, Value)> {
        let last = self.len(hlo) - 1;
        Ok((List { length: last.id(), ..self.clone() }, self.get(last, hint)?))
    }

    /// With this length. New items are unset.
    pub fn resized(&self, op: &Op, length: Tensor) -> Result<List> {
        let hlo = op.hlo();
        // The loop around this may yet bound the length, and needs it computed to do so.
        let most = op.bound(length, "the list's new length").unwrap_or_else(|unknown| {
            let unbounded =
                error!(Unbounded, "this list grows to a length that has no known bound")
                    .help("give the list its final size when it is made")
                    .needs_inputs(unknown.needed_inputs.clone());
            op.executor.report(op.located(unbounded));
            0
        });
        let list = self.writable(hlo)?.widened(hlo, &Form::Absent, most)?;
        // Popping leaves old items behind.
        let is_kept = |buffer: Tensor| hlo.iota(Dtype::S32, buffer.dims(), 0).lt(self.len(hlo));
        let buffers = list.buffers(hlo).into_iter().map(|each| is_kept(each).select(each, 0).id());
        Ok(List { length: length.id(), buffers: buffers.collect(), ..list })
    }

    /// Long enough to have every one of `indices`.
    pub fn grown_to_hold(&self, op: &Op, indices: &Value) -> Result<List> {
        let indices = op.as_bounded(indices, "the index")?.filled(-1);
        let last = indices.reduce(Binary::Maximum, &indices.axes());
        self.resized(op, self.len(op.hlo()).max(last + 1))
    }

    /// The items' data with a leading axis of `capacity`, and the sizes of the item at `sample`.
    fn table<'b>(
        &self,
        sample: Tensor<'b>,
        hint: &PartialShape,
    ) -> Result<(Tensor<'b>, Vec<Option<Tensor<'b>>>)> {
        let hlo = sample.builder();
        let list = self.writable(hlo)?.readable(hlo, hint)?;
        let item = list.get(sample, hint)?;
        let (_, sizes) = item
            .parts(hlo)
            .ok_or_else(|| error!(Unsupported, "the list's items are not tensors"))?;
        Ok((hlo.tensor(list.buffers[0]), sizes))
    }

    /// All items as one tensor. `count` is their number, if the graph states it.
    pub fn stack(&self, hlo: &Builder, count: Option<i64>, hint: &PartialShape) -> Result<Value> {
        let (data, sizes) = self.table(hlo.scalar(Dtype::S32, 0), hint)?;
        if let (Some(count), Some(length)) = (count, self.len(hlo).constant()) {
            let held = length.get(0);
            require!(length.to_i64s() == [count], "the list has {held} items, not {count}");
        }
        let length = count.map_or(self.len(hlo).known_within(0, self.capacity), |count| {
            hlo.scalar(Dtype::S32, count)
        });
        let data = data.pad_axis(0, 0, 0, count.map_or(0, |count| count - self.capacity));
        Ok(Value::sized(data, &[&[Some(length)], &sizes[..]].concat()))
    }

    pub fn gather(&self, op: &Op, indices: &Value, hint: &PartialShape) -> Result<Value> {
        let (hlo, (indices, count)) = (op.hlo(), index_vector(op, indices)?);
        let (data, sizes) =
            self.widened(hlo, &Form::Absent, 1)?.table(indices.resize(&[1]).reshape(&[]), hint)?;
        let numbers = IndexMap::picking([0], 1, 1..data.rank());
        let rows = match counts_up(indices, data.dim(0)) {
            true => data,
            false => data.gather(indices, numbers, &[&[1], &data.dims()[1..]].concat()),
        };
        Ok(Value::sized(rows, &[&[count], &sizes[..]].concat()))
    }

    /// Sets the items at `indices` to those of `rows`, or adds the rows to them.
    pub fn scatter(&self, op: &Op, indices: &Value, rows: List, add: bool) -> Result<List> {
        let (hlo, (mut indices, count)) = (op.hlo(), index_vector(op, indices)?);
        let (have, want) = (rows.capacity, indices.count());
        require!(count.is_some() || have == want, "there are {have} rows for {want} indices");
        if let Some(count) = count {
            indices = hlo.iota(Dtype::S32, indices.dims(), 0).lt(count).select(indices, -1);
        }
        let mut list = self.writable(hlo)?.widened(hlo, &rows.item, 0)?;
        let rows = Packed { leaves: rows.buffers(hlo), form: rows.item };
        let rows = rows.padded(hlo, &list.item, indices.dims());
        let in_order = !add && counts_up(indices, list.capacity);
        for (at, (buffer, rows)) in list.buffers.iter_mut().zip(rows).enumerate() {
            let numbers = IndexMap::picking([0], 1, 1..rows.rank());
            let combine = hlo.computation(&[rows.dtype(); 2], |pair| {
                vec![if add && at == 0 { pair[0] + pair[1] } else { pair[1] }]
            });
            *buffer = if in_order || list.capacity == 0 {
                rows.resize(hlo.tensor(*buffer).dims())
            } else {
                hlo.tensor(*buffer).scatter(indices, rows, numbers, combine)
            }
            .id();
        }
        Ok(list)
    }

    /// The items joined along their first axis, and the size of that axis in each.
    pub fn concat(&self, op: &Op, hint: &PartialShape) -> Result<[Value; 2]> {
        let hlo = op.hlo();
        let is_ragged = matches!(
            self.item.variable(),
            Form::Tensor { dynamic, .. } if dynamic.first() == Some(&true)
        );
        let stacked = if is_ragged {
            // `stack` would cut every item to the length of the first.
            let (data, sizes) = self.table(hlo.scalar(Dtype::S32, 0), hint)?;
            let count = self.len(hlo).known_within(0, self.capacity);
            Value::sized(data, &[&[Some(count), None], &sizes[1..]].concat())
        } else {
            self.stack(hlo, None, hint)?
        };
        let (data, sizes) = rows(op, &stacked)?;
        require!(data.rank() >= 2, "scalar items can't be concatenated");
        let joined = data.reshape(&[&[data.dim(0) * data.dim(1)], &data.dims()[2..]].concat());
        if !is_ragged {
            let total = sizes[0].map(|count| count * data.dim(1));
            let lengths = hlo.full(Dtype::S64, &[data.dim(0)], data.dim(1));
            return Ok([
                Value::sized(joined, &[&[total], &sizes[2..]].concat()),
                Value::sized(lengths, &sizes[..1]),
            ]);
        }
        // Items differ in length: a stable sort brings their real rows to the front.
        let lengths = hlo.tensor(self.writable(hlo)?.buffers[1]).slice_axis(0, 0, data.dim(0));
        let lengths = hlo.iota(Dtype::S32, lengths.dims(), 0).lt(self.len(hlo)).select(lengths, 0);
        let is_padding =
            hlo.iota(Dtype::S32, &data.dims()[..2], 1).ge(lengths.insert_axis(1)).flatten();
        let params = [Dtype::Pred, Dtype::Pred, data.dtype(), data.dtype()];
        let real_first = hlo.computation(&params, |pair| vec![!pair[0] & pair[1]]);
        let joined =
            hlo.sort(&[is_padding.broadcast_in(joined.dims(), &[0]), joined], 0, real_first)[1];
        let total = lengths.sum(&[0]).known_within(0, joined.dim(0));
        Ok([
            Value::sized(joined, &[&[Some(total)], &sizes[2..]].concat()),
            Value::sized(lengths.convert(Dtype::S64), &sizes[..1]),
        ])
    }
}

/// A tensor that has rows, padded or not.
fn rows<'a>(op: &Op<'a>, value: &Value) -> Result<(Tensor<'a>, Vec<Option<Tensor<'a>>>)> {
    let parts = value.parts(op.hlo()).filter(|(data, _)| data.rank() > 0);
    parts.ok_or_else(|| error!(InvalidNode, "{} has no rows", value.describe(op.hlo())))
}

fn index_vector<'a>(op: &Op<'a>, indices: &Value) -> Result<(Tensor<'a>, Option<Tensor<'a>>)> {
    let (data, sizes) = rows(op, indices)?;
    require!(data.rank() == 1, "the indices must be a vector, but are {data}");
    Ok((data, sizes[0]))
}

/// Whether `indices` are known to be `0..count`.
fn counts_up(indices: Tensor, count: i64) -> bool {
    indices.constant().is_some_and(|all| all.to_i64s().into_iter().eq(0..count))
}

/// `ZerosLike` of a list or an optional.
pub fn zeros_like_variant(hlo: &Builder, value: &Value) -> Value {
    let packed = value.pack(hlo, Constants::None);
    let form = packed.form.variable();
    let leaves = packed.padded(hlo, &form, &[]).into_iter().zip(form.leaves(&[]));
    let mut zeroed = leaves.map(|(leaf, role)| if role.is_data { leaf.zeros_like() } else { leaf });
    form.unpack(hlo, &mut zeroed)
}

/// `AddN` of lists or optionals. An unset item counts as zeros.
pub fn add_variants(hlo: &Builder, values: &[Value]) -> Result<Value> {
    let mut packed: Vec<Packed> =
        values.iter().map(|value| value.pack(hlo, Constants::None)).collect();
    packed.iter_mut().for_each(|each| each.form = each.form.summed());
    let form = packed.iter().try_fold(Form::Absent, |form, each| form.join(&each.form))?.variable();
    let roles = form.leaves(&[]);
    let sum = packed.into_iter().map(|each| each.padded(hlo, &form, &[])).reduce(|sum, next| {
        let adds = |at: usize| roles[at].is_data && sum[at].dtype() != Dtype::Pred;
        let pairs = sum.iter().zip(next).enumerate();
        pairs.map(|(at, (&a, b))| if adds(at) { a + b } else { a.max(b) }).collect()
    });
    Ok(form.unpack(hlo, &mut sum.into_iter().flatten()))
}
