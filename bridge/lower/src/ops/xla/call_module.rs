//! `XlaCallModule`: a StableHLO module, as jax2tf and Keras on JAX write it.

use tpubridge_cluster::Sharding;
use tpubridge_graph::Attr;
use tpubridge_graph::marks::MODULE_FILE;
use tpubridge_hlo::OpSharding;
use tpubridge_proto::tensorflow::NameAttrList;
use tpubridge_proto::v1::File;
use tpubridge_stablehlo::import::{Call, Surroundings, Transfer, import};
use tpubridge_stablehlo::read::Module;

use crate::executor::Executor;
use crate::ops::math::chlo_function;
use crate::ops::tpu::transfer::{Exchange, transferred};
use crate::prelude::*;

const NEWEST_VERSION: i64 = 10;

pub fn register(ops: &mut Registry) {
    ops.add("XlaCallModule", call_module)
        .limits("no quantized types, no sizes that depend on data, and no `result_accuracy`");
}

fn call_module(op: &Op) -> Lowered {
    let version: i64 = op.attr("version")?;
    if !(1..=NEWEST_VERSION).contains(&version) {
        return Err(error!(
            Unsupported,
            "the op has version {version}, but only 1 to {NEWEST_VERSION} are read"
        )
        .help(format!("export it with `JAX_EXPORT_CALLING_CONVENTION_VERSION={NEWEST_VERSION}`")));
    }
    let Some(Attr::S(content)) = op.node.attrs.get("module") else {
        bail!(InvalidNode, "the attribute `module` is missing")
    };
    let file: Option<&str> = op.node.optional_attr(MODULE_FILE)?;
    let name = file.map_or_else(|| format!("the module of {}", op.node.name), str::to_owned);
    let module = Module::read(&File { name, content: content.clone() })?;

    let args = op.input_list("args")?;
    let sizes = op.attr_or("dim_args_spec", Vec::new())?.into_iter().map(|spec| size(spec, &args));
    let (replicas, cores) = op.cluster().map_or((1, 1), |cluster| {
        cluster.holds_module.set(true);
        (cluster.spec.num_replicas, cluster.spec.num_cores_per_replica)
    });
    let call = Call {
        scope: if file.is_some() { "" } else { &op.node.name },
        platform: op.executor.environment.platform(),
        platforms: &op.attr_or("platforms", Vec::new())?,
        sizes: &sizes.collect::<Result<Vec<_>>>()?,
        checks_shapes: !op
            .attr_or("disabled_checks", Vec::<&str>::new())?
            .contains(&"shape_assertions"),
        replicas,
        cores,
    };
    let token = op.tensor(&op.executor.load(Executor::TOKEN), "the token")?;
    let imported = import(&module, call, &args, token, &Graph { op, cores })?;
    if let Some(last) = imported.token.filter(|last| last.id() != token.id()) {
        op.effect(|latest| (op.hlo().after_all(&[latest, last]), ()))?;
    }
    let shapes: Vec<PartialShape> = op.attr("Sout")?;
    for (index, (result, shape)) in imported.results.iter().zip(shapes).enumerate() {
        require!(
            shape.merge(&PartialShape(Some(result.dims().to_vec()))).is_some(),
            "output {index} is declared as {shape}, but is {result}"
        );
    }
    Ok(imported.results.into())
}

/// The earliest versions pass each open size to `main`. `1.2` is that of argument 1 along axis 2.
fn size(spec: &str, args: &[Tensor]) -> Result<i64> {
    let find = |(arg, axis): (&str, &str)| {
        args.get(arg.parse::<usize>().ok()?)?.dims().get(axis.parse::<usize>().ok()?).copied()
    };
    spec.split_once('.')
        .and_then(find)
        .ok_or_else(|| error!(InvalidNode, "`{spec}` in `dim_args_spec` names no axis of an input"))
}

/// The graph around the module.
struct Graph<'a> {
    op: &'a Op<'a>,
    cores: usize,
}

impl<'a> Surroundings<'a> for Graph<'a> {
    fn constant(&self, tensor: Tensor<'a>, what: &str) -> Result<Literal> {
        self.op.demand(tensor, what)
    }

    fn special_function(&self, name: &str, operands: &[Tensor<'a>]) -> Option<Tensor<'a>> {
        chlo_function(name, operands)
    }

    fn call_back(
        &self,
        index: usize,
        args: &[Tensor<'a>],
        is_nested: bool,
    ) -> Result<Vec<Tensor<'a>>> {
        let (op, executor) = (self.op, self.op.executor);
        let callee = op.attr::<&[NameAttrList]>("function_list")?.get(index);
        let name = &callee
            .ok_or_else(|| error!(InvalidNode, "`function_list` has no function {index}"))?
            .name;
        let (args, cells) =
            (args.iter().map(|&arg| arg.into()).collect::<Vec<_>>(), executor.cells());
        let results = op.call(executor.library.get(name)?, &args)?;
        ensure!(
            !is_nested || executor.cells().starts_with(&cells),
            Unsupported,
            "the function `{name}` has side effects, and is called from a loop or a branch of the module"
        );
        results.iter().for_each(|result| executor.report_if_opaque(result));
        results.iter().map(|result| op.tensor(result, name)).collect()
    }

    fn checked_sharding(&self, sharding: &OpSharding, dims: &[i64]) -> Result<OpSharding> {
        let sharding = Sharding::from_proto(sharding, self.cores)?;
        sharding.check_rank(dims).map(|()| sharding.to_proto())
    }

    fn new_channel(&self) -> i64 {
        self.op.cluster().map_or(0, |cluster| cluster.new_channel())
    }

    fn transfer(
        &self,
        kind: Transfer,
        key: &str,
        channel: i64,
        tensors: &[Tensor<'a>],
    ) -> Result<()> {
        let (name, leaves_device) = match kind {
            Transfer::Infeed => ("infeed", false),
            Transfer::Outfeed => ("outfeed", true),
            Transfer::Send => ("send", true),
            Transfer::Receive => ("receive", false),
        };
        let mut exchange = Exchange::new(self.op, name)?;
        let list = if leaves_device {
            &mut exchange.record.to_host
        } else {
            &mut exchange.record.from_host
        };
        list.extend(tensors.iter().map(|&x| transferred(x, key, channel, &Sharding::OnCore(0))));
        exchange.finish();
        Ok(())
    }
}
