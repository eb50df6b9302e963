//! The shape that each attribute has in the normal form, and its default.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Result, ensure, error, listing};
use tpubridge_mlir::{Attribute, Dictionary, MAX_RANK, Operation, Type};
use tpubridge_tensor::{Dtype, Literal, element_count};

use super::schema::Schema;

/// The cases of each enumeration, in the order of VHLO's numbers.
pub const DIRECTIONS: &[&str] = &["EQ", "NE", "GE", "GT", "LE", "LT"];
pub const COMPARE_TYPES: &[&str] = &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"];
pub const FFT_TYPES: &[&str] = &["FFT", "IFFT", "RFFT", "IRFFT"];
pub const PRECISIONS: &[&str] = &["DEFAULT", "HIGH", "HIGHEST"];
pub const RNG_ALGORITHMS: &[&str] = &["DEFAULT", "THREE_FRY", "PHILOX"];
pub const ACCURACY_MODES: &[&str] = &["DEFAULT", "HIGHEST", "TOLERANCE"];
pub const BARRIER_DIRECTIONS: &[&str] = &["NONE", "FORWARD", "BACKWARD", "BOTH"];
/// These two count from 1.
pub const DISTRIBUTIONS: &[&str] = &["UNIFORM", "NORMAL"];
pub const TRANSPOSES: &[&str] = &["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"];

#[derive(Clone, Copy)]
pub enum Kind {
    Bool,
    /// Of 64 bits, whatever the file's width.
    Integer,
    Float,
    /// Also the name of a function.
    String,
    /// A string that is one of these.
    Case(&'static [&'static str]),
    Type,
    Dictionary,
    /// A dictionary of `output_tuple_indices`, `operand_index` and `operand_tuple_indices`.
    Alias,
    /// A dictionary of `atol`, `rtol`, `ulps` and `mode`.
    Accuracy,
    /// A string or a dictionary.
    Config,
    /// A tensor or, for `chlo.constant_like`, a number.
    Constant,
    Any,
    List(&'static Kind),
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Kind::Bool => "true or false",
            Kind::Integer => "an integer",
            Kind::Float => "a float",
            Kind::String => "a string",
            Kind::Case(cases) => return write!(f, "one of {}", listing(*cases)),
            Kind::Type => "a type",
            Kind::Dictionary | Kind::Alias | Kind::Accuracy => "a structure of its own kind",
            Kind::Config => "a string or a dictionary",
            Kind::Constant => "a tensor",
            Kind::Any => "an attribute",
            Kind::List(item) => return write!(f, "a list of which each is {item}"),
        })
    }
}

const INTEGERS: Kind = Kind::List(&Kind::Integer);

#[rustfmt::skip]
pub fn kind(name: &str) -> Kind {
    match name {
        "allow_imprecise_accumulation" | "has_side_effect" | "indices_are_sorted" | "is_host_transfer"
        | "is_stable" | "left_side" | "lower" | "unique_indices" | "unit_diagonal"
        | "use_global_device_ids" => Kind::Bool,
        "window_reversal" => Kind::List(&Kind::Bool),
        "batch_dims" => Kind::Integer,
        "broadcast_sizes" | "edge_padding_high" | "edge_padding_low" | "fft_length" | "interior_padding"
        | "lhs_dilation" | "limit_indices" | "permutation" | "rhs_dilation" | "slice_sizes"
        | "start_index_map" | "start_indices" | "base_dilations" | "window_dilations" => INTEGERS,
        _ if name.ends_with("dimensions") || name.ends_with("_dims") || name.ends_with("strides") => INTEGERS,
        "operand_layouts" | "padding" | "replica_groups" | "result_layouts" | "source_target_pairs" => Kind::List(&INTEGERS),
        "epsilon" => Kind::Float,
        "call_target_name" | "callee" | "decomposition" | "einsum_config" | "infeed_config" | "name"
        | "outfeed_config" => Kind::String,
        "called_computations" | "manual_axes" => Kind::List(&Kind::String),
        "allowed_direction" => Kind::Case(BARRIER_DIRECTIONS),
        "compare_type" => Kind::Case(COMPARE_TYPES),
        "comparison_direction" => Kind::Case(DIRECTIONS),
        "fft_type" => Kind::Case(FFT_TYPES),
        "rng_algorithm" => Kind::Case(RNG_ALGORITHMS),
        "rng_distribution" => Kind::Case(DISTRIBUTIONS),
        "transpose_a" => Kind::Case(TRANSPOSES),
        "precision_config" => Kind::List(&Kind::Case(PRECISIONS)),
        "accumulation_type" | "lhs_precision_type" | "rhs_precision_type" => Kind::Type,
        "composite_attributes" | "sharding" => Kind::Dictionary,
        "in_shardings" | "out_shardings" => Kind::List(&Kind::Dictionary),
        "output_operand_aliases" => Kind::List(&Kind::Alias),
        "result_accuracy" => Kind::Accuracy,
        "backend_config" => Kind::Config,
        "value" => Kind::Constant,
        "layout" => Kind::List(&Kind::Any),
        _ => Kind::Integer,
    }
}

