//! Hardware to compile for, by topology name or by Cloud's name. No plugin is loaded here.

use std::fmt;

use tpubridge_diagnostic::{Diagnostic, Result, error, nearest};
use tpubridge_proto::v1;

use crate::api::Value;

/// Each virtual device costs a thread.
const MAX_CPU_DEVICES: usize = 1024;

/// A kind of PJRT plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Platform {
    Tpu,
    Cpu,
    Cuda,
}

impl Platform {
    pub const ALL: [Platform; 3] = [Platform::Tpu, Platform::Cpu, Platform::Cuda];

    pub fn name(self) -> &'static str {
        match self {
            Platform::Tpu => "tpu",
            Platform::Cpu => "cpu",
            Platform::Cuda => "cuda",
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Generation {
    /// libtpu's name first, then other names that Cloud uses.
    names: &'static [&'static str],
    /// Dimensions of the chip grid.
    rank: usize,
    /// TensorCores in a chip. The number in a Cloud name counts these.
    cores: usize,
    megacore: Megacore,
    /// The memory that one device can address.
    hbm_gib: i64,
    max_chips: usize,
}

/// Whether a chip's two cores act as one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Megacore {
    Never,
    /// Cloud turns it on, but libtpu's topology names leave it off.
    Optional,
    Always,
}

#[rustfmt::skip]
static GENERATIONS: [Generation; 7] = {
    use Megacore::*;
    const fn row(
        names: &'static [&'static str], rank: usize, cores: usize, megacore: Megacore,
        hbm_gib: i64, max_chips: usize,
    ) -> Generation {
        Generation { names, rank, cores, megacore, hbm_gib, max_chips }
    }
    [
        row(&["v2"],               2, 2, Never,     8,  256),
        row(&["v3"],               2, 2, Never,    16, 1024),
        row(&["v4"],               3, 2, Optional, 32, 4096),
        row(&["v5e", "v5litepod"], 2, 1, Never,    16,  256),
        row(&["v5p"],              3, 2, Always,   96, 8960),
        row(&["v6e"],              2, 1, Never,    32,  256),
        row(&["tpu7x"],            3, 2, Never,    96, 9216),
    ]
};

/// The chip grids that Cloud's names stand for.
#[rustfmt::skip]
const CLOUD_GRIDS_2D: &[[usize; 3]] = &[
    [1, 1, 1], [2, 2, 1], [2, 4, 1], [4, 4, 1], [4, 8, 1], [8, 8, 1], [8, 16, 1], [16, 16, 1],
    [16, 32, 1], [32, 32, 1],
];
#[rustfmt::skip]
const CLOUD_GRIDS_3D: &[[usize; 3]] = &[
    [2, 2, 1], [2, 2, 2], [2, 2, 4], [2, 4, 4], [4, 4, 4], [4, 4, 8], [4, 8, 8], [8, 8, 8],
    [8, 8, 16], [8, 16, 16], [16, 16, 16],
];

impl Generation {
    fn cloud_slices(&'static self) -> impl Iterator<Item = Slice> {
        let grids = if self.rank == 2 { CLOUD_GRIDS_2D } else { CLOUD_GRIDS_3D };
        let megacore = self.megacore != Megacore::Never;
        (grids.iter().map(move |&grid| Slice { generation: self, grid, megacore }))
            // Only the generations with one core to a chip are offered a chip at a time.
            .filter(|slice| {
                slice.chips() <= self.max_chips && (slice.chips() > 1 || self.cores == 1)
            })
    }
}

/// A grid of TPU chips.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    generation: &'static Generation,
    grid: [usize; 3],
    megacore: bool,
}

impl Slice {
    fn chips(&self) -> usize {
        self.grid.iter().product()
    }

    fn devices_per_chip(&self) -> usize {
        if self.megacore { 1 } else { self.generation.cores }
    }

    /// Whether the name must say that megacore is on.
    fn opts_into_megacore(&self) -> bool {
        self.megacore && self.generation.megacore == Megacore::Optional
    }

    fn cloud_names(&self) -> impl Iterator<Item = String> {
        let offered = self.generation.cloud_slices().any(|slice| slice == *self);
        let names = if offered { self.generation.names } else { &[] };
        names.iter().map(|name| format!("{name}-{}", self.chips() * self.generation.cores))
    }

    /// The name that libtpu takes.
    pub fn topology_name(&self) -> String {
        let sizes: Vec<_> =
            self.grid[..self.generation.rank].iter().map(usize::to_string).collect();
        format!("{}:{}", self.generation.names[0], sizes.join("x"))
    }

    /// The options that go with the name.
    pub fn topology_options(&self) -> Vec<(&'static str, Value)> {
        let mut options = Vec::new();
        if self.opts_into_megacore() {
            options.push(("chip_config_name", Value::Text("megacore".to_owned())));
        }
        // A host holds 2x2 chips, but Cloud's `v5e-8` and `v6e-8` are one host. Older builds of
        // libtpu don't work out the host of a smaller slice themselves.
        let [x, y, _] = self.grid.map(|size| size as i64);
        let is_one_host = self.generation.cores == 1 && (x, y) == (2, 4);
        let host = if is_one_host { vec![x, y, 1] } else { vec![x.min(2), y.min(2), 1] };
        options.push(("chips_per_host_bounds", Value::Ints(host)));
        options
    }

