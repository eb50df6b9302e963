//! Both spellings of a sharding, as XLA's message: GSPMD's text, and Shardy's axes of a mesh.

use prost::Message;
use tpubridge_diagnostic::{Result, ensure, error};
use tpubridge_hlo::OpSharding;
use tpubridge_mlir::{Attribute, Block, Dictionary, Operation};
use tpubridge_proto::xla::op_sharding::Type;
use tpubridge_tensor::element_count;

use crate::read::{self, Module};

/// No cluster has more cores, and a mesh's are listed one by one.
const MAX_MESH: i64 = 1 << 16;

pub struct Sharding {
    pub proto: OpSharding,
    /// The axes that the partitioner may split further.
    pub open: Vec<usize>,
}

pub fn of_type(kind: Type) -> OpSharding {
    OpSharding { r#type: kind.into(), ..OpSharding::default() }
}

pub fn on_core(core: i64) -> OpSharding {
    OpSharding {
        tile_assignment_dimensions: vec![1],
        tile_assignment_devices: vec![core],
        ..of_type(Type::Maximal)
    }
}

/// What `attributes` say of the value at `index`, inside regions in which the axes `manual` are.
pub fn stated(
    module: &Module,
    attributes: &Dictionary,
    index: usize,
    manual: &[&str],
) -> Result<Option<Sharding>> {
    if let Some(own) =
        attributes.get("sdy.sharding").cloned().or(frontend(attributes, "xla.sdy.sharding")?)
    {
        let own = own.as_list().map_or(Some(&own), |list| list.get(index));
        return own.map_or(Ok(None), |own| Shardy::new(module, own)?.constraint(manual));
    }
    let Some(Attribute::String(bytes)) = attributes.get("mhlo.sharding") else { return Ok(None) };
    let text = str::from_utf8(bytes).ok().filter(|text| text.starts_with('{'));
    let proto = text.map_or_else(|| OpSharding::decode(&bytes[..]).ok(), parse);
    let proto = proto.ok_or_else(|| {
        error!(InvalidNode, "`{}` is not a sharding", String::from_utf8_lossy(bytes))
    })?;
    let proto = match proto.r#type() {
        Type::Tuple => proto.tuple_shardings.into_iter().nth(index),
        _ => Some(proto),
    };
    let known = proto.filter(|proto| !bytes.is_empty() && proto.r#type() != Type::Unknown);
    Ok(known.map(|proto| Sharding { proto, open: Vec::new() }))
}

/// The cores that a module is written for. One that does not say has as many as its shardings need.
pub fn core_count(module: &Module) -> Option<i64> {
    fn within(block: &Block, needed: &dyn Fn(&Dictionary) -> Option<i64>) -> Option<i64> {
        let own = |op: &Operation| {
            op.regions
                .iter()
                .map(|each| within(each, needed))
                .fold(needed(&op.attributes), Ord::max)
        };
        block.ops.iter().filter_map(own).max()
    }
    let needed = |attributes: &Dictionary| {
        let proto = stated(module, attributes, 0, &[]).ok()??.proto;
        element_count(&proto.tile_assignment_dimensions).filter(|_| proto.r#type() == Type::Other)
    };
    let of_mesh = |mesh: &Attribute| {
        let sizes =
            dictionaries(mesh.as_dictionary()?, "axes").filter_map(|axis| axis.integer("size"));
        element_count(&sizes.collect::<Vec<_>>())
    };
    module.attributes.integer("mhlo.num_partitions").or_else(|| {
        let bodies = module.functions.iter().flat_map(|function| {
            let edges = function.arg_attributes.iter().chain(&function.result_attributes);
            edges.filter_map(|own| needed(own)).chain(within(&function.body, &needed))
        });
        bodies.chain(module.meshes.0.iter().filter_map(|(_, mesh)| of_mesh(mesh))).max()
    })
}

/// Older exports hold Shardy's attributes as text, among XLA's frontend attributes.
pub fn frontend(attributes: &Dictionary, name: &str) -> Result<Option<Attribute>> {
    let all = attributes.get("mhlo.frontend_attributes").and_then(Attribute::as_dictionary);
    all.and_then(|all| all.string(name)).map(|text| read::attribute(text.as_bytes())).transpose()
}

/// Such as `{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}`, or a list of those in braces.
fn parse(text: &str) -> Option<OpSharding> {
    let inner = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    if !inner.starts_with('{') {
        return parse_one(inner);
    }
    let (mut items, mut depth, mut start) = (Vec::new(), 0usize, 0);
    for (at, brace) in inner.match_indices(['{', '}']) {
        if brace == "{" {
            (start, depth) = (if depth == 0 { at + 1 } else { start }, depth + 1);
        } else {
            depth = depth.checked_sub(1)?;
            if depth == 0 {
                items.push(parse_one(inner[start..at].trim())?);
            }
        }
    }
    Some(OpSharding { tuple_shardings: items, ..of_type(Type::Tuple) })
}

fn parse_one(text: &str) -> Option<OpSharding> {
    let numbers = |list: &str| {
        list.split(',').map(|each| each.trim().parse().ok()).collect::<Option<Vec<i64>>>()
    };
    let text = text.split(" metadata=").next()?;
    let Some(tiled) = text.strip_prefix("devices=[") else {
        return match text {
            "replicated" => Some(of_type(Type::Replicated)),
            "manual" => Some(of_type(Type::Manual)),
            "unknown" => Some(of_type(Type::Unknown)),
            _ => Some(on_core(text.strip_prefix("maximal device=")?.parse().ok()?)),
        };
    };
    let (grid, rest) = tiled.split_once(']')?;
    let (devices, last) = rest.split_once(" last_tile_dim").unwrap_or((rest, ""));
    let mut proto =
        OpSharding { tile_assignment_dimensions: numbers(grid)?, ..of_type(Type::Other) };
    match devices.strip_prefix("<=[").and_then(|iota| iota.split_once(']')) {
        None => proto.tile_assignment_devices = numbers(devices)?,
        Some((dims, order)) => {
            proto.iota_reshape_dims = numbers(dims)?;
            let order = match order {
                "" => (0..proto.iota_reshape_dims.len() as i64).collect(),
                _ => numbers(order.strip_prefix("T(")?.strip_suffix(')')?)?,
            };
            proto.iota_transpose_perm =
                order.into_iter().map(|axis| axis.try_into().ok()).collect::<Option<_>>()?;
        }
    }
    match last {
        "" => {}
        "_replicate" => proto.replicate_on_last_tile_dim = true,
        _ => {
            let kinds = last.strip_prefix("s={")?.strip_suffix('}')?.split(',');
            let kinds =
                kinds.map(|kind| Type::from_str_name(&kind.trim().to_uppercase()).map(i32::from));
            proto.last_tile_dims = kinds.collect::<Option<_>>()?;
        }
    }
    Some(proto)
}

/// An axis of a mesh, or a part of one: how many places it has, and how far apart they lie among
/// the mesh's devices.
#[derive(Clone, Copy)]
struct Factor {
    size: i64,
    stride: i64,
}

/// One of Shardy's shardings, with its mesh.
pub struct Shardy {
    mesh: Vec<(String, Factor)>,
    devices: Vec<i64>,
    /// The mesh axes that split each axis of the tensor, major first.
    dimensions: Vec<Vec<(String, Factor)>>,
    open: Vec<usize>,
}

fn dictionaries<'a>(
    own: &'a Dictionary,
    name: &str,
) -> impl DoubleEndedIterator<Item = &'a Dictionary> {
    own.list(name).iter().filter_map(Attribute::as_dictionary)
}

