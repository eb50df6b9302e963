//! Evaluation rules for instructions on arrays. Each says where a result's element comes from.

use super::{Element, Evaluator, Known, NOTHING};
use crate::{
    Binary, Computation, DotAxes, Id, IndexMap, Literal, Operation, Padding, Scalar, Shape, Tensor,
    WindowDim,
};

/// The most elements whose common range is worked out. Tables would use up the budget for nothing.
const MAX_SURVEYED: i64 = 1 << 12;

/// Every position in an array of `dims`, in row-major order.
fn positions(dims: &[i64]) -> impl Iterator<Item = Vec<i64>> + '_ {
    (0..dims.iter().product::<i64>()).map(move |mut flat| {
        let mut position = vec![0; dims.len()];
        for (index, size) in position.iter_mut().zip(dims).rev() {
            (*index, flat) = (flat % size, flat / size);
        }
        position
    })
}

/// An operand, with what is known of it.
#[derive(Clone, Copy)]
struct Array<'a> {
    tensor: Tensor<'a>,
    known: &'a Known,
}

impl Array<'_> {
    fn offset(self, position: impl IntoIterator<Item = i64>) -> Option<usize> {
        let mut steps = position.into_iter().zip(self.tensor.dims());
        let flat = steps.try_fold(0, |flat, (index, &size)| {
            (0..size).contains(&index).then(|| flat * size + index)
        });
        flat.map(|flat| flat as usize)
    }

    /// `None` outside the array.
    fn at(self, position: impl IntoIterator<Item = i64>) -> Option<Element> {
        Some(self.known.get(self.offset(position)?))
    }

    fn elements(self) -> Vec<Element> {
        (0..self.tensor.count() as usize).map(|index| self.known.get(index)).collect()
    }
}

/// The index before padding and dilation; `None` for a position that they added.
fn undilated(index: i64, low: i64, step: i64) -> Option<i64> {
    let index = index.checked_sub(low)?;
    (index % step == 0).then(|| index / step)
}

