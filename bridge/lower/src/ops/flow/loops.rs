//! `While`.
//!
//! HLO needs the form of a loop's state before the body is built, but only the body shows it: what
//! a list will hold, how long it gets, which values never change. So the body is lowered on a
//! guess, the guess is corrected by the result, and that repeats until the two agree. Most loops
//! take one pass. To size a list, the evaluator follows the loop's counters to their end.

use tpubridge_diagnostic::{Code, Diagnostic};
use tpubridge_graph::Function;
use tpubridge_hlo::{Element, LoopRanges, Region};

use super::branches::truth;
use crate::form::{Constants, Form};
use crate::prelude::*;
use crate::ranges::within;

pub fn register(ops: &mut Registry) {
    for name in ["While", "StatelessWhile", "XlaWhile"] {
        ops.add(name, while_loop).takes_any_value().limits(
            "the state keeps its rank and may not keep growing, the condition has no side effects, \
             and a growing list needs a trip count or `--loop-bound`",
        );
    }
}

const MAX_PASSES: usize = 16;
/// The most trips to simulate while the condition is unknown, unless the request gives a bound.
const PATIENCE: usize = 1 << 12;

fn while_loop(op: &Op) -> Lowered {
    let (condition, body) = (op.function_attr("cond")?, op.function_attr("body")?);
    ensure!(condition.results.len() == 1, InvalidNode, "the condition must return one value");
    ensure!(
        body.results.len() == op.values.len(),
        InvalidNode,
        "the body must return {} values",
        op.values.len()
    );
    let most_trips = op.executor.loop_bounds.get(&op.node.name).copied();
    let mut subject = Loop {
        op,
        condition,
        body,
        most_trips,
        slots: Vec::new(),
        growths: 0,
        has_ranges: false,
        ranges_have_gaps: false,
    };
    if [condition, body].iter().any(|function| op.executor.environment.steps_through(function)) {
        return subject.step_through();
    }
    subject.slots = op
        .values
        .iter()
        .enumerate()
        .map(|(at, value)| Slot::new(op, value, !passes_through(body, at)))
        .collect();
    // It counts trips for `most_trips`, and is dropped without one.
    subject.slots.push(Slot::new(op, &op.hlo().scalar(Dtype::S32, 0).into(), most_trips.is_some()));
    subject.lower()
}

/// Whether `body` returns its argument at `position` untouched.
fn passes_through(body: &Function, position: usize) -> bool {
    let source = |&node: &tpubridge_graph::NodeId| {
        let node = &body.graph[node];
        node.inputs.first().filter(|_| node.op == "Identity").map(|input| input.node)
    };
    let mut chain = std::iter::successors(Some(body.results[position].node), source)
        .take(body.graph.nodes.len());
    body.params.get(position).is_some_and(|param| chain.any(|node| node == *param))
}

/// One value of a loop's state: an operand, the trip counter, or a cell.
struct Slot {
    initial: Value,
    form: Form,
    /// If not, the body sees `initial` itself, and with it any constant.
    carried: bool,
    /// A pass has shown that it changes.
    changes: bool,
    /// For each leaf, what simulation has found.
    ranges: Vec<Option<LoopRanges>>,
}

impl Slot {
    fn new(op: &Op, initial: &Value, carried: bool) -> Slot {
        let form = initial.pack(op.hlo(), Constants::Lengths).form;
        Slot { initial: initial.clone(), form, carried, changes: false, ranges: Vec::new() }
    }

    fn leaves_of<'b>(&self, hlo: &'b Builder, value: &Value) -> Vec<Tensor<'b>> {
        match value {
            _ if !self.carried => Vec::new(),
            // Its node failed. Nothing is emitted then, but simulation must see an unknown.
            Value::Opaque(_) => self.parameters(hlo),
            _ => value.pack(hlo, Constants::None).padded(hlo, &self.form, &[]),
        }
    }

    fn parameters<'b>(&self, hlo: &'b Builder) -> Vec<Tensor<'b>> {
        self.form
            .leaves(&[])
            .into_iter()
            .filter(|_| self.carried)
            .map(|leaf| hlo.parameter(leaf.shape))
            .collect()
    }

    /// The value that these leaves make, with what `known` picks from their ranges.
    fn value<'b>(
        &self,
        hlo: &'b Builder,
        leaves: &[Tensor<'b>],
        known: fn(&LoopRanges) -> Option<&Vec<Element>>,
    ) -> Value {
        if !self.carried {
            return self.initial.clone();
        }
        let annotate = |(at, &leaf): (usize, &Tensor<'b>)| {
            self.ranges
                .get(at)
                .and_then(Option::as_ref)
                .and_then(known)
                .map_or(leaf, |known| within(leaf, known))
        };
        self.form.unpack(hlo, &mut leaves.iter().enumerate().map(annotate))
    }
}