fn size_of<'f>(factors: impl IntoIterator<Item = &'f Factor>) -> i64 {
    factors.into_iter().fold(1, |size, factor| factor.size.saturating_mul(size))
}

fn among<'a>(
    axes: &'a [(String, Factor)],
    names: &'a [&str],
    wanted: bool,
) -> impl Iterator<Item = &'a Factor> {
    axes.iter()
        .filter(move |(name, _)| names.contains(&name.as_str()) == wanted)
        .map(|(_, factor)| factor)
}

impl Shardy {
    pub fn new(module: &Module, sharding: &Attribute) -> Result<Shardy> {
        let malformed = || error!(InvalidNode, "the sharding does not suit any mesh of the module");
        let own = sharding.as_dictionary().ok_or_else(malformed)?;
        ensure!(
            own.list("unreduced").is_empty(),
            Unsupported,
            "a sharding with unreduced axes is not supported"
        );
        let mesh = match own.string("mesh") {
            Some(name) if module.meshes.get(name).is_none() => {
                frontend(&module.attributes, "xla.sdy.meshes")?
                    .and_then(|all| all.as_dictionary()?.get(name).cloned())
            }
            Some(name) => module.meshes.get(name).cloned(),
            None => own.get("mesh").cloned(),
        };
        mesh.as_ref().and_then(|mesh| Shardy::on(mesh.as_dictionary()?, own)).ok_or_else(malformed)
    }

