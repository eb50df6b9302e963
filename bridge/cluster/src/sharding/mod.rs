//! How a tensor is spread over the cores of one replica.

mod identify;
mod shards;

use std::fmt;

pub(crate) use identify::identify;
use prost::Message;
use tpubridge_diagnostic::{Diagnostic, NodeSite, Result, Setting, ensure, error, help};
use tpubridge_graph::Node;
use tpubridge_proto::xla::OpSharding;
use tpubridge_proto::xla::op_sharding::Type;

/// An `OpSharding` that is known to suit its cluster's number of cores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Sharding {
    /// Every core has all of it.
    #[default]
    Replicated,
    /// One core has it.
    OnCore(usize),
    /// Each core has a tensor of its own, which the partitioner leaves alone.
    Manual,
    Tiled {
        /// The number of tiles along each dimension, then the size of each of `subgroups`.
        grid: Vec<i64>,
        /// The core at each place of `grid`, row-major. Every core appears once.
        cores: Vec<i64>,
        /// What the cores that share a tile hold: copies, or tensors of their own.
        subgroups: Vec<Type>,
    },
}

/// A sharding that an argument or result takes from a node.
#[derive(Clone, Debug)]
pub struct Annotation {
    pub sharding: Sharding,
    pub site: NodeSite,
    /// The way to the node leads through an op that can broadcast, so the annotation counts only
    /// if the node's tensor has the same shape.
    pub if_same_shape: bool,
}

impl Annotation {
    pub(crate) fn new(sharding: Sharding, node: &Node) -> Annotation {
        Annotation { sharding, site: node.into(), if_same_shape: false }
    }
}

/// The core that the node's device, `TPU_REPLICATED_CORE:n`, pins it to.
pub fn pinned_core(node: &Node) -> Option<usize> {
    let (kind, core) = node.device.rsplit_once(':')?;
    kind.ends_with("TPU_REPLICATED_CORE").then(|| core.parse().ok())?
}

impl Sharding {
    /// Reads a serialized `OpSharding`.
    pub fn decode(bytes: &[u8], cores: usize) -> Result<Sharding> {
        Sharding::from_proto(&parse(bytes)?, cores)
    }

    /// The sharding that the node's attributes give each of its leading outputs.
    pub fn of_outputs(node: &Node, cores: usize) -> Result<Vec<Sharding>> {
        let bytes = match node.optional_attr("_XlaSharding")? {
            Some(bytes) => bytes,
            None if node.op == "XlaSharding" => node.attr("sharding")?,
            None => return Ok(Vec::new()),
        };
        let proto = parse(bytes)?;
        let each = match proto.r#type() {
            Type::Unknown => &[],
            Type::Tuple => &proto.tuple_shardings[..],
            _ => std::slice::from_ref(&proto),
        };
        each.iter().map(|proto| Sharding::from_proto(proto, cores)).collect()
    }

    pub fn from_proto(proto: &OpSharding, cores: usize) -> Result<Sharding> {
        match (Type::try_from(proto.r#type), &proto.tile_assignment_devices[..]) {
            (Ok(Type::Replicated), _) => Ok(Sharding::Replicated),
            (Ok(Type::Manual), _) => Ok(Sharding::Manual),
            (Ok(Type::Maximal), &[core]) => Sharding::on_core(core, cores),
            (Ok(Type::Other), listed) => {
                let mut subgroups: Vec<Type> = proto.last_tile_dims().collect();
                if proto.replicate_on_last_tile_dim {
                    subgroups = vec![Type::Replicated];
                }
                let order = if listed.is_empty() { iota(proto, cores) } else { listed.to_vec() };
                Sharding::tiled(proto.tile_assignment_dimensions.clone(), order, subgroups, cores)
            }
            _ => Err(error!(InvalidNode, "the sharding is not replicated, tiled or on one core")),
        }
    }

    pub(crate) fn on_core(core: i64, cores: usize) -> Result<Sharding> {
        if !(0..cores as i64).contains(&core) {
            let error = error!(InvalidCluster, "the sharding names core {core}");
            return Err(unsuited(error, cores));
        }
        Ok(Sharding::OnCore(core as usize))
    }

    /// Tiles that go to the cores in order.
    pub(crate) fn in_order(grid: &[i64], cores: usize) -> Result<Sharding> {
        Sharding::tiled(grid.to_vec(), (0..cores as i64).collect(), Vec::new(), cores)
    }

    fn tiled(grid: Vec<i64>, order: Vec<i64>, subgroups: Vec<Type>, cores: usize) -> Result<Self> {
        let known = |kind: &Type| matches!(kind, Type::Replicated | Type::Manual);
        let places = tpubridge_tensor::element_count(&grid)
            .filter(|_| subgroups.len() <= grid.len() && subgroups.iter().all(known))
            .ok_or_else(|| {
                error!(InvalidNode, "the sharding has the invalid tile grid {grid:?}")
            })?;
        if places != cores as i64 {
            let error = error!(InvalidCluster, "the sharding {grid:?} needs {places} cores");
            return Err(unsuited(error, cores));
        }
        let mut sorted = order.clone();
        sorted.sort_unstable();
        ensure!(
            sorted.into_iter().eq(0..places),
            InvalidCluster,
            "the sharding must name each of the {cores} cores once, and names {order:?}"
        );
        let whole = grid[..grid.len() - subgroups.len()].iter().all(|&tiles| tiles == 1);
        Ok(match whole && !subgroups.contains(&Type::Manual) {
            true => Sharding::Replicated,
            false => Sharding::Tiled { grid, cores: order, subgroups },
        })
    }

    pub fn to_proto(&self) -> OpSharding {
        let proto = |kind: Type, grid: &[i64], cores: &[i64]| OpSharding {
            r#type: kind.into(),
            tile_assignment_dimensions: grid.to_vec(),
            tile_assignment_devices: cores.to_vec(),
            ..OpSharding::default()
        };
        match self {
            Sharding::Replicated => proto(Type::Replicated, &[], &[]),
            Sharding::Manual => proto(Type::Manual, &[], &[]),
            Sharding::OnCore(core) => proto(Type::Maximal, &[1], &[*core as i64]),
            Sharding::Tiled { grid, cores, subgroups } => {
                let mut proto = proto(Type::Other, grid, cores);
                match subgroups[..] {
                    [Type::Replicated] => proto.replicate_on_last_tile_dim = true,
                    _ => proto.last_tile_dims = subgroups.iter().map(|&kind| kind.into()).collect(),
                }
                proto
            }
        }
    }

    /// The number of tiles along each dimension; empty unless the tensor is split.
    pub fn tiles(&self) -> &[i64] {
        match self {
            Sharding::Tiled { grid, subgroups, .. } => &grid[..grid.len() - subgroups.len()],
            _ => &[],
        }
    }

    /// Whether some cores hold tensors of their own, so that there is no whole to speak of.
    pub fn is_manual(&self) -> bool {
        match self {
            Sharding::Tiled { subgroups, .. } => subgroups.contains(&Type::Manual),
            other => *other == Sharding::Manual,
        }
    }

    /// The sharding of the shards themselves: each core's is its own. With an `axis`, only the
    /// split along that one is undone, and the partitioner still handles the rest.
    pub fn manual(&self, axis: Option<usize>) -> Sharding {
        let (Sharding::Tiled { grid, cores, subgroups }, Some(axis)) = (self, axis) else {
            return Sharding::Manual;
        };
        // The axis moves to the end of the grid, where it becomes a subgroup.
        let (tiles, inner) =
            (grid[axis] as usize, grid[axis + 1..].iter().product::<i64>() as usize);
        let moved = |block: &[i64]| -> Vec<i64> {
            (0..block.len()).map(|at| block[at % tiles * inner + at / tiles]).collect()
        };
        let cores = cores.chunks(tiles * inner).flat_map(moved).collect();
        let mut grid = grid.clone();
        grid.push(grid[axis]);
        grid[axis] = 1;
        match grid[..grid.len() - 1].iter().all(|&tiles| tiles == 1) {
            true => Sharding::Manual,
            false => Sharding::Tiled {
                grid,
                cores,
                subgroups: [subgroups, &[Type::Manual][..]].concat(),
            },
        }
    }

    /// Checks that it can describe a tensor of shape `dims`.
    pub fn check_rank(&self, dims: &[i64]) -> Result<()> {
        let (own, rank) = (self.tiles().len(), dims.len());
        if matches!(self, Sharding::Tiled { .. }) && own != rank {
            return Err(error!(InvalidNode, "the sharding {self} does not fit the shape {dims:?}")
                .note(format!("it tiles {own} dimensions, and the tensor has {rank}"))
                .help("give one tile count for each dimension, with 1 for those that stay whole"));
        }
        Ok(())
    }
}