/// One lowering of the condition or the body.
struct Side<'a> {
    region: Region,
    /// For each slot.
    params: Vec<Vec<Tensor<'a>>>,
    entering: Vec<Value>,
    /// The function's results, the trip counter, and then the cells.
    leaving: Vec<Value>,
}

struct Pass<'a> {
    test: Side<'a>,
    step: Side<'a>,
    /// `None` if the condition failed.
    goes_on: Option<Tensor<'a>>,
}

struct Loop<'a> {
    op: &'a Op<'a>,
    condition: &'a Function,
    body: &'a Function,
    most_trips: Option<i64>,
    slots: Vec<Slot>,
    /// Passes in which lists grew while all else stayed.
    growths: usize,
    has_ranges: bool,
    /// They come from a pass in which nodes failed, so the lists behind those have none.
    ranges_have_gaps: bool,
}

impl<'a> Loop<'a> {
    /// In a run, a host loop around clusters goes trip by trip.
    fn step_through(&self) -> Lowered {
        let (op, executor) = (self.op, self.op.executor);
        let mut state = op.values.to_vec();
        for _ in 0..self.most_trips.unwrap_or(i64::MAX) {
            let decision = op.call(self.condition, &state)?.remove(0);
            executor.need(&decision);
            if !executor.faults_since(0).is_empty() {
                break;
            }
            let goes_on = truth(op, &decision)?;
            let goes_on = goes_on
                .constant()
                .map_or_else(|| executor.environment.observe(executor, goes_on), Ok)?;
            if !goes_on.get(0).to_bool() {
                break;
            }
            state = op.call(self.body, &state)?;
        }
        Ok(state.into())
    }

    fn lower(mut self) -> Lowered {
        let (op, executor) = (self.op, self.op.executor);
        let (cells, records) = (executor.cells(), executor.records.borrow().len());
        self.slots.extend(cells.iter().map(|content| Slot::new(op, content, true)));
        for _ in 0..MAX_PASSES {
            executor.records.borrow_mut().truncate(records);
            let pass = self.pass();
            executor.replace_cells(cells.clone());
            let pass = pass?;
            if !self.correct(&pass, records, cells.len())? {
                return Ok(self.finish(pass).into());
            }
        }
        Err(error!(Unbounded, "the state of the loop `{}` grows with every trip", op.node.name)
            .help("collect the pieces in a TensorArray, or write them into a tensor of the final size"))
    }