impl Evaluator<'_> {
    pub(super) fn array(&mut self, id: Id, operands: &[Known]) -> Option<Known> {
        let builder = self.builder;
        let (instruction, result) = (builder.get(id), builder.tensor(id));
        let inputs: Vec<Array> = (instruction.operands.iter().zip(operands))
            .map(|(&id, known)| Array { tensor: builder.tensor(id), known })
            .collect();
        let uniform = operands.iter().all(|known| matches!(known, Known::All(_)));
        if is_elementwise(&instruction.op) {
            let element = |index| elementwise(&instruction.op, &inputs, result, index);
            if uniform {
                return Some(Known::All(element(0)));
            }
            self.room(id, result.count(), 1)?;
            return Some((0..result.count() as usize).map(element).collect());
        }
        match &instruction.op {
            Operation::Reshape => Some(operands[0].clone()),
            Operation::Broadcast(_)
            | Operation::Transpose(_)
            | Operation::Reverse(_)
            | Operation::Slice(_)
            | Operation::DynamicSlice
                if matches!(operands[0], Known::All(_)) =>
            {
                Some(operands[0].clone())
            }
            _ if !operands.is_empty() && operands.iter().all(|known| *known == NOTHING) => None,
            // Wherever it starts, it holds elements of its operand.
            Operation::DynamicSlice if !operands[1..].iter().all(Known::is_exact) => {
                let (dtype, count) = (result.dtype(), inputs[0].tensor.count());
                (dtype.is_integer() && count <= MAX_SURVEYED)
                    .then(|| self.room(id, count, 1))??;
                inputs[0].elements().into_iter().reduce(|a, b| a.either(b, dtype)).map(Known::All)
            }
            Operation::Reduce(axes) => self.reduce(id, &inputs, axes),
            Operation::ReduceWindow(window) => self.reduce_window(id, &inputs, window),
            Operation::Gather(map, sizes) => self.gather(id, &inputs, map, sizes),
            Operation::Scatter(map) => self.scatter(id, &inputs, map),
            Operation::Dot(axes, _) => self.dot(id, &inputs, axes),
            &Operation::TopK(k) => self.top_k(id, k as usize, inputs[0]),
            &Operation::Sort { axis, .. } => self.sort(id, axis, instruction.called[0], &inputs),
            op => {
                self.room(id, result.count(), 1)?;
                moved(op, &inputs, result)
            }
        }
    }

    /// Folds, for each position of the result, the elements that `group` lists. `None` among them
    /// is padding.
    fn fold(
        &mut self,
        id: Id,
        inputs: &[Array],
        size: i64,
        group: impl Fn(&[i64]) -> Vec<Option<usize>>,
    ) -> Option<Known> {
        let (values, initial) = inputs.split_at(inputs.len() / 2);
        values.iter().any(|value| *value.known != NOTHING).then_some(())?;
        let dims = match &self.builder.get(id).shape {
            Shape::Tuple(items) => items.first()?.dims(),
            array => array.dims(),
        };
        let reducer = self.builder.get(id).called[0];
        self.room(id, dims.iter().product(), size.max(1))?;
        let mut columns = vec![Vec::new(); values.len()];
        for position in positions(dims) {
            let mut totals: Vec<Element> = initial.iter().map(|value| value.known.get(0)).collect();
            for offset in group(&position) {
                let items = if offset.is_some() { values } else { initial };
                let items = items.iter().map(|item| item.known.get(offset.unwrap_or(0)));
                totals = self.call_scalars(reducer, totals.into_iter().chain(items));
            }
            columns.iter_mut().zip(totals).for_each(|(column, total)| column.push(total));
        }
        Some(bundled(columns))
    }

    fn reduce(&mut self, id: Id, inputs: &[Array], axes: &[usize]) -> Option<Known> {
        let sizes = inputs[0].tensor.sizes(axes);
        self.fold(id, inputs, sizes.iter().product(), |kept| {
            let offset = |folded: Vec<i64>| inputs[0].offset(interleave(axes, &folded, kept));
            positions(&sizes).map(offset).collect()
        })
    }

    fn reduce_window(&mut self, id: Id, inputs: &[Array], window: &[WindowDim]) -> Option<Known> {
        let sizes: Vec<i64> = window.iter().map(|dim| dim.size).collect();
        let source = |((dim, outer), inner): ((&WindowDim, &i64), i64)| {
            undilated(outer * dim.stride + inner * dim.window_dilation, dim.low, dim.base_dilation)
        };
        self.fold(id, inputs, tpubridge_tensor::element_count(&sizes)?, |position| {
            let offset = |inner: Vec<i64>| {
                let sources = window.iter().zip(position).zip(inner).map(source);
                inputs[0].offset(sources.collect::<Option<Vec<i64>>>()?)
            };
            positions(&sizes).map(offset).collect()
        })
    }

    fn gather(&mut self, id: Id, inputs: &[Array], map: &IndexMap, sizes: &[i64]) -> Option<Known> {
        let result = self.builder.tensor(id);
        self.room(id, result.count(), 1)?;
        let element = |position: Vec<i64>| {
            let (start, inner) = locate(map, inputs[1], &position)?;
            let last = |axis: usize| inputs[0].tensor.dim(axis) - sizes[axis];
            inputs[0]
                .at((0..sizes.len()).map(|axis| start[axis].clamp(0, last(axis)) + inner[axis]))
        };
        Some(positions(result.dims()).map(|at| element(at).unwrap_or(Element::Unknown)).collect())
    }

    fn scatter(&mut self, id: Id, inputs: &[Array], map: &IndexMap) -> Option<Known> {
        let &[operand, indices, updates] = inputs else { return None };
        self.room(id, operand.tensor.count().max(updates.tensor.count()), 2)?;
        let combine = self.builder.get(id).called[0];
        let last: Vec<i64> = updates.tensor.dims().iter().map(|size| size - 1).collect();
        let (last, mut elements) = (within_window(map, &last), operand.elements());
        for (index, position) in positions(updates.tensor.dims()).enumerate() {
            let (start, inner) = locate(map, indices, &position)?;
            let offset = |inner: &[i64]| {
                operand.offset(start.iter().zip(inner).map(|(a, b)| a.saturating_add(*b)))
            };
            if let (Some(_), Some(_), Some(at)) =
                (operand.offset(start.clone()), offset(&last), offset(&inner))
            {
                let pair = [elements[at], updates.known.get(index)];
                elements[at] = self.call_scalars(combine, pair.into_iter())[0];
            }
        }
        Some(elements.into_iter().collect())
    }

    /// Integers only: a device rounds a product of floats in its own way.
    fn dot(&mut self, id: Id, inputs: &[Array], axes: &DotAxes) -> Option<Known> {
        let result = self.builder.tensor(id);
        let dtype = Some(result.dtype()).filter(|dtype| dtype.is_integer())?;
        let (own, others, batch_rank) = (axes.paired(0), axes.paired(1), axes.batch[0].len());
        let sizes = inputs[0].tensor.sizes(&axes.contracted[0]);
        self.room(id, result.count(), sizes.iter().product::<i64>().max(1))?;
        let element = |position: Vec<i64>| {
            let (batch, free) = position.split_at(batch_rank);
            let (left, right) = free.split_at(inputs[0].tensor.rank() - own.len());
            positions(&sizes).try_fold(Element::Exact(0.into()), |sum, inner| {
                let shared = [batch, &inner].concat();
                let factor = |input: Array, axes, free| {
                    let element = input.at(interleave(axes, &shared, free))?;
                    Some(element.convert(input.tensor.dtype(), dtype))
                };
                let (a, b) = (factor(inputs[0], &own, left)?, factor(inputs[1], &others, right)?);
                let product = a.binary(Binary::Multiply, b, dtype, dtype);
                Some(sum.binary(Binary::Add, product, dtype, dtype))
            })
        };
        positions(result.dims()).map(element).collect()
    }

    /// Ties go to the earlier position. The sign of a NaN, which decides its place, is not known.
    fn top_k(&mut self, id: Id, k: usize, input: Array) -> Option<Known> {
        self.room(id, input.tensor.count(), 1)?;
        let plain = |each: Element| each.exact().filter(|value| !value.to_f64().is_nan());
        let values: Vec<Scalar> = input.elements().into_iter().map(plain).collect::<Option<_>>()?;
        let (mut greatest, mut places) = (Vec::new(), Vec::new());
        for row in values.chunks(input.tensor.dims().last()?.unsigned_abs().max(1) as usize) {
            let mut order: Vec<usize> = (0..row.len()).collect();
            order.sort_by(|&a, &b| {
                let by_float = row[b].to_f64().total_cmp(&row[a].to_f64());
                by_float.then(row[b].to_i128().cmp(&row[a].to_i128()))
            });
            greatest.extend(order[..k].iter().map(|&at| Element::Exact(row[at])));
            places.extend(order[..k].iter().map(|&at| Element::Exact(at.into())));
        }
        Some(bundled(vec![greatest, places]))
    }

    /// An insertion sort, which is stable and needs nothing of the comparator.
    fn sort(&mut self, id: Id, axis: usize, less: Computation, inputs: &[Array]) -> Option<Known> {
        let first = inputs[0];
        self.room(id, first.tensor.count(), first.tensor.dim(axis))?;
        let stride = first.tensor.dims()[axis + 1..].iter().product::<i64>() as usize;
        let mut columns: Vec<Vec<Element>> = inputs.iter().map(|input| input.elements()).collect();
        for (mut at, position) in positions(first.tensor.dims()).enumerate() {
            for _ in 0..position[axis] {
                let pairs = columns.iter().flat_map(|column| [column[at], column[at - stride]]);
                if !self.call_scalars(less, pairs)[0].exact()?.to_bool() {
                    break;
                }
                columns.iter_mut().for_each(|column| column.swap(at, at - stride));
                at -= stride;
            }
        }
        Some(bundled(columns))
    }
}