fn unsuited(error: Diagnostic, cores: usize) -> Diagnostic {
    error.note(format!("`num_cores_per_replica` is {cores}")).help(help![
        "match the sharding to the cluster's cores; they are set by the device assignment in the \
         graph, or by `num_cores_per_replica` in ",
        Setting::Metadata
    ])
}

fn parse(bytes: &[u8]) -> Result<OpSharding> {
    OpSharding::decode(bytes)
        .map_err(|_| error!(InvalidNode, "the sharding is not a serialized OpSharding"))
}

/// Spells out the compact form: 0, 1, 2... reshaped and then transposed. Empty if it is malformed.
fn iota(proto: &OpSharding, cores: usize) -> Vec<i64> {
    let (dims, permutation) = (&proto.iota_reshape_dims, &proto.iota_transpose_perm);
    let mut axes = permutation.clone();
    axes.sort_unstable();
    if tpubridge_tensor::element_count(dims) != Some(cores as i64)
        || !axes.into_iter().eq(0..dims.len() as i32)
    {
        return Vec::new();
    }
    let split = permutation.iter().map(|&axis| axis as usize).filter(|&axis| dims[axis] > 1);
    split.fold(vec![0], |starts, axis| {
        let stride: i64 = dims[axis + 1..].iter().product();
        starts.iter().flat_map(|start| (0..dims[axis]).map(move |at| start + at * stride)).collect()
    })
}

/// As XLA prints it.
impl fmt::Display for Sharding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |items: &[i64]| items.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
        match self {
            Sharding::Replicated => f.write_str("{replicated}"),
            Sharding::Manual => f.write_str("{manual}"),
            Sharding::OnCore(core) => write!(f, "{{maximal device={core}}}"),
            Sharding::Tiled { grid, cores, subgroups } => {
                write!(f, "{{devices=[{}]{}", list(grid), list(cores))?;
                let names: Vec<_> = subgroups.iter().map(|kind| kind.as_str_name()).collect();
                match subgroups[..] {
                    [] => f.write_str("}"),
                    [Type::Replicated] => f.write_str(" last_tile_dim_replicate}"),
                    _ => write!(f, " last_tile_dims={{{}}}}}", names.join(", ").to_lowercase()),
                }
            }
        }
    }
}