    fn side(
        &self,
        function: &'a Function,
        known: fn(&LoopRanges) -> Option<&Vec<Element>>,
    ) -> Result<Side<'a>> {
        let (op, hlo) = (self.op, self.op.hlo());
        let region = hlo.new_region();
        hlo.within(region, || {
            let params: Vec<Vec<Tensor>> =
                self.slots.iter().map(|slot| slot.parameters(hlo)).collect();
            let entering: Vec<Value> = self
                .slots
                .iter()
                .zip(&params)
                .map(|(slot, leaves)| slot.value(hlo, leaves, known))
                .collect();
            let (args, rest) = entering.split_at(op.values.len());
            op.executor.replace_cells(rest[1..].to_vec());
            let mut leaving = op.call(function, args)?;
            let trips = op.tensor(&rest[0], "the trip counter")?;
            leaving.push(if self.most_trips.is_some() { trips + 1 } else { trips }.into());
            leaving.extend(op.executor.cells());
            Ok(Side { region, params, entering, leaving })
        })
    }

    fn pass(&self) -> Result<Pass<'a>> {
        let (op, counter) = (self.op, self.op.values.len());
        let test = self.side(self.condition, |_| None)?;
        let pure = test.entering[counter + 1..]
            .iter()
            .zip(&test.leaving[2..])
            .all(|(before, after)| before == after);
        ensure!(
            pure,
            Unsupported,
            "the loop's condition has side effects: move them into the body"
        );
        op.executor.need(&test.leaving[0]);
        let decide = || {
            let goes_on = truth(op, &test.leaving[0])?;
            let trips = op.tensor(&test.entering[counter], "the trip counter")?;
            Ok(self
                .most_trips
                .map_or(goes_on, |most| goes_on & trips.lt(most.clamp(0, i32::MAX.into()))))
        };
        let goes_on: Option<Result<Tensor>> =
            test.leaving[0].fault().is_none().then(|| op.hlo().within(test.region, decide));
        Ok(Pass {
            goes_on: goes_on.transpose()?,
            test,
            step: self.side(self.body, |ranges| ranges.during.as_ref())?,
        })
    }

    /// Corrects the guess by what `pass` showed, and says whether that calls for another pass.
    fn correct(&mut self, pass: &Pass<'a>, records: usize, outer_cells: usize) -> Result<bool> {
        let (op, executor, hlo) = (self.op, self.op.executor, self.op.hlo());
        let faults = executor.faults.borrow().diagnostics(executor.faults_since(records));
        let failed = !executor.faults_since(records).is_empty();
        let (mut reshaped, mut grew, mut items_widened) = (false, false, false);
        let had_ranges = self.has_ranges;
        let mut forms = Vec::new();
        for (at, slot) in self.slots.iter_mut().enumerate() {
            let (entering, leaving) = (&pass.step.entering[at], &pass.step.leaving[at]);
            let mut form = slot.form.clone();
            if entering == leaving {
                // The body may need it as a constant.
                let useful = failed || slot.initial.pack(hlo, Constants::All).form != slot.form;
                if slot.carried
                    && !slot.changes
                    && at < op.values.len()
                    && useful
                    && leaving.fault().is_none()
                {
                    (slot.carried, reshaped) = (false, true);
                }
            } else if !(failed && leaving.fault().is_some()) {
                reshaped |= !slot.carried;
                (slot.carried, slot.changes) = (true, true);
                form = form.join(&leaving.pack(hlo, Constants::Lengths).form)?;
                grew |= form != slot.form;
                let (new, old) = (form.without_capacity(), slot.form.without_capacity());
                items_widened |= new != old;
                reshaped |= new.without_ranges() != old.without_ranges();
            }
            forms.push(form);
        }
        // Simulation trusts the ranges of stacks' items, so it must wait until they have settled.
        reshaped |= items_widened && !had_ranges;
        // A gradient that the body began for an outer TensorArray outlives the trip.
        let known_cells = self.slots.len() - op.values.len() - 1;
        let gradients = executor.gradients.borrow();
        let outliving = gradients
            .iter()
            .filter(|(array, ..)| array.0 < outer_cells)
            .map(|(.., gradient)| gradient.0 + 1);
        let new_cells = outliving.max().unwrap_or(0).saturating_sub(known_cells);
        drop(gradients);

        let mut again = reshaped || grew || new_cells > 0;
        if reshaped || new_cells > 0 {
            self.slots.iter_mut().for_each(|slot| slot.ranges.clear());
            (self.has_ranges, self.growths) = (false, 0);
        } else if grew {
            self.growths += 1;
            if self.growths > 3 {
                executor.report(self.unbounded(Vec::new()));
                return Ok(false);
            }
            if self.has_ranges && self.ranges_have_gaps && !failed && !items_widened {
                self.find_ranges(pass);
                (self.growths, self.ranges_have_gaps) = (1, false);
            } else if !self.has_ranges {
                // A list with a stated limit grows once, to that, and needs no trip count.
                if !self.find_ranges(pass) && self.growths > 1 && !self.insist_on_ranges(pass) {
                    return Ok(false);
                }
                // Growth so far was blind, and a loop around this one would take it for real.
                for (form, slot) in forms.iter_mut().zip(&self.slots).filter(|_| self.has_ranges) {
                    *form = form
                        .without_capacity()
                        .join(&slot.initial.pack(hlo, Constants::Lengths).form)?;
                }
            }
        } else if !self.has_ranges
            && faults
                .0
                .iter()
                .any(|each| matches!(each.code(), Code::Unbounded | Code::NotConstant))
        {
            let unbounded = faults.0.iter().any(|each| each.code() == Code::Unbounded);
            again = self.find_ranges(pass) || (unbounded && self.insist_on_ranges(pass));
        }
        for (slot, form) in self.slots.iter_mut().zip(forms) {
            slot.form = match self.has_ranges && !had_ranges {
                // What was pushed so far was computed from a state with no ranges.
                true => {
                    form.without_ranges().join(&slot.initial.pack(hlo, Constants::Lengths).form)?
                }
                false => form,
            };
        }
        self.slots.extend((0..new_cells).map(|_| Slot::new(op, &Value::Absent, true)));
        Ok(again)
    }

    /// Each slot's leaves before the loop, and after one trip.
    fn ends(&self, pass: &Pass<'a>) -> [Vec<Vec<Tensor<'a>>>; 2] {
        let hlo = self.op.hlo();
        let next = self
            .slots
            .iter()
            .zip(&pass.step.leaving)
            .map(|(slot, value)| slot.leaves_of(hlo, value));
        let next = hlo.within(pass.step.region, || next.collect());
        [self.slots.iter().map(|slot| slot.leaves_of(hlo, &slot.initial)).collect(), next]
    }

    /// Simulates the loop, and keeps the ranges of its integers if it is seen to end.
    fn find_ranges(&mut self, pass: &Pass<'a>) -> bool {
        let (hlo, Some(goes_on)) = (self.op.hlo(), pass.goes_on) else { return false };
        let [mut initial, mut next] = self.ends(pass);
        // A list's buffers may still be too short, so what they hold can't be trusted.
        for (at, slot) in
            self.slots.iter().enumerate().filter(|(_, slot)| matches!(slot.form, Form::List { .. }))
        {
            for (place, unknown) in
                slot.parameters(hlo).into_iter().enumerate().filter(|(_, leaf)| leaf.rank() > 0)
            {
                (initial[at][place], next[at][place]) = (unknown, unknown);
            }
        }
        let condition = hlo.close(pass.test.region, &pass.test.params.concat(), &[goes_on]);
        let body = hlo.close(pass.step.region, &pass.step.params.concat(), &next.concat());
        let patience = self.most_trips.map_or(PATIENCE, |most| most.max(0) as usize);
        let Some(ranges) = hlo.loop_ranges(&initial.concat(), condition, body, patience) else {
            return false;
        };
        let mut ranges = ranges.into_iter();
        for (slot, leaves) in self.slots.iter_mut().zip(&initial) {
            slot.ranges = ranges.by_ref().take(leaves.len()).collect();
        }
        self.has_ranges = true;
        self.ranges_have_gaps = pass.step.leaving.iter().any(|value| value.fault().is_some());
        true
    }

    /// As `find_ranges`, after specializing on the counts that the condition reads. If that does
    /// not help, it reports the loop.
    fn insist_on_ranges(&mut self, pass: &Pass<'a>) -> bool {
        let (op, executor, hlo) = (self.op, self.op.executor, self.op.hlo());
        let cells = self.slots[op.values.len() + 1..].iter().map(|slot| slot.initial.clone());
        executor.replace_cells(cells.collect());
        let first =
            hlo.within(hlo.new_region(), || truth(op, &op.call(self.condition, op.values)?[0]));
        let counts = first.map(|first| first.obstacles().parameters).unwrap_or_default();
        let counts =
            counts.into_iter().filter(|input| input.dtype().is_integer() && input.count() == 1);
        let missing = counts
            .filter_map(|count| executor.demand(count).err())
            .flat_map(|unknown| unknown.inputs)
            .collect();
        let found = self.find_ranges(pass);
        if !found {
            executor.report(self.unbounded(missing));
        }
        found
    }

    fn unbounded(&self, missing: Vec<String>) -> Diagnostic {
        let name = &self.op.node.name;
        let inputs = if missing.is_empty() {
            String::new()
        } else {
            format!("give the value of `{}` with --inputs, ", missing.join("`, `"))
        };
        error!(Unbounded, "a list grows in the loop `{name}`, whose number of trips has no known bound")
            .at(self.op.site())
            .help(format!("{inputs}set maximum_iterations in the model, or pass `--loop-bound {name}=N`, which stops the loop after N trips"))
            .needs_inputs(missing)
    }

    /// Builds the loop, without the leaves that a trip returns as it got them.
    fn finish(self, pass: Pass<'a>) -> Vec<Value> {
        let (op, hlo) = (self.op, self.op.hlo());
        let Some(goes_on) = pass.goes_on else {
            return vec![pass.test.leaving[0].clone(); op.values.len()];
        };
        let [initial, next] = self.ends(&pass);
        let (mut outer, next) = (initial.concat(), next.concat());
        let (test_params, step_params) = (pass.test.params.concat(), pass.step.params.concat());
        let (steady, moving): (Vec<usize>, Vec<usize>) =
            (0..outer.len()).partition(|&at| next[at].id() == step_params[at].id());
        for at in steady {
            test_params[at].replace_with(outer[at]);
            step_params[at].replace_with(outer[at]);
        }
        let pick = |leaves: &[Tensor<'a>]| moving.iter().map(|&at| leaves[at]).collect::<Vec<_>>();
        let condition = hlo.close(pass.test.region, &pick(&test_params), &[goes_on]);
        let body = hlo.close(pass.step.region, &pick(&step_params), &pick(&next));
        let results = hlo.while_of(&pick(&outer), condition, body);
        moving.iter().zip(results).for_each(|(&at, result)| outer[at] = result);

        let mut rest = &outer[..];
        let mut values = Vec::new();
        for ((slot, leaves), leaving) in self.slots.iter().zip(&initial).zip(&pass.step.leaving) {
            let own;
            (own, rest) = rest.split_at(leaves.len());
            values.push(if leaving.fault().is_some() {
                leaving.clone()
            } else {
                slot.value(hlo, own, |ranges| Some(&ranges.after))
            });
        }
        op.executor.replace_cells(values.split_off(op.values.len() + 1));
        values.pop();
        values
    }
}