    fn on(mesh: &Dictionary, own: &Dictionary) -> Option<Shardy> {
        let (mut axes, mut stride) = (Vec::new(), 1);
        for axis in dictionaries(mesh, "axes").rev() {
            let size = axis.integer("size")?;
            axes.push((axis.string("name")?.to_owned(), Factor { size, stride }));
            stride =
                element_count(&[stride, size]).filter(|count| (1..=MAX_MESH).contains(count))?;
        }
        axes.reverse();
        let mut devices = mesh.integers("device_ids");
        if devices.is_empty() && !axes.is_empty() {
            devices = (0..stride).collect();
        }
        let part = |axis: &Dictionary| {
            let (name, whole) = axes.iter().find(|(name, _)| axis.string("name") == Some(name))?;
            let size = axis.integer("size").unwrap_or(whole.size);
            let span = element_count(&[axis.integer("pre_size").unwrap_or(1), size])?;
            (whole.size.checked_rem(span)? == 0)
                .then(|| (name.clone(), Factor { size, stride: whole.stride * whole.size / span }))
        };
        let dimensions = dictionaries(own, "dimensions")
            .map(|each| dictionaries(each, "axes").map(part).collect());
        let dimensions = dimensions.collect::<Option<_>>()?;
        let open = dictionaries(own, "dimensions")
            .enumerate()
            .filter(|(_, each)| !each.is_set("is_closed"));
        let open = open.map(|(axis, _)| axis).collect();
        (axes.is_empty() || devices.len() as i64 == stride).then_some(Shardy {
            mesh: axes,
            devices,
            dimensions,
            open,
        })
    }

    /// The number of cores that these axes of the mesh span.
    pub fn span(&self, axes: &[&str]) -> i64 {
        size_of(among(&self.mesh, axes, true))
    }

    /// Into how many parts these axes of the mesh cut each axis of the tensor.
    pub fn parts(&self, axes: &[&str]) -> Vec<i64> {
        self.dimensions.iter().map(|own| size_of(among(own, axes, true))).collect()
    }

    /// `None` if it leaves everything to the partitioner.
    pub fn constraint(&self, manual: &[&str]) -> Result<Option<Sharding>> {
        let is_free = !self.open.is_empty()
            && self.open.len() == self.dimensions.len()
            && self.dimensions.iter().all(Vec::is_empty);
        let has_no_mesh = self.mesh.is_empty() && !manual.is_empty();
        (!is_free && !has_no_mesh).then(|| self.within(manual)).transpose()
    }

    /// As a region sees it in which each core has its own tensor along the axes `manual`.
    pub fn within(&self, manual: &[&str]) -> Result<Sharding> {
        let whole = |proto| Ok(Sharding { proto, open: Vec::new() });
        let (count, span) = (self.devices.len() as i64, self.span(manual));
        match self.devices[..] {
            [core] if self.mesh.is_empty() => return whole(on_core(core)),
            [] | [_] => return whole(of_type(Type::Replicated)),
            _ if span == count && span > 1 => return whole(of_type(Type::Manual)),
            _ => {}
        }
        let tiles = self.dimensions.iter().flat_map(|own| among(own, manual, false));
        let used: Vec<&Factor> = tiles.chain(among(&self.mesh, manual, true)).collect();
        require!(
            size_of(used.iter().copied()) <= count,
            "the sharding uses an axis of its mesh twice"
        );
        // The cores that share a tile differ only along what is not used.
        let is_first =
            |place: &i64| used.iter().all(|factor| place / factor.stride % factor.size == 0);
        let copies: Vec<i64> = (0..count).filter(is_first).collect();
        let firsts = used.iter().fold(vec![0], |places: Vec<i64>, factor| {
            places
                .iter()
                .flat_map(|place| (0..factor.size).map(move |at| place + at * factor.stride))
                .collect()
        });
        let places = firsts.iter().flat_map(|first| copies.iter().map(move |copy| first + copy));
        let devices = places.map(|place| self.devices.get(place as usize).copied().unwrap_or(-1));
        let groups = [(Type::Manual, span), (Type::Replicated, copies.len() as i64)];
        let groups = groups.iter().filter(|(_, size)| *size > 1);
        let grid = self.dimensions.iter().map(|own| size_of(among(own, manual, false)));
        let proto = OpSharding {
            tile_assignment_dimensions: grid.chain(groups.clone().map(|&(_, size)| size)).collect(),
            tile_assignment_devices: devices.collect(),
            last_tile_dims: groups.map(|&(kind, _)| kind.into()).collect(),
            ..of_type(Type::Other)
        };
        Ok(Sharding { proto, open: self.open.clone() })
    }
}
