//! Encodes the normal form as a portable artifact.
//!
//! Every reader takes the older versions of an op too, so each op gets the oldest that can hold it.

use bytes::Bytes;
use tpubridge_diagnostic::{Result, error};
use tpubridge_mlir::bytecode::write::{self, Dialect, Entry, Tables};
use tpubridge_mlir::{Attribute, Name, Operation, Type};
use tpubridge_tensor::{Dtype, Literal};

use super::function::tensor;
use super::{Tree, Version};
use crate::read::attributes::{Kind, kind};
use crate::read::schema;
use crate::read::vhlo::{ENUMERATIONS, Enumeration, PLAIN_TYPES};

/// The versions that brought what has an older form as well.
pub mod since {
    use super::Version;

    pub const BATCH_AXES: Version = Version(1, 1, 0);
    pub const TAN: Version = Version(1, 4, 0);
}

/// The version that brought one of VHLO's ops or element types, of those that are written.
fn first_with(name: &str) -> Version {
    match name {
        "f8E4M3FNUZ" | "f8E5M2FNUZ" => Version(0, 10, 0),
        "f8E4M3B11FNUZ" => Version(0, 11, 0),
        "collective_broadcast_v1" => Version(0, 16, 0),
        "gather_v2" | "scatter_v2" => since::BATCH_AXES,
        "i2" | "ui2" => Version(1, 2, 0),
        "tan_v1" => since::TAN,
        "f8E3M4" | "f8E4M3" => Version(1, 7, 0),
        "f4E2M1FN" => Version(1, 8, 0),
        _ => Version::OLDEST,
    }
}

/// Whether an op's integer attribute has 32 bits, and not 64.
pub fn is_narrow(name: &str) -> bool {
    matches!(name, "exponent_bits" | "mantissa_bits")
}

pub fn enumeration(cases: &[&str]) -> &'static Enumeration {
    ENUMERATIONS.iter().find(|each| each.cases == cases).expect("VHLO has the enumeration")
}

/// The artifact's version, and its bytes.
pub fn encode(tree: &Tree, asked: Option<Version>) -> Result<(Version, Vec<Bytes>)> {
    let mut vhlo =
        Vhlo { needed: Version::OLDEST, newest: String::new(), op: None, needed_by: None };
    let encoded = write::module(&tree.attributes, &tree.functions, &tree.locations, &mut vhlo);
    let Vhlo { needed, newest, needed_by, .. } = vhlo;
    let version = asked.unwrap_or(needed);
    if version < needed {
        let mut refusal =
            error!(Unsupported, "`{newest}` needs StableHLO {needed}, and {version} is asked for");
        if let Some(name) = tree.locations.names(needed_by).next() {
            refusal = refusal.note(format!("the node `{name}` has it"));
        }
        return Err(refusal.help(format!("ask for {needed} or a later version")));
    }
    Ok((version, encoded.pieces(&format!("StableHLO_v{version}"))))
}

struct Vhlo {
    /// The oldest version that has all that is encoded so far.
    needed: Version,
    /// The op or the type that needs it, and the location of its first use.
    newest: String,
    needed_by: Option<usize>,
    /// The location of the op that is being encoded.
    op: Option<usize>,
}

impl Dialect for Vhlo {
    const NAME: &'static str = "vhlo";

    fn operation(&mut self, tables: &mut Tables, op: &Operation) -> (String, Vec<(Name, u64)>) {
        self.op = op.location;
        let declared = schema::lookup(&op.name).map_or(&[][..], |schema| &schema.attributes);
        let since =
            |name: &Name| declared.iter().find(|own| own.name == *name).map(|own| own.since);
        let given = op.attributes.0.iter().filter(|(_, value)| value.as_list() != Some(&[]));
        let version = given.filter_map(|(name, _)| since(name)).max().unwrap_or(1);
        let name = format!("{}_v{version}", op.name.split_once('.').unwrap_or_default().1);
        self.uses(&name);
        let mut attributes = Vec::new();
        for (name, value) in &op.attributes.0 {
            let index = match since(name) {
                Some(since) if since > version => continue,
                Some(_) => self.declared(tables, name, kind(name), value),
                None => self.attribute(tables, value),
            };
            attributes.push((name.clone(), index));
        }
        (name, attributes)
    }

    fn ty(&mut self, tables: &mut Tables, ty: &Type) -> u64 {
        let entry = match ty {
            Type::Number(dtype) if dtype.is_complex() => {
                Entry::new(1).unsigned(self.ty(tables, &Type::Number(dtype.real())))
            }
            Type::Function(from, to) => {
                let [from, to] = [from, to]
                    .map(|types| Vec::from_iter(types.iter().map(|each| self.ty(tables, each))));
                Entry::new(8).list(&from).list(&to)
            }
            Type::Tensor(tensor) => {
                let start = tensor.encoding.as_ref().map_or(Entry::new(20), |bounds| {
                    let bounds = Entry::new(18).sizes(&integers(bounds));
                    Entry::new(21).unsigned(tables.attribute(Self::NAME, bounds))
                });
                let dims = tensor.dims.as_deref().unwrap_or_default();
                start.sizes(dims).unsigned(self.ty(tables, &tensor.element))
            }
            plain => {
                let name = plain.to_string();
                self.uses(&name);
                let known = PLAIN_TYPES.iter().find(|(_, own)| *own == name);
                Entry::new(known.expect("VHLO has each type of HLO's").0)
            }
        };
        tables.ty(Self::NAME, entry)
    }
}