/// `None` if the attribute stays absent. A window has `rank` axes.
#[rustfmt::skip]
fn default(name: &str, rank: usize) -> Option<Attribute> {
    let repeated = |item: Attribute, count| Attribute::List(vec![item; count].into());
    Some(match name {
        "accumulation_type" | "allow_imprecise_accumulation" | "lhs_component_count" | "lhs_precision_type"
        | "num_primitive_operations" | "rhs_component_count" | "rhs_precision_type" | "result_accuracy"
        | "broadcast_dimensions" | "in_shardings" | "out_shardings" => return None,
        "base_dilations" | "lhs_dilation" | "rhs_dilation" | "window_dilations" | "window_dimensions"
        | "window_strides" => repeated(Attribute::integer(1), rank),
        "padding" => repeated(Attribute::integers([0, 0]), rank),
        "window_reversal" => repeated(Attribute::Bool(false), rank),
        "precision_config" => repeated(Attribute::string("DEFAULT"), 2),
        "compare_type" => Attribute::string("NOTYPE"),
        "api_version" => Attribute::integer(1),
        "dimension" => Attribute::integer(-1),
        _ => match kind(name) {
            Kind::Bool => Attribute::Bool(false),
            Kind::Integer => Attribute::integer(0),
            Kind::Dictionary => Attribute::dictionary([]),
            Kind::List(_) => Attribute::integers([]),
            _ => Attribute::string(""),
        },
    })
}

/// Attributes of text that hold several of the normal form's.
const STRUCTURES: [&str; 6] = [
    "algorithm",
    "channel_handle",
    "dimension_numbers",
    "dot_dimension_numbers",
    "ragged_dot_dimension_numbers",
    "scatter_dimension_numbers",
];

/// What XLA notes on the ops that it prints. None of it changes a value.
const REMARKS: [&str; 3] = ["result_layout", "source_layout", "xla_shape"];

