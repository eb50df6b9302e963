//! The `tf_device` dialect, whose regions become marks on nodes, as a GraphDef has them.

use std::collections::BTreeMap;
use std::mem::take;

use tpubridge_diagnostic::{Result, bail, error};
use tpubridge_mlir::{Attribute, Dictionary, Operation};
use tpubridge_proto::tensorflow::NodeDef;

use super::types::Type;
use super::{Builder, Tensor, Value, attrs, regions, tensors};
use crate::marks::{CLUSTER, OUTSIDE, PLACEMENT};
use crate::{Attr, Attrs, DataType};

/// More than any slice has cores.
const MAX_REPLICAS: usize = 1 << 15;

const METADATA: &str = "TPUReplicateMetadata";

/// Where the enclosing `tf_device` ops put new nodes.
#[derive(Clone, Default)]
pub struct Placement {
    device: String,
    cluster: Cluster,
    outside: Option<String>,
}

#[derive(Clone, Default, PartialEq)]
enum Cluster {
    /// Nodes keep the marks that they were written with.
    #[default]
    None,
    Marked(String),
    /// A body that a cluster's node runs, which has no marks of its own.
    Body,
}

impl Placement {
    /// Marks a node for `op`, and returns its device.
    pub fn apply(&self, op: &Operation, attrs: &mut Attrs) -> String {
        if self.cluster != Cluster::None {
            attrs
                .0
                .retain(|entry| entry.key == OUTSIDE || !PLACEMENT.contains(&entry.key.as_str()));
        }
        if let Cluster::Marked(name) = &self.cluster {
            attrs.set_string(CLUSTER[0], name);
        }
        if let Some(name) = &self.outside {
            attrs.set_string(OUTSIDE, name);
        }
        op.attributes
            .string("device")
            .filter(|own| !own.is_empty())
            .unwrap_or(&self.device)
            .to_owned()
    }

    /// For the function that a region of `op` becomes.
    pub fn inside_region(&self, op: &Operation) -> Placement {
        let is_inside = self.cluster != Cluster::None || cluster_name(&op.attributes).is_some();
        Placement {
            cluster: if is_inside { Cluster::Body } else { Cluster::None },
            ..Placement::default()
        }
    }
}

fn cluster_name(attributes: &Dictionary) -> Option<&str> {
    CLUSTER.iter().find_map(|mark| attributes.string(mark))
}

impl Builder<'_, '_> {
    pub(super) fn device_op(&mut self, op: &Operation, name: &str) -> Result<Vec<Tensor>> {
        let outer = self.placement.clone();
        if let Some(device) = op.attributes.string("device").filter(|device| !device.is_empty()) {
            self.placement.device = device.to_owned();
        }
        let is_host = name.starts_with("launch")
            && ["HOST", "CPU"].iter().any(|kind| self.placement.device.contains(kind));
        if outer.cluster != Cluster::None && (is_host || op.attributes.get(OUTSIDE).is_some()) {
            self.placement.outside = Some(format!("host_{}", op.line));
        }
        if name.starts_with("cluster") && outer.cluster == Cluster::None {
            self.open_cluster(op, &op.attributes, 1);
        }
        let results = match name {
            "launch" | "cluster" | "parallel_execute" => self.inline(op),
            "launch_func" | "cluster_func" => self.outlined(op),
            "replicate" if outer.cluster == Cluster::None => self.replicate(op),
            "replicate" => bail!(InvalidCluster, "a replicate can't be inside a cluster"),
            _ => self.plain_op(op, &op.name),
        };
        self.placement = outer;
        results
    }

    fn inline(&mut self, op: &Operation) -> Result<Vec<Tensor>> {
        let mut results = Vec::new();
        for region in &op.regions {
            results.extend(tensors(self.block(region)?)?);
        }
        Ok(results)
    }

    fn outlined(&mut self, op: &Operation) -> Result<Vec<Tensor>> {
        let operands = tensors(self.operands(op)?)?;
        let operands = self.sharded(op, operands, "input_sharding_configuration")?;
        let results = self.call_with(op, "func", Attrs::default(), &operands)?;
        self.sharded(op, results, "output_sharding_configuration")
    }

    /// Passes each tensor through the sharding that the list `attribute` has for it.
    fn sharded(
        &mut self,
        op: &Operation,
        mut tensors: Vec<Tensor>,
        attribute: &str,
    ) -> Result<Vec<Tensor>> {
        if op.attributes.count("num_cores_per_replica").is_none_or(|cores| cores == 1) {
            return Ok(tensors);
        }
        for (tensor, sharding) in tensors.iter_mut().zip(op.attributes.list(attribute)) {
            if let (Attribute::String(sharding), false) =
                (sharding, tensor.ty.dtype == DataType::DtResource)
            {
                let mut attrs = Attrs::default();
                ["sharding", "_XlaSharding"]
                    .iter()
                    .for_each(|name| attrs.set_string(name, sharding));
                let (operand, ty) = ([tensor.clone()], [tensor.ty.clone()]);
                *tensor = self.emit(op, "XlaSharding", attrs, &operand, &ty)?.remove(0);
            }
        }
        Ok(tensors)
    }