    /// The ids of the devices that `cluster` asks for, if it does. An error is a reason and a way out.
    fn assigned_ids(&self, cluster: &v1::Cluster) -> Result<Option<Vec<i64>>, (String, String)> {
        let [width, height, depth] = self.grid.map(|size| size as i32);
        let per_chip = self.devices_per_chip() as i32;
        let rebuild = "build the graph's device assignment for this target";
        if let &[x, y, z, cores] = cluster.mesh_shape.as_slice() {
            // Under megacore, TensorFlow's mesh may still count both cores.
            let cores_match = [per_chip, self.generation.cores as i32].contains(&cores);
            if [x, y, z] != [width, height, depth] || !cores_match {
                let reason = format!(
                    "its topology has {x}x{y}x{z} chips of {cores} core(s), and the target has \
                     {width}x{height}x{depth} of {per_chip}"
                );
                return Err((reason, format!("name a --target of that shape, or {rebuild}")));
            }
        }
        let lacks = |device| (format!("it is assigned device {device}"), rebuild.to_owned());
        let mut ids = cluster.device_ids.clone();
        for place in cluster.device_coordinates.as_chunks::<4>().0 {
            let mut bounds = place.iter().zip([width, height, depth, per_chip]);
            if !bounds.all(|(at, size)| (0..size).contains(at)) {
                return Err(lacks(format!("{place:?}, which the target lacks")));
            }
            let [x, y, z, core] = *place;
            ids.push((((z * height + y) * width + x) * per_chip + core).into());
        }
        let devices = i64::from(width * height * depth * per_chip);
        match ids.iter().find(|id| !(0..devices).contains(id)) {
            Some(id) => Err(lacks(format!("{id}, and the target has {devices}"))),
            None => Ok(Some(ids).filter(|ids| !ids.is_empty())),
        }
    }

    /// Reads `2x2x1` or `2x2x1+megacore`. An error is the reason.
    fn parse(generation: &'static Generation, text: &str) -> Result<Slice, String> {
        let name = generation.names[0];
        let (sizes, asked) = text.strip_suffix("+megacore").map_or((text, false), |s| (s, true));
        if asked && generation.megacore == Megacore::Never {
            return Err(format!("{name} has no megacore"));
        }
        let sizes: Vec<usize> = sizes.split('x').map(|size| size.parse().unwrap_or(0)).collect();
        let grid = match (generation.rank, sizes.as_slice()) {
            (2, &[x, y] | &[x, y, 1]) if !sizes.contains(&0) => [x, y, 1],
            (3, &[x, y, z]) if !sizes.contains(&0) => [x, y, z],
            (2, _) => return Err(format!("a {name} topology has two sizes, as in `{name}:2x2`")),
            _ => return Err(format!("a {name} topology has three sizes, as in `{name}:2x2x1`")),
        };
        if grid.into_iter().fold(1, usize::saturating_mul) > generation.max_chips {
            return Err(format!("a {name} pod has {} chips", generation.max_chips));
        }
        if grid[..2].iter().any(|&size| size > 1 && size % 2 == 1) {
            return Err("hosts hold 2x2 chips, so the first two sizes are 1 or even".to_owned());
        }
        Ok(Slice { generation, grid, megacore: asked || generation.megacore == Megacore::Always })
    }
}

/// Hardware to compile for. It displays as its canonical name, which parses back to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    platform: Platform,
    slice: Option<Slice>,
}

impl Target {
    pub const CPU: Target = Target { platform: Platform::Cpu, slice: None };
    const CUDA: Target = Target { platform: Platform::Cuda, slice: None };

    fn tpu(slice: Slice) -> Target {
        Target { platform: Platform::Tpu, slice: Some(slice) }
    }

    /// Reads a topology (`v5e:2x4`), a Cloud name (`v5e-8`), `cpu` or `cuda`.
    pub fn parse(typed: &str) -> Result<Target> {
        let name = typed.trim().to_ascii_lowercase();
        let unknown = |reason: &str| unknown_target(typed, reason);
        let (prefix, rest) = match name.split_once([':', '-']) {
            None if name == "cpu" => return Ok(Target::CPU),
            None if name == "cuda" => return Ok(Target::CUDA),
            None => return Err(unknown("a TPU needs a size, as in `v5e:2x2` or `v5e-4`")),
            Some(parts) => parts,
        };
        let Some(generation) = GENERATIONS.iter().find(|each| each.names.contains(&prefix)) else {
            let known = GENERATIONS.each_ref().map(|each| each.names[0]).join(", ");
            return Err(unknown(&format!("the generations are {known}")));
        };
        if name.contains(':') {
            return Slice::parse(generation, rest).map(Target::tpu).map_err(|why| unknown(&why));
        }
        let mut offered = generation.cloud_slices();
        offered
            .find(|slice| slice.cloud_names().any(|each| each == name))
            .map(Target::tpu)
            .ok_or_else(|| {
                let names =
                    generation.cloud_slices().filter_map(|slice| slice.cloud_names().next());
                let names = names.collect::<Vec<_>>().join(", ");
                unknown(&format!("the known sizes are {names}; name any other by its topology"))
            })
    }

