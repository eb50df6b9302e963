//! Values that cross between the device and its host while a cluster runs.

use tpubridge_cluster::Sharding;
use tpubridge_hlo::{HostChannel, OpSharding};
use tpubridge_proto::v1;

use crate::executor::{ClusterState, Record, describe_sharding, type_of, xla_dtype};
use crate::prelude::*;

pub fn register(ops: &mut Registry) {
    const NOT_RUN: &str = "compiles, but `run` has no host end for it";
    const BY_HOST: &str = "goes through the host, under the key `tensor_name`; not in `run`";
    ops.add("InfeedDequeue", |op| infeed(op, &[shape_attr(op, "dtype")?], false)).limits(NOT_RUN);
    ops.add("InfeedDequeueTuple", infeed_tuple).limits(NOT_RUN);
    ops.add("OutfeedEnqueue", |op| outfeed(op, &[op.input("input")?], false)).limits(NOT_RUN);
    ops.add("OutfeedEnqueueTuple", |op| outfeed(op, &op.input_list("inputs")?, true))
        .limits(NOT_RUN);
    ops.add("XlaSendToHost", |op| send(op, "key")).limits(NOT_RUN);
    ops.add("XlaRecvFromHost", |op| receive(op, "key", "Toutput")).limits(NOT_RUN);
    ops.add("XlaSend", |op| send(op, "tensor_name")).limits(BY_HOST);
    ops.add("XlaRecv", |op| receive(op, "tensor_name", "dtype")).limits(BY_HOST);
}

/// One entry of the cluster's `host_transfers`, while its instructions are built.
pub struct Exchange<'a> {
    op: &'a Op<'a>,
    cluster: &'a ClusterState<'a>,
    pub record: v1::HostTransfer,
}

impl<'a> Exchange<'a> {
    pub fn new(op: &'a Op<'a>, kind: &str) -> Result<Exchange<'a>> {
        let name = op.name();
        let cluster = op.cluster().ok_or_else(|| {
            error!(InvalidCluster, "{name} is the device's end of a transfer, and is on the host")
                .help("put it inside the cluster")
        })?;
        if cluster.runs {
            return Err(error!(Unsupported, "`run` has nothing to connect {name} to").help(
                "check the numbers on a graph that takes inputs and returns results instead",
            ));
        }
        let (kind, node) = (kind.to_owned(), op.node.name.clone());
        Ok(Exchange { op, cluster, record: v1::HostTransfer { kind, node, ..Default::default() } })
    }

    pub fn finish(self) {
        self.op.executor.records.borrow_mut().push(Record::Transfer(Box::new(self.record)));
    }

    /// Sends `x` under the next key that starts with `prefix`, and returns that key.
    pub fn send(&mut self, prefix: &str, x: Tensor<'a>) -> Result<String> {
        let key = format!("{prefix}_dtoh_{}", self.record.to_host.len());
        let id = self.cluster.new_channel();
        self.op.effect(|token| (token.send(x, channel(&key, id), first_core()), ()))?;
        self.record.to_host.push(transferred(x, &key, id, &Sharding::OnCore(0)));
        Ok(key)
    }

    pub fn receive(&mut self, prefix: &str, shape: &Shape) -> Result<(String, Tensor<'a>)> {
        let key = format!("{prefix}_htod_{}", self.record.from_host.len());
        let id = self.cluster.new_channel();
        let x =
            self.op.effect(|token| token.receive(shape, channel(&key, id), first_core()).into())?;
        self.record.from_host.push(transferred(x, &key, id, &Sharding::OnCore(0)));
        Ok((key, x))
    }

    /// How the tensors of a queue lie among the cores: as the node says, or else on core 0.
    fn queue_shardings(&self, shapes: &[Shape]) -> Result<Vec<Sharding>> {
        let mut all = Sharding::of_outputs(self.op.node, self.cluster.spec.num_cores_per_replica)?;
        let rest = if let [only] = &all[..] { only.clone() } else { Sharding::OnCore(0) };
        all.resize(shapes.len(), rest);
        for (sharding, shape) in all.iter().zip(shapes) {
            if let Shape::Array(_, dims) = shape {
                sharding.check_rank(dims)?;
            }
        }
        Ok(all)
    }

    /// The shardings of an instruction on a queue: those of its tensors, and then the token's.
    fn leaves(&self, shardings: &[Sharding]) -> Vec<OpSharding> {
        let leaves = shardings.iter().map(Sharding::to_proto).chain(first_core());
        leaves.filter(|_| self.cluster.spec.num_cores_per_replica > 1).collect()
    }
}