/// One result as itself, and several as a tuple.
fn bundled(columns: Vec<Vec<Element>>) -> Known {
    let mut results: Vec<Known> = columns.into_iter().map(Known::from_iter).collect();
    if results.len() == 1 { results.remove(0) } else { Known::Tuple(results.into()) }
}

/// A position with `listed[i]` at `axes[i]`, and `rest` in the other places.
fn interleave(axes: &[usize], listed: &[i64], rest: &[i64]) -> Vec<i64> {
    let mut others = rest.iter();
    let index = |axis| match axes.iter().position(|&each| each == axis) {
        Some(at) => listed[at],
        None => others.next().copied().unwrap_or(0),
    };
    (0..axes.len() + rest.len()).map(index).collect()
}

/// For a position among the slices: the position within its window, on the operand's axes.
fn within_window(map: &IndexMap, position: &[i64]) -> Vec<i64> {
    let inner: Vec<i64> = map.window_axes.iter().map(|&axis| position[axis]).collect();
    let dropped = map.dropped();
    interleave(&dropped, &vec![0; dropped.len()], &inner)
}

/// Where that window starts in the operand, and [`within_window`]. `None` if an index is unknown.
fn locate(map: &IndexMap, indices: Array, position: &[i64]) -> Option<(Vec<i64>, Vec<i64>)> {
    let outside = (0..position.len()).filter(|axis| !map.window_axes.contains(axis));
    let mut row: Vec<i64> = outside.map(|axis| position[axis]).collect();
    row.insert(map.vector_axis, 0);
    let inner = within_window(map, position);
    let mut start = vec![0; inner.len()];
    for (component, &axis) in map.indexed.iter().enumerate() {
        row[map.vector_axis] = component as i64;
        start[axis] = indices.at(row.iter().copied())?.exact()?.to_i64();
    }
    for (&axis, &followed) in map.operand_batch.iter().zip(&map.indices_batch) {
        start[axis] = row[followed];
    }
    Some((start, inner))
}