/// A tensor's address, and the name of the attribute that it is.
type TensorUse = (*const Literal, &'static str);

#[derive(Default)]
pub struct Normalizer {
    /// Tensors as lists, since bytecode shares one among many ops. Holding a tensor keeps its
    /// address its own.
    lists: FxHashMap<TensorUse, (Arc<Literal>, Option<Attribute>)>,
}

impl Normalizer {
    pub fn normalize(&mut self, op: &mut Operation, schema: &'static Schema) -> Result<()> {
        let mut given = std::mem::take(&mut op.attributes);
        let takes_any =
            matches!(&*schema.name, "stablehlo.custom_call" | "stablehlo.composite" | "func.call");
        if !takes_any && !given.0.is_empty() {
            flatten(&op.name, schema, &mut given)?;
        }
        let mut own = Dictionary::default();
        for declared in &schema.attributes {
            let name = &declared.name;
            let Some(value) =
                given.remove(name).filter(|value| !declared.is_optional || !is_unset(name, value))
            else {
                ensure!(
                    declared.is_optional,
                    BadFile,
                    "`{}` lacks its attribute `{name}`",
                    op.name
                );
                continue;
            };
            if let ("value", Attribute::Named(spelling, _)) = (&**name, &value) {
                return Err(error!(Unsupported, "the elements of this `{spelling}` constant are not in the file, or of no type of XLA's")
                    .help("print the module without eliding its constants"));
            }
            let value = self.shaped(name, &value).ok_or_else(|| {
                error!(BadFile, "the attribute `{name}` of `{}` must be {}", op.name, kind(name))
            })?;
            own.0.push((name.clone(), value));
        }
        let rank = window_rank(op, &own);
        for declared in &schema.attributes {
            if own.get(&declared.name).is_none() {
                own.0.extend(
                    default(&declared.name, rank).map(|value| (declared.name.clone(), value)),
                );
            }
        }
        let is_free = |name: &str| {
            takes_any || name.contains('.') || name.starts_with('_') || REMARKS.contains(&name)
        };
        if let Some((name, _)) = given.0.iter().find(|(name, _)| !is_free(name)) {
            let known = schema.attributes.iter().map(|declared| &*declared.name);
            return Err(
                error!(Unsupported, "`{}` has no attribute `{name}`", op.name).suggest(name, known)
            );
        }
        own.0.append(&mut given.0);
        op.attributes = sorted(own);
        Ok(())
    }

    fn shaped(&mut self, name: &'static str, value: &Attribute) -> Option<Attribute> {
        let (Attribute::Dense(_, values), kind @ Kind::List(_)) = (value, kind(name)) else {
            return convert(value, kind(name));
        };
        let list = || (values.clone(), convert(value, kind));
        self.lists.entry((Arc::as_ptr(values), name)).or_insert_with(list).1.clone()
    }
}

fn convert(value: &Attribute, kind: Kind) -> Option<Attribute> {
    Some(match (kind, value) {
        (Kind::Any, _)
        | (Kind::Bool, Attribute::Bool(_))
        | (Kind::Float, Attribute::Float(..))
        | (Kind::String | Kind::Config, Attribute::String(_))
        | (Kind::Type, Attribute::Type(_))
        | (Kind::Dictionary | Kind::Config, Attribute::Dictionary(_))
        | (Kind::Constant, Attribute::Dense(..) | Attribute::Float(..) | Attribute::Integer(..)) => {
            value.clone()
        }
        (Kind::Bool, Attribute::Integer(flag @ 0..=1, _)) => Attribute::Bool(*flag == 1),
        (Kind::Integer, Attribute::Integer(number, _)) => Attribute::integer(*number),
        (Kind::String, Attribute::Symbol(name)) => Attribute::string(name),
        (Kind::Case(cases), Attribute::String(_)) => {
            cases.contains(&value.as_str()?).then(|| value.clone())?
        }
        (Kind::Case(BARRIER_DIRECTIONS), Attribute::Integer(case, _)) => {
            Attribute::string(BARRIER_DIRECTIONS.get(usize::try_from(*case).ok()?)?)
        }
        (Kind::Alias, Attribute::Dictionary(fields)) => Attribute::dictionary([
            ("operand_index", Attribute::integer(fields.integer("operand_index")?)),
            (
                "operand_tuple_indices",
                Attribute::integers(fields.integers("operand_tuple_indices")),
            ),
            ("output_tuple_indices", Attribute::integers(fields.integers("output_tuple_indices"))),
        ]),
        (Kind::Accuracy, Attribute::Dictionary(fields)) => {
            let tolerance =
                |name| fields.get(name).cloned().unwrap_or(Attribute::Float(0.0, Dtype::F64));
            Attribute::dictionary([
                ("atol", convert(&tolerance("atol"), Kind::Float)?),
                ("mode", convert(fields.get("mode")?, Kind::Case(ACCURACY_MODES))?),
                ("rtol", convert(&tolerance("rtol"), Kind::Float)?),
                ("ulps", Attribute::integer(fields.integer("ulps").unwrap_or(0))),
            ])
        }
        (Kind::List(item), Attribute::List(items)) => {
            // The tensors in a list are layouts, which have an item for each axis.
            let is_long = |each: &Attribute| matches!(each, Attribute::Dense(_, values) if values.len() > MAX_RANK);
            (!items.iter().any(is_long)).then_some(())?;
            Attribute::List(items.iter().map(|each| convert(each, *item)).collect::<Option<_>>()?)
        }
        (Kind::List(_), Attribute::Dense(ty, values)) => {
            convert(&lists(ty.known_dims()?, values)?, kind)?
        }
        _ => return None,
    })
}

/// A vector or a matrix of integers or booleans.
fn lists(dims: &[i64], values: &Literal) -> Option<Attribute> {
    let (count, dtype) = (element_count(dims)? as usize, values.dtype());
    // One repeated value could stand for any number, but only lists by axis have such.
    let is_bounded = count == values.len() || count <= 2 * MAX_RANK;
    (is_bounded && !dtype.real().is_float()).then_some(())?;
    let item = |index: usize| match values.get(index % values.len()) {
        value if dtype.is_integer() => Attribute::integer(value.to_i64()),
        value => Attribute::Bool(value.to_bool()),
    };
    let list =
        |first: usize, length: usize| Attribute::List((first..first + length).map(item).collect());
    match *dims {
        [] | [_] => Some(list(0, count)),
        [_, _] if count == 0 => Some(list(0, 0)),
        [_, width] => {
            let rows = (0..count).step_by(width as usize).map(|first| list(first, width as usize));
            Some(Attribute::List(rows.collect()))
        }
        _ => None,
    }
}

/// VHLO can't leave an attribute out, so it has a value that stands for none.
fn is_unset(name: &str, value: &Attribute) -> bool {
    match (name, value) {
        (_, Attribute::Type(Type::Named(name, _))) => &**name == "none",
        ("precision_config", Attribute::List(items)) => items.is_empty(),
        ("backend_config", Attribute::Dictionary(entries)) => entries.0.is_empty(),
        ("result_accuracy", Attribute::Dictionary(fields)) => {
            fields.string("mode") == Some("DEFAULT")
        }
        _ => false,
    }
}

/// Spreads structures, and drops what only some spellings of an op have.
fn flatten(spelled: &str, schema: &Schema, given: &mut Dictionary) -> Result<()> {
    for structure in STRUCTURES {
        let Some(value) = given.remove(structure) else { continue };
        let fields = value
            .as_dictionary()
            .ok_or_else(|| error!(BadFile, "`{structure}` is not understood"))?;
        given.0.extend(fields.0.iter().filter_map(|(name, value)| {
            match (structure, &**name) {
                ("channel_handle", "handle") => Some(("channel_id".into(), value.clone())),
                // A collective's channel is always between devices.
                ("channel_handle", "type") => {
                    matches!(&*schema.name, "stablehlo.send" | "stablehlo.recv")
                        .then(|| ("channel_type".into(), value.clone()))
                }
                _ => Some((name.clone(), value.clone())),
            }
        }));
    }
    match spelled {
        // Its third operand is the padding.
        "vhlo.dynamic_conv_v1" => _ = given.remove("padding"),
        "mhlo.topk" => {
            let is_largest =
                given.remove("largest").is_none_or(|flag| flag == Attribute::Bool(true));
            ensure!(is_largest, Unsupported, "`mhlo.topk` is read only with `largest = true`");
        }
        _ => {}
    }
    Ok(())
}

fn window_rank(op: &Operation, own: &Dictionary) -> usize {
    let rank = match (own.get("input_batch_dimension"), own.get("window_dimensions")) {
        (Some(_), _) => own.list("input_spatial_dimensions").len(),
        (_, Some(_)) => own.list("window_dimensions").len(),
        _ => {
            op.result_types.first().and_then(|ty| ty.as_tensor()?.dims.as_ref()).map_or(0, Vec::len)
        }
    };
    rank.min(MAX_RANK)
}

pub fn sorted(mut attributes: Dictionary) -> Dictionary {
    attributes.0.sort_by(|(a, _), (b, _)| a.cmp(b));
    attributes
}