    /// Starts a cluster, which `attributes` describe.
    fn open_cluster(&mut self, op: &Operation, attributes: &Dictionary, replicas: usize) {
        let name = self.shared.names.claim(cluster_name(attributes).unwrap_or("cluster"));
        self.placement.cluster = Cluster::Marked(name);
        let mut attrs = attrs::of_op(METADATA, attributes);
        attrs.set_int("num_replicas", replicas as i64);
        self.add_node(op, METADATA, attrs, Vec::new());
    }

    /// All of the body is one cluster, which the first `cluster` op in it describes.
    fn replicate(&mut self, op: &Operation) -> Result<Vec<Tensor>> {
        let [body] = regions(op)?;
        let replicas = op.attributes.count("n").filter(|n| (1..=MAX_REPLICAS).contains(n));
        let replicas =
            replicas.ok_or_else(|| error!(BadFile, "`n` must be a number of replicas"))?;
        let packed = attrs::segments(&op.attributes, "operand")
            .and_then(|sizes| sizes.get(1).copied())
            .unwrap_or(0);
        let operands = tensors(self.operands(op)?)?;
        let spread = body
            .args
            .len()
            .checked_sub(packed)
            .filter(|spread| spread * replicas + packed == operands.len());
        let spread = spread
            .ok_or_else(|| error!(BadFile, "the operands don't match the region's arguments"))?;
        let (spread, packed) = operands.split_at(spread * replicas);
        let groups = spread
            .chunks(replicas)
            .map(|group| (group, false))
            .chain(packed.chunks(1).map(|one| (one, true)));
        for ((id, ty), (group, is_packed)) in body.args.iter().zip(groups) {
            let mut attrs = Attrs::default();
            attrs.set("is_packed", Attr::B(is_packed));
            let input =
                self.emit(op, "TPUReplicatedInput", attrs, group, &[Type::of(ty)])?.remove(0);
            self.values.insert(*id, Value::Tensor(input));
        }

        let host = self.placement.clone();
        let cluster = body.ops.iter().find(|inner| inner.name.starts_with("tf_device.cluster"));
        self.open_cluster(op, &cluster.unwrap_or(op).attributes, replicas);
        let returned = tensors(self.block(body)?)?;
        let returned: Vec<Tensor> =
            returned.into_iter().map(|each| self.identity(op, each)).collect();
        self.placement = host;

        self.shared.expansion.add(returned.len() * replicas)?;
        let mut results = Vec::new();
        for tensor in returned {
            let types = vec![tensor.ty.clone(); replicas];
            results.extend(self.emit(
                op,
                "TPUReplicatedOutput",
                Attrs::default(),
                &[tensor],
                &types,
            )?);
        }
        Ok(results)
    }

    /// Gives each cluster its metadata node, and the control edges from it that keep it needed.
    /// Outside a `tf_executor.graph`, MLIR has no such edges.
    pub(super) fn complete_clusters(&mut self) {
        let mut clusters: BTreeMap<Vec<u8>, (Option<String>, Vec<usize>)> = BTreeMap::new();
        for (position, node) in self.nodes.iter_mut().enumerate() {
            let mut attrs = Attrs(take(&mut node.attr));
            // MLIR merges equal constants, so their marks mean little. Clusters take those they use.
            if node.op == "Const" && node.input.is_empty() {
                attrs.0.retain(|entry| !PLACEMENT.contains(&entry.key.as_str()));
            }
            if let Some(Attr::S(name)) = CLUSTER.iter().find_map(|mark| attrs.get(mark)) {
                let (metadata, members) = clusters.entry(name.to_vec()).or_default();
                match node.op == METADATA {
                    true => *metadata = Some(node.name.clone()),
                    false => members.push(position),
                }
            }
            node.attr = attrs.0;
        }
        // An edge from outside a TensorFlow 1 loop must not enter it.
        let has_frames = self.has_graph && self.nodes.iter().any(|node| node.op == "Enter");
        for (cluster, (metadata, members)) in
            clusters.into_iter().filter(|(_, (own, _))| own.is_none() || !has_frames)
        {
            let metadata = metadata.unwrap_or_else(|| {
                let mut attrs = Attrs::default();
                attrs.set_string(CLUSTER[0], cluster);
                attrs.set_int("num_replicas", 1);
                let name = self.shared.names.claim(METADATA);
                self.nodes.push(NodeDef {
                    name: name.clone(),
                    op: METADATA.to_owned(),
                    attr: attrs.0,
                    ..NodeDef::default()
                });
                name
            });
            members
                .into_iter()
                .for_each(|member| self.nodes[member].input.push(format!("^{metadata}")));
        }
    }
}