    /// Every slice that has a Cloud name, then `cpu` and `cuda`.
    pub fn catalog() -> Vec<Target> {
        let tpus = GENERATIONS.iter().flat_map(Generation::cloud_slices).map(Target::tpu);
        tpus.chain([Target::CPU, Target::CUDA]).collect()
    }

    pub fn platform(&self) -> Platform {
        self.platform
    }

    pub(crate) fn slice(&self) -> Option<&Slice> {
        self.slice.as_ref()
    }

    /// The devices that replicas and cores can use; `None` if the name does not tell.
    pub fn devices(&self) -> Option<usize> {
        self.slice.map(|slice| slice.chips() * slice.devices_per_chip())
    }

    /// The nominal memory of one device. The compiler keeps a little of it for itself.
    pub fn hbm_bytes(&self) -> Option<i64> {
        self.slice.map(|slice| slice.generation.hbm_gib << 30)
    }

    pub fn cloud_name(&self) -> Option<String> {
        self.slice?.cloud_names().next()
    }

    /// Refuses a cluster that needs devices which this target lacks.
    pub fn check(&self, cluster: &v1::Cluster) -> Result<()> {
        let by_key = |transfer: &&v1::HostTransfer| !transfer.kind.ends_with("feed");
        if let Some(transfer) = cluster.host_transfers.iter().find(by_key)
            && self.platform() == Platform::Cpu
        {
            let (name, node) = (&cluster.name, &transfer.node);
            return Err(error!(TargetMismatch, "cluster `{name}` waits for the host at `{node}`")
                .note("the CPU plugin has no host transfers")
                .help("name a TPU as the --target, or check the numbers with `tpubridge run`"));
        }
        self.device_ids(cluster).map(drop)
    }

    /// XLA's id of each device that `cluster` runs on, by replica and then by core.
    pub(crate) fn device_ids(&self, cluster: &v1::Cluster) -> Result<Vec<i64>> {
        let (replicas, cores) = (cluster.num_replicas.max(1), cluster.num_cores_per_replica.max(1));
        let needed = replicas as usize * cores as usize;
        let offered = self.devices().unwrap_or(MAX_CPU_DEVICES);
        if needed > offered {
            let mut larger =
                self.slice.into_iter().flat_map(|slice| slice.generation.cloud_slices());
            let help = match larger.find(|slice| Target::tpu(*slice).devices() >= Some(needed)) {
                Some(slice) => format!("use --target {}, or fewer replicas", Target::tpu(slice)),
                None => "build the graph with fewer replicas".to_owned(),
            };
            return Err(error!(
                TargetMismatch,
                "cluster `{}` needs {needed} devices ({replicas} replica(s) of {cores} core(s)), \
                 but {self} has {offered}",
                cluster.name
            )
            .help(help));
        }
        match &self.slice {
            Some(slice) => slice.assigned_ids(cluster).map_err(|(reason, help)| {
                error!(TargetMismatch, "cluster `{}` can't run on {self}: {reason}", cluster.name)
                    .help(help)
            }),
            // A graph's assignment is about TPU cores, and means nothing elsewhere.
            None => Ok(None),
        }
        .map(|assigned| assigned.unwrap_or_else(|| (0..needed as i64).collect()))
    }
}

fn unknown_target(typed: &str, reason: &str) -> Diagnostic {
    let catalog = Target::catalog();
    let names: Vec<String> = catalog
        .iter()
        .flat_map(|each| each.cloud_name().into_iter().chain([each.to_string()]))
        .collect();
    let list = "`tpubridge targets` lists the common ones";
    let help = match nearest(typed, names.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`? {list}"),
        None => list.to_owned(),
    };
    error!(UnknownName, "unknown target `{typed}`: {reason}").help(help)
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.slice {
            Some(slice) if slice.opts_into_megacore() => {
                write!(f, "{}+megacore", slice.topology_name())
            }
            Some(slice) => f.write_str(&slice.topology_name()),
            None => self.platform.fmt(f),
        }
    }
}

impl From<&Target> for v1::Target {
    fn from(target: &Target) -> Self {
        v1::Target {
            name: target.to_string(),
            aliases: target.slice.iter().flat_map(Slice::cloud_names).collect(),
            platform: target.platform.to_string(),
            devices: target.devices().unwrap_or(0) as i32,
            device_memory_bytes: target.hbm_bytes().unwrap_or(0),
        }
    }
}