fn is_elementwise(op: &Operation) -> bool {
    use Operation::*;
    matches!(op, Within(..) | Unary(_) | Binary(_) | Compare { .. } | Select | Convert)
}

fn elementwise(op: &Operation, inputs: &[Array], result: Tensor, index: usize) -> Element {
    let input = |position: usize| inputs[position].known.get(index);
    let (from, to) = (inputs[0].tensor.dtype(), result.dtype());
    match *op {
        Operation::Unary(op) => input(0).unary(op, from, to),
        Operation::Binary(op) => input(0).binary(op, input(1), from, to),
        Operation::Compare { direction, total_order } => {
            input(0).compare(direction, total_order, input(1), from)
        }
        Operation::Convert => input(0).convert(from, to),
        Operation::Select => match input(0).exact() {
            Some(condition) => input(if condition.to_bool() { 1 } else { 2 }),
            None => input(1).either(input(2), to),
        },
        Operation::Within(low, high) if input(0).exact().is_none() => {
            let own = input(0).range(from);
            Element::between(own.0.max(low), own.1.min(high), to)
        }
        _ => input(0),
    }
}

/// Instructions that only move elements.
fn moved(op: &Operation, inputs: &[Array], result: Tensor) -> Option<Known> {
    let each = |source: &dyn Fn(&[i64]) -> Option<Element>| {
        positions(result.dims()).map(|at| source(&at)).collect()
    };
    let starts = |operands: &[Array], window: &[i64]| -> Option<Vec<i64>> {
        let room = inputs[0].tensor.dims().iter().zip(window).map(|(size, slice)| size - slice);
        let start =
            |(at, room): (&Array, _)| Some(at.known.get(0).exact()?.to_i64().clamp(0, room));
        operands.iter().zip(room).map(start).collect()
    };
    match op {
        &Operation::Iota(axis) => {
            each(&|at| Some(Element::Exact(Scalar::from(at[axis]).cast(result.dtype()))))
        }
        Operation::Broadcast(axes) => each(&|at| inputs[0].at(axes.iter().map(|&axis| at[axis]))),
        Operation::Transpose(order) => each(&|at| inputs[0].at(interleave(order, at, &[]))),
        Operation::Reverse(axes) => each(&|at| {
            let flip = |axis| {
                if axes.contains(&axis) { result.dim(axis) - 1 - at[axis] } else { at[axis] }
            };
            inputs[0].at((0..at.len()).map(flip))
        }),
        Operation::Slice(ranges) => each(&|at| {
            inputs[0].at(ranges.iter().zip(at).map(|(range, i)| range[0] + i * range[2]))
        }),
        Operation::Pad(padding) => each(&|at| {
            let index =
                |(each, &i): (&Padding, _)| undilated(i, each.low, each.interior.checked_add(1)?);
            let source: Option<Vec<i64>> = padding.iter().zip(at).map(index).collect();
            source.and_then(|at| inputs[0].at(at)).or(inputs[1].at([]))
        }),
        &Operation::Concatenate(axis) => {
            let outer = result.dims()[..axis].iter().product::<i64>().min(result.count()) as usize;
            let blocks = (0..outer).flat_map(|at| inputs.iter().map(move |input| (at, input)));
            let elements = blocks.flat_map(|(at, input)| {
                let length = input.tensor.count() as usize / outer;
                (at * length..(at + 1) * length).map(|index| input.known.get(index))
            });
            Some(elements.collect())
        }
        Operation::DynamicSlice => {
            let starts = starts(&inputs[1..], result.dims())?;
            each(&|at| inputs[0].at(at.iter().zip(&starts).map(|(i, start)| i + start)))
        }
        Operation::DynamicUpdateSlice => {
            let starts = starts(&inputs[2..], inputs[1].tensor.dims())?;
            each(&|at| {
                let updated = inputs[1].at(at.iter().zip(&starts).map(|(i, start)| i - start));
                updated.or(inputs[0].at(at.iter().copied()))
            })
        }
        Operation::Bitcast => {
            // A NaN's bits would not survive the way through `Scalar`.
            let plain = |value: &Scalar| !value.to_f64().is_nan();
            let values = inputs[0].elements().into_iter().map(|each| each.exact().filter(plain));
            let source =
                Literal::vector(inputs[0].tensor.dtype(), values.collect::<Option<Vec<_>>>()?);
            let cast = Literal::from_bytes(result.dtype(), result.dims(), source.bytes().clone())?;
            cast.iter().map(|value| plain(&value).then_some(Element::Exact(value))).collect()
        }
        _ => None,
    }
}
