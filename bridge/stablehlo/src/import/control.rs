//! Calls, loops, branches, tuples and tokens.

use tpubridge_diagnostic::{Result, error};
use tpubridge_hlo::{Dtype, Shape, Tensor};
use tpubridge_mlir::{Block, Operation};

use super::step::{Results, Step};
use super::walk::Importer;

impl<'m, 'b> Importer<'m, 'b> {
    pub fn control(
        &mut self,
        op: &'m Operation,
        step: Step<'_, 'b>,
    ) -> Result<Option<Vec<Tensor<'b>>>> {
        let (hlo, operands) = (self.hlo, step.operands);
        Ok(Some(match step.name {
            "call" => self.inline(self.function(step.word("callee"))?, operands, Some(op))?,
            "composite" => self.composite(step)?,
            "while" => self.repeat(&op.regions[0], &op.regions[1], operands)?,
            "if" | "case" => {
                let wanted = if step.name == "if" { Dtype::Pred } else { Dtype::S32 };
                let fits =
                    *operands[0].shape() == Shape::array(wanted, &[]) && !op.regions.is_empty();
                require!(fits, "{} can't pick one of {} branches", operands[0], op.regions.len());
                self.branch(operands[0], &op.regions)?
            }
            "optimization_barrier" => hlo.barrier(operands),
            "tuple" => vec![hlo.tuple(operands)],
            "get_tuple_element" => vec![operands[0].element(step.axis("index"))],
            "create_token" | "after_all" => vec![hlo.after_all(operands)],
            // XLA decides by itself what overlaps, so a future is just a tuple of its values.
            "async_start" => {
                let args = if op.regions[0].args.is_empty() { &[] } else { operands };
                vec![hlo.tuple(&self.block(&op.regions[0], args)?)]
            }
            "async_done" => operands[0].elements(op.result_types.len()),
            _ => return Ok(None),
        }))
    }

    /// A composite means what its decomposition does. XLA has an instruction for two of them.
    fn composite(&mut self, step: Step<'_, 'b>) -> Results<'b> {
        let own = step.attributes.get("composite_attributes").and_then(|own| own.as_dictionary());
        let k = own
            .filter(|own| own.get("largest").is_none() || own.is_set("largest"))
            .and_then(|own| own.integer("k"));
        match (step.word("name"), step.operands, k) {
            ("chlo.erf" | "mhlo.erf", [x], _) => Ok(vec![x.erf()]),
            ("chlo.top_k" | "mhlo.topk", [x], Some(k)) => Ok(x.top_k(k).into()),
            _ => self.inline(
                self.function(step.word("decomposition"))?,
                step.operands,
                Some(step.op),
            ),
        }
    }

    /// What the body returns as it got it is not carried, so a constant or a size stays known.
    fn repeat(
        &mut self,
        condition: &'m Block,
        body: &'m Block,
        initial: &[Tensor<'b>],
    ) -> Results<'b> {
        let returned = body.ops.last().map_or(&[][..], |end| &end.operands);
        let fits = [body.args.len(), returned.len()] == [initial.len(); 2];
        require!(fits, "the body does not take and return the loop's {} values", initial.len());
        let carried: Vec<usize> =
            (0..initial.len()).filter(|&at| returned[at] != body.args[at].0).collect();
        let pack = |values: &[Tensor<'b>], token: Option<Tensor<'b>>| -> Vec<Tensor<'b>> {
            carried.iter().map(|&at| values[at]).chain(token).collect()
        };
        let unpack = |state: &[Tensor<'b>]| {
            let mut values = initial.to_vec();
            carried.iter().zip(state).for_each(|(&at, &value)| values[at] = value);
            (values, state.get(carried.len()).copied())
        };
        let start = pack(initial, self.token);
        let shapes = || start.iter().map(|value| value.shape().clone());
        let condition = self.computation(shapes(), |importer, state| {
            importer.token = None;
            importer.block(condition, &unpack(state).0)
        })?;
        let body = self.computation(shapes(), |importer, state| {
            let values;
            (values, importer.token) = unpack(state);
            Ok(pack(&importer.block(body, &values)?, importer.token))
        })?;
        let values;
        (values, self.token) = unpack(&self.hlo.while_of(&start, condition, body));
        Ok(values)
    }

    /// Only the chosen branch is built if the choice is known, as that of the platform is.
    fn branch(&mut self, selector: Tensor<'b>, branches: &'m [Block]) -> Results<'b> {
        if let Some(known) = selector.constant().map(|known| known.get(0).to_i64()) {
            let index = if selector.dtype() == Dtype::Pred { 1 - known } else { known };
            let last = branches.len() - 1;
            return self
                .block(&branches[usize::try_from(index).map_or(last, |at| at.min(last))], &[]);
        }
        let computations = branches.iter().map(|branch| {
            self.computation([], |importer, _| {
                let results = importer.block(branch, &[])?;
                Ok(results.into_iter().chain(importer.token).collect())
            })
        });
        let computations = computations.collect::<Result<Vec<_>>>()?;
        let mut results = self.hlo.conditional(selector, &computations);
        self.token = self.token.and_then(|_| results.pop());
        Ok(results)
    }

    /// Keeps the instruction behind `value` in the program, although no result may need it.
    pub fn keep_effect(&mut self, value: Tensor<'b>) -> Result<()> {
        let token = self.token.ok_or_else(|| {
            error!(Unsupported, "an effect can't be in a reducer or in a loop's condition")
                .help("move it to the loop's body")
        })?;
        self.token = Some(match value.shape() {
            Shape::Token => self.hlo.after_all(&[token, value]),
            _ => self.hlo.barrier(&[token, value])[0],
        });
        Ok(())
    }
}
