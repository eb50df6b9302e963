//! Tuples, tokens, loops and branches.

use crate::{Builder, Computation, Dtype, Id, Operation, Shape, Tensor};

impl<'b> Tensor<'b> {
    /// One element of a tuple.
    pub fn element(self, index: usize) -> Tensor<'b> {
        match self.shape() {
            Shape::Tuple(items) if index < items.len() => {
                self.builder.add(Operation::Element(index), items[index].clone(), &[self])
            }
            _ => self.builder.fail(format!("{self} has no element {index}")),
        }
    }

    /// The `count` results of an instruction that returns a tuple only if it has several.
    pub fn parts(self, count: usize) -> Vec<Tensor<'b>> {
        if count == 1 { vec![self] } else { self.elements(count) }
    }

    pub(crate) fn pair(self) -> [Tensor<'b>; 2] {
        [self.element(0), self.element(1)]
    }

    pub fn elements(self, count: usize) -> Vec<Tensor<'b>> {
        (0..count).map(|index| self.element(index)).collect()
    }

    /// Declares that this parameter of a loop always equals `outer`, so it need not be carried.
    pub fn replace_with(self, outer: Tensor<'b>) {
        self.builder.get(self.id).replacement.set(Some(outer.id));
    }
}

impl Builder {
    pub fn tuple<'b>(&'b self, items: &[Tensor<'b>]) -> Tensor<'b> {
        self.add(
            Operation::Tuple,
            Shape::Tuple(items.iter().map(|item| item.shape().clone()).collect()),
            items,
        )
    }

    /// A fresh token, to order effects with.
    pub fn token(&self) -> Tensor<'_> {
        self.after_all(&[])
    }

    /// The token that follows all of these.
    pub fn after_all(&self, tokens: &[Tensor]) -> Tensor<'_> {
        let other = tokens.iter().find(|each| *each.shape() != Shape::Token);
        require!(self, other.is_none(), "only tokens can be joined");
        self.add(Operation::AfterAll, Shape::Token, tokens)
    }

    /// The same values, which the compiler must have computed before it uses any of them.
    pub fn barrier<'b>(&'b self, values: &[Tensor<'b>]) -> Vec<Tensor<'b>> {
        let tuple = self.tuple(values);
        self.add(Operation::OptimizationBarrier, tuple.shape().clone(), &[tuple])
            .elements(values.len())
    }

    fn shapes(&self, ids: &[Id]) -> Vec<Shape> {
        ids.iter().map(|&id| self.get(id).shape.clone()).collect()
    }

    /// A loop whose `condition` and `body` each have a parameter for each of `initial`.
    pub fn while_of<'b>(
        &'b self,
        initial: &[Tensor<'b>],
        condition: Computation,
        body: Computation,
    ) -> Vec<Tensor<'b>> {
        let whole = || {
            let state: Vec<Shape> = initial.iter().map(|value| value.shape().clone()).collect();
            let (test, step) = (self.body(condition), self.body(body));
            let steady = [&test.params, &step.params, &step.results]
                .iter()
                .all(|ids| self.shapes(ids) == state);
            let (state, next) = (Shape::Tuple(state), Shape::Tuple(self.shapes(&step.results)));
            require!(self, steady, "the loop's state changes from {state} to {next}");
            let decides = self.shapes(&test.results) == [Shape::array(Dtype::Pred, &[])];
            require!(self, decides, "the loop's condition is not one boolean");
            self.add_calling(Operation::While, state, initial, &[body, condition])
        };
        whole().elements(initial.len())
    }

    pub fn while_loop<'b>(
        &'b self,
        initial: &[Tensor<'b>],
        condition: impl FnOnce(&[Tensor<'b>]) -> Tensor<'b>,
        body: impl FnOnce(&[Tensor<'b>]) -> Vec<Tensor<'b>>,
    ) -> Vec<Tensor<'b>> {
        let shapes = || initial.iter().map(|value| value.shape().clone());
        let condition = self.computation_of(shapes(), |state| vec![condition(state)]);
        self.while_of(initial, condition, self.computation_of(shapes(), body))
    }

    /// `state = step(i, state)` for an `s32` counter `i` in `0..count`.
    pub fn repeat<'b>(
        &'b self,
        count: i64,
        initial: &[Tensor<'b>],
        step: impl FnOnce(Tensor<'b>, &[Tensor<'b>]) -> Vec<Tensor<'b>>,
    ) -> Vec<Tensor<'b>> {
        if count > i32::MAX.into() {
            return vec![self.fail(format!("a loop of {count} trips is too long")); initial.len()];
        }
        let initial = [&[self.scalar(Dtype::S32, 0)], initial].concat();
        let body =
            |state: &[Tensor<'b>]| [vec![state[0] + 1], step(state[0], &state[1..])].concat();
        self.while_loop(&initial, |state| state[0].lt(count), body).split_off(1)
    }

    /// A computation with a parameter of each of these shapes.
    pub fn computation_of<'b>(
        &'b self,
        shapes: impl IntoIterator<Item = Shape>,
        build: impl FnOnce(&[Tensor<'b>]) -> Vec<Tensor<'b>>,
    ) -> Computation {
        let region = self.new_region();
        self.within(region, || {
            let params: Vec<Tensor> = shapes.into_iter().map(|each| self.parameter(each)).collect();
            self.close(region, &params, &build(&params))
        })
    }

    /// Runs one of `branches`, which have no parameters. A boolean picks the first when true. An
    /// `s32` picks by position, and picks the last when it is out of range.
    pub fn conditional<'b>(
        &'b self,
        selector: Tensor<'b>,
        branches: &[Computation],
    ) -> Vec<Tensor<'b>> {
        let results = |&branch: &Computation| self.shapes(&self.body(branch).results);
        let shapes = branches.first().map(results).unwrap_or_default();
        let whole = || {
            let picks = match selector.dtype() {
                Dtype::Pred => branches.len() == 2,
                dtype => dtype == Dtype::S32 && !branches.is_empty(),
            };
            require!(
                self,
                picks && selector.rank() == 0,
                "{selector} can't pick one of {} branches",
                branches.len()
            );
            require!(
                self,
                branches.iter().all(|each| results(each) == shapes),
                "the branches return different shapes"
            );
            let shape = Shape::Tuple(shapes.clone());
            self.add_calling(Operation::Conditional, shape, &[selector], branches)
        };
        whole().elements(shapes.len())
    }
}