fn first_core() -> Option<OpSharding> {
    Some(Sharding::OnCore(0).to_proto())
}

/// In the form that TensorFlow's runtime answers.
fn channel(key: &str, id: i64) -> HostChannel {
    let attributes = [
        ("_xla_host_transfer_rendezvous", key),
        ("_xla_host_transfer_handler_name", "tf_rendezvous"),
    ];
    HostChannel { id, attributes: attributes.map(|(k, v)| (k.to_owned(), v.to_owned())).into() }
}

pub fn transferred(
    x: Tensor,
    key: &str,
    channel: i64,
    sharding: &Sharding,
) -> v1::TransferredTensor {
    let sharding = Some(describe_sharding(sharding, x.dims()));
    v1::TransferredTensor { key: key.to_owned(), channel, r#type: type_of(x), sharding }
}

fn static_shape(dtype: DataType, shape: &PartialShape) -> Result<Shape> {
    let dims = shape.known().ok_or_else(|| {
        error!(UnknownShape, "the device must know the shape that it receives, and it is {shape}")
            .help("give every size in the node's attribute")
    })?;
    let fits = tpubridge_tensor::element_count(dims).is_some_and(|n| n <= Builder::MAX_ELEMENTS);
    ensure!(fits, LimitExceeded, "the shape {shape} is too large");
    Ok(Shape::array(xla_dtype(dtype)?, dims))
}

fn shape_attr(op: &Op, dtype: &str) -> Result<Shape> {
    static_shape(op.attr(dtype)?, &op.attr("shape")?)
}

fn send(op: &Op, key: &str) -> Lowered {
    let ([x], mut exchange) = (op.inputs()?, Exchange::new(op, "send")?);
    exchange.send(op.attr(key)?, x)?;
    exchange.finish();
    Ok(().into())
}

fn receive(op: &Op, key: &str, dtype: &str) -> Lowered {
    let mut exchange = Exchange::new(op, "receive")?;
    let (_, x) = exchange.receive(op.attr(key)?, &shape_attr(op, dtype)?)?;
    exchange.finish();
    Ok(x.into())
}

fn infeed_tuple(op: &Op) -> Lowered {
    let (dtypes, shapes): (Vec<DataType>, Vec<PartialShape>) =
        (op.attr("dtypes")?, op.attr("shapes")?);
    require!(dtypes.len() == shapes.len(), "`dtypes` and `shapes` differ in length");
    let shapes = dtypes.into_iter().zip(&shapes).map(|(dtype, shape)| static_shape(dtype, shape));
    infeed(op, &shapes.collect::<Result<Vec<_>>>()?, true)
}

fn infeed(op: &Op, shapes: &[Shape], as_tuple: bool) -> Lowered {
    let mut exchange = Exchange::new(op, "infeed")?;
    let shardings = exchange.queue_shardings(shapes)?;
    let data = if as_tuple { Shape::Tuple(shapes.to_vec()) } else { shapes[0].clone() };
    let data = op.effect(|token| token.infeed(data, exchange.leaves(&shardings)).into())?;
    let tensors = if as_tuple { data.elements(shapes.len()) } else { vec![data] };
    let described =
        tensors.iter().zip(&shardings).map(|(&x, sharding)| transferred(x, "", 0, sharding));
    exchange.record.from_host = described.collect();
    exchange.finish();
    Ok(tensors.into())
}

fn outfeed<'a>(op: &'a Op<'a>, tensors: &[Tensor<'a>], as_tuple: bool) -> Lowered {
    let mut exchange = Exchange::new(op, "outfeed")?;
    let shapes: Vec<Shape> = tensors.iter().map(|x| x.shape().clone()).collect();
    let shardings = exchange.queue_shardings(&shapes)?;
    let data = if as_tuple { op.hlo().tuple(tensors) } else { tensors[0] };
    op.effect(|token| (token.outfeed(data, exchange.leaves(&shardings)), ()))?;
    let described =
        tensors.iter().zip(&shardings).map(|(&x, sharding)| transferred(x, "", 0, sharding));
    exchange.record.to_host = described.collect();
    exchange.finish();
    Ok(().into())
}
