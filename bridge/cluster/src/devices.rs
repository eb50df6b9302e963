//! The cores that a cluster asks for. The runtime holds them against the target.

use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_proto::tensorflow::tpu::TopologyProto;
use tpubridge_proto::xla::DeviceAssignmentProto;
use tpubridge_proto::xla::device_assignment_proto::ComputationDevice;

/// The most cores of one cluster, over all replicas. The largest slice has fewer.
const MAX_CORES: i64 = 1 << 15;

/// Coordinates of a core: x, y, z and its number on the chip.
const AXES: usize = 4;

/// All fields are empty where the graph leaves the choice open.
#[derive(Clone, Debug, Default)]
pub struct Devices {
    pub mesh_shape: Vec<i32>,
    /// Four coordinates for each core, by replica and then by core.
    pub coordinates: Vec<i32>,
    /// XLA's device ids, by replica and then by core.
    pub ids: Vec<i64>,
    /// For each core in `coordinates`, the task and ordinal in its TensorFlow device name.
    pub names: Vec<(usize, usize)>,
}

/// Checks the numbers of replicas and of cores in each.
pub fn checked_counts(replicas: i64, cores: i64) -> Result<(usize, usize)> {
    for (name, count) in [("num_replicas", replicas), ("num_cores_per_replica", cores)] {
        ensure!(count >= 1, InvalidCluster, "`{name}` is {count}, and must be at least 1");
    }
    ensure!(
        replicas.saturating_mul(cores) <= MAX_CORES,
        LimitExceeded,
        "`num_replicas` {replicas} times `num_cores_per_replica` {cores} is past the limit of \
         {MAX_CORES} cores"
    );
    Ok((replicas as usize, cores as usize))
}

impl Devices {
    /// From the attributes `topology` and `device_assignment` of a `TPUReplicateMetadata`.
    pub(crate) fn from_attrs(
        topology: &[u8],
        assignment: &[i64],
        replicas: usize,
        cores: usize,
    ) -> Result<Devices> {
        const HELP: &str = "build it with `tf.tpu.experimental.DeviceAssignment`";
        if topology.is_empty() {
            if assignment.is_empty() {
                return Ok(Devices::default());
            }
            let alone = error!(InvalidCluster, "`device_assignment` is set, and `topology` is not");
            return Err(alone.help(HELP));
        }
        let topology = checked_topology(topology)?;
        let wanted = replicas * cores * AXES;
        if !assignment.is_empty() && assignment.len() != wanted {
            let length = assignment.len();
            return Err(error!(InvalidCluster, "`device_assignment` has {length} numbers")
                .note(format!(
                    "{replicas} replicas of {cores} cores need {wanted}: x, y, z and core for each"
                ))
                .help(HELP));
        }

        let coordinates: Vec<i32> =
            assignment.iter().map(|&n| n.try_into().unwrap_or(-1)).collect();
        let present: FxHashMap<&[i32], usize> =
            topology.device_coordinates.chunks(AXES).zip(0..).collect();
        let mut users = FxHashMap::default();
        for (position, core) in coordinates.chunks(AXES).enumerate() {
            let user = |at: usize| format!("core {} of replica {}", at % cores, at / cores);
            let fault = match users.insert(core, position) {
                Some(earlier) => format!("as it does {}", user(earlier)),
                None if present.contains_key(core) => continue,
                None => format!("which the {:?} `topology` lacks", topology.mesh_shape),
            };
            let (user, core) = (user(position), &assignment[position * AXES..][..AXES]);
            let error =
                error!(InvalidCluster, "`device_assignment` puts {user} on {core:?}, {fault}");
            return Err(error.help(HELP));
        }
        let per_task = topology.num_tpu_devices_per_task as usize;
        let numbers = coordinates.chunks(AXES).map(|core| present[core]);
        let names = numbers.map(|number| (number / per_task, number % per_task)).collect();
        Ok(Devices { mesh_shape: topology.mesh_shape, coordinates, ids: Vec::new(), names })
    }

    /// From the field `device_assignment` of compile metadata, which lists ids core by core.
    pub(crate) fn from_ids(
        assignment: &DeviceAssignmentProto,
        replicas: usize,
        cores: usize,
    ) -> Result<Devices> {
        let lists = &assignment.computation_devices;
        ensure!(
            (assignment.replica_count, assignment.computation_count)
                == (replicas as i32, cores as i32)
                && lists.len() == cores
                && lists.iter().all(|list| list.replica_device_ids.len() == replicas),
            InvalidMetadata,
            "the metadata's `device_assignment` must have `replica_count` {replicas}, \
             `computation_count` {cores}, and {cores} `computation_devices` of {replicas} ids each"
        );
        let of_replica = |replica| lists.iter().map(move |list| list.replica_device_ids[replica]);
        let ids: Vec<i64> = (0..replicas).flat_map(of_replica).collect();
        let mut seen = FxHashSet::default();
        for &id in &ids {
            ensure!(id >= 0, InvalidMetadata, "`device_assignment` has the negative id {id}");
            ensure!(seen.insert(id), InvalidMetadata, "`device_assignment` has the id {id} twice");
        }
        Ok(Devices { ids, ..Devices::default() })
    }

    /// The assignment as TensorFlow's bridge writes it into compile metadata.
    pub fn to_proto(&self, cores: usize) -> Option<DeviceAssignmentProto> {
        let id = |core: &[i32]| {
            let step = |id: i64, axis: usize| id * self.mesh_shape[axis] as i64 + core[axis] as i64;
            [2, 1, 0, 3].into_iter().fold(0, step)
        };
        let ids: Vec<i64> = self.coordinates.chunks(AXES).map(id).chain(self.ids.clone()).collect();
        let of_core = |core| ComputationDevice {
            replica_device_ids: ids.iter().copied().skip(core).step_by(cores).collect(),
        };
        (!ids.is_empty()).then(|| DeviceAssignmentProto {
            replica_count: (ids.len() / cores) as i32,
            computation_count: cores as i32,
            computation_devices: (0..cores).map(of_core).collect(),
        })
    }
}

fn checked_topology(bytes: &[u8]) -> Result<TopologyProto> {
    let fault = |what: String| {
        error!(InvalidCluster, "`topology` {what}")
            .help("pass the topology that `initialize_tpu_system` returns")
    };
    let topology = TopologyProto::decode(bytes)
        .map_err(|_| fault("is not a serialized TopologyProto".to_owned()))?;
    let TopologyProto { mesh_shape: mesh, device_coordinates: coordinates, .. } = &topology;
    if mesh.len() != AXES || mesh.iter().any(|&size| !(1..MAX_CORES).contains(&size.into())) {
        return Err(fault(format!(
            "has the mesh {mesh:?}, which is not x, y, z and cores per chip"
        )));
    }
    let devices = i64::from(topology.num_tasks) * i64::from(topology.num_tpu_devices_per_task);
    if devices.checked_mul(AXES as i64) != Some(coordinates.len() as i64) {
        return Err(fault(format!("has {} coordinates for {devices} devices", coordinates.len())));
    }
    let within = |core: &&[i32]| core.iter().zip(mesh).all(|(at, &size)| (0..size).contains(at));
    if let Some(core) = coordinates.chunks(AXES).find(|core| !within(core)) {
        return Err(fault(format!("has a device at {core:?}, outside its mesh {mesh:?}")));
    }
    Ok(topology)
}