/// The integers of a list, or of its lists. A boolean is 0 or 1.
fn integers(value: &Attribute) -> Vec<i64> {
    match value {
        Attribute::List(items) => items.iter().flat_map(integers).collect(),
        _ => vec![value.as_integer().unwrap_or((*value == Attribute::Bool(true)).into())],
    }
}

/// Booleans take a bit each, and one that repeats fills its byte.
fn raw(values: &Literal) -> Bytes {
    let packed = |flags: &[u8]| flags.iter().rev().fold(0, |byte, &flag| byte << 1 | flag);
    match (values.dtype(), &values.bytes()[..]) {
        (Dtype::Pred, all @ [first, ..]) if all.iter().all(|flag| flag == first) => {
            vec![first * 0xff].into()
        }
        (Dtype::Pred, all) => all.chunks(8).map(packed).collect(),
        _ => values.bytes().clone(),
    }
}

impl Vhlo {
    fn uses(&mut self, name: &str) {
        // A function's own type has no location, so a later use takes its place.
        let is_placed = name != self.newest || self.needed_by.is_some();
        if first_with(name) > self.needed || !is_placed {
            (self.needed, self.newest, self.needed_by) =
                (first_with(name), name.to_owned(), self.op);
        }
    }

    /// An attribute of the table, in the form that VHLO's ops have it.
    fn declared(&mut self, tables: &mut Tables, name: &str, kind: Kind, value: &Attribute) -> u64 {
        let items = value.as_list().unwrap_or_default();
        let (length, is_layout) = (items.len() as i64, name.ends_with("layouts"));
        let mut dense = |ty: Type, dtype: Dtype| {
            let values = Literal::vector(dtype, integers(value));
            Entry::new(15).unsigned(self.ty(tables, &ty)).blob(raw(&values))
        };
        let entry = match (kind, value) {
            (_, &Attribute::Integer(version, _)) if name == "api_version" => {
                Entry::new(5).unsigned(version as u64)
            }
            (_, &Attribute::Integer(bits, _)) if is_narrow(name) => {
                return self.attribute(tables, &Attribute::Integer(bits, Dtype::S32));
            }
            (Kind::Case(cases), _) => {
                let Enumeration { code, first, .. } = *enumeration(cases);
                let case = cases.iter().position(|&case| Some(case) == value.as_str());
                Entry::new(code).unsigned(first + case.expect("the normal form is checked") as u64)
            }
            (Kind::Alias, Attribute::Dictionary(fields)) => {
                let path = |entry: Entry, name| {
                    let path = fields.integers(name);
                    path.iter().copied().fold(entry.unsigned(path.len() as u64), Entry::signed)
                };
                let operand = fields.integer("operand_index").unwrap_or_default();
                let start = path(Entry::new(10), "output_tuple_indices").signed(operand);
                path(start, "operand_tuple_indices")
            }
            (Kind::List(Kind::Bool), _) => dense(tensor(Dtype::Pred, &[length]), Dtype::Pred),
            (Kind::List(Kind::Integer), _) if is_layout => {
                let index = Type::Named("index".into(), [].into());
                dense(
                    Type::Tensor(tpubridge_mlir::TensorType::new(Some(vec![length]), index)),
                    Dtype::S64,
                )
            }
            (Kind::List(Kind::Integer), _) => dense(tensor(Dtype::S64, &[length]), Dtype::S64),
            (Kind::List(Kind::List(_)), _) if !is_layout => {
                let width = items.first().and_then(Attribute::as_list).map_or(2, <[_]>::len);
                dense(tensor(Dtype::S64, &[length, width as i64]), Dtype::S64)
            }
            (Kind::List(item), _) => {
                let items = items.iter().map(|each| self.declared(tables, name, *item, each));
                Entry::new(1).list(&Vec::from_iter(items))
            }
            _ => return self.attribute(tables, value),
        };
        tables.attribute(Self::NAME, entry)
    }

    fn attribute(&mut self, tables: &mut Tables, value: &Attribute) -> u64 {
        let entry = match value {
            Attribute::List(items) => Entry::new(1)
                .list(&Vec::from_iter(items.iter().map(|each| self.attribute(tables, each)))),
            Attribute::Bool(flag) => Entry::new(2).unsigned((*flag).into()),
            Attribute::Dictionary(entries) => {
                let mut entry = Entry::new(6).unsigned(entries.0.len() as u64);
                for (name, value) in &entries.0 {
                    entry = entry.unsigned(self.attribute(tables, &Attribute::string(name)));
                    entry = entry.unsigned(self.attribute(tables, value));
                }
                entry
            }
            &Attribute::Float(value, dtype) => {
                let ty = self.ty(tables, &Type::Number(dtype));
                Entry::new(8).unsigned(ty).number(&Literal::scalar(dtype, value))
            }
            &Attribute::Integer(value, dtype) => {
                let ty = self.ty(tables, &Type::Number(dtype));
                Entry::new(9).unsigned(ty).number(&Literal::scalar(dtype, value))
            }
            Attribute::String(bytes) => Entry::new(14).unsigned(tables.string(bytes)),
            Attribute::Dense(ty, values) => Entry::new(15)
                .unsigned(self.ty(tables, &Type::Tensor(ty.clone())))
                .blob(raw(values)),
            Attribute::Type(ty) => Entry::new(17).unsigned(self.ty(tables, ty)),
            other => unreachable!("no op is given the attribute {other}"),
        };
        tables.attribute(Self::NAME, entry)
    }
}
