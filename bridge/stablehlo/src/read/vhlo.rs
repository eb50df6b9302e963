//! VHLO's encodings. Its attributes and types decode to what StableHLO's text gives.

use tpubridge_diagnostic::{Diagnostic, Result, error};
use tpubridge_mlir::bytecode::{Decoder, Encodings};
use tpubridge_mlir::{Attribute, TensorType, Type};
use tpubridge_tensor::Dtype;

use super::attributes::{
    ACCURACY_MODES, COMPARE_TYPES, DIRECTIONS, DISTRIBUTIONS, FFT_TYPES, PRECISIONS,
    RNG_ALGORITHMS, TRANSPOSES,
};
use super::{Dialects, FUTURE, TOKEN, forms, schema, sdy};

/// The types that have no parameters, by their codes.
#[rustfmt::skip]
pub const PLAIN_TYPES: &[(u64, &str)] = &[
    (0, "i1"), (9, "index"), (22, TOKEN), (26, "!shape.witness"), (33, "none"),
    (31, "i2"), (10, "i4"), (11, "i8"), (12, "i16"), (13, "i32"), (14, "i64"),
    (32, "ui2"), (15, "ui4"), (16, "ui8"), (17, "ui16"), (18, "ui32"), (19, "ui64"),
    (2, "bf16"), (3, "f16"), (4, "f32"), (5, "f64"), (34, "tf32"),
    (37, "f4E2M1FN"), (38, "f6E2M3FN"), (39, "f6E3M2FN"), (36, "f8E3M4"), (35, "f8E4M3"), (6, "f8E4M3FN"),
    (27, "f8E4M3FNUZ"), (29, "f8E4M3B11FNUZ"), (7, "f8E5M2"), (28, "f8E5M2FNUZ"), (40, "f8E8M0FNU"),
];

pub struct Enumeration {
    /// What text calls it.
    pub name: &'static str,
    pub cases: &'static [&'static str],
    /// The code of VHLO's attribute.
    pub code: u64,
    /// VHLO's number for the first case.
    pub first: u64,
}

pub const ENUMERATIONS: &[Enumeration] = &[
    Enumeration { name: "comparison_direction", cases: DIRECTIONS, code: 3, first: 0 },
    Enumeration { name: "comparison_type", cases: COMPARE_TYPES, code: 4, first: 0 },
    Enumeration { name: "fft_type", cases: FFT_TYPES, code: 7, first: 0 },
    Enumeration { name: "precision", cases: PRECISIONS, code: 11, first: 0 },
    Enumeration { name: "rng_algorithm", cases: RNG_ALGORITHMS, code: 12, first: 0 },
    Enumeration { name: "rng_distribution", cases: DISTRIBUTIONS, code: 13, first: 1 },
    Enumeration { name: "transpose", cases: TRANSPOSES, code: 16, first: 1 },
    Enumeration { name: "result_accuracy_mode", cases: ACCURACY_MODES, code: 19, first: 0 },
];

impl Encodings for Dialects {
    fn decode_attribute(&self, dialect: &str, decoder: &mut Decoder) -> Result<Attribute> {
        match dialect {
            "vhlo" => attribute(decoder),
            "sdy" => sdy::decode(decoder),
            _ => Err(not_portable(dialect)),
        }
    }

    fn decode_type(&self, dialect: &str, decoder: &mut Decoder) -> Result<Type> {
        if dialect == "vhlo" { ty(decoder) } else { Err(not_portable(dialect)) }
    }

    fn properties(&self, op: &str) -> Option<String> {
        let fixed = match op {
            "vhlo.func_v1" => "arg_attrs function_type res_attrs sym_name sym_visibility",
            "sdy.mesh" => "mesh sym_name",
            "arith.constant" | "sdy.constant" => "value",
            "sdy.named_computation" => "in_shardings? name out_shardings?",
            _ => {
                // The other dialects change their properties from release to release.
                let unversioned =
                    || Some((schema::lookup(op).filter(|_| op.starts_with("sdy."))?, 1));
                let (schema, version) = schema::versioned(op).or_else(unversioned)?;
                let own = schema
                    .attributes
                    .iter()
                    .filter(|each| each.since <= version)
                    .map(|each| &*each.name);
                let mut names: Vec<&str> =
                    own.chain((op == "vhlo.dynamic_conv_v1").then_some("padding")).collect();
                names.sort();
                return Some(names.join(" "));
            }
        };
        Some(fixed.to_owned())
    }
}

pub fn not_portable(dialect: &str) -> Diagnostic {
    error!(Unsupported, "the bytecode holds the `{dialect}` dialect, whose encoding is not stable")
        .help("write a portable artifact, as `jax.export` and `serialize_portable_artifact` do, or text")
}

fn attribute(decoder: &mut Decoder) -> Result<Attribute> {
    let integers = |decoder: &mut Decoder| decoder.list(Decoder::signed).map(Attribute::integers);
    Ok(match decoder.unsigned()? {
        0 => decoder.unread("#vhlo.result_alias"),
        1 => Attribute::List(decoder.list(Decoder::attribute)?.into()),
        2 => Attribute::Bool(decoder.unsigned()? != 0),
        // A custom call's `api_version`.
        5 => Attribute::integer(decoder.unsigned()? as i64),
        6 => decoder.dictionary()?,
        8 | 9 => decoder.typed_number()?,
        10 => Attribute::dictionary([
            ("output_tuple_indices", integers(decoder)?),
            ("operand_index", Attribute::integer(decoder.signed()?)),
            ("operand_tuple_indices", integers(decoder)?),
        ]),
        14 => Attribute::String(decoder.string()?),
        15 => decoder.dense()?,
        17 => Attribute::Type(decoder.ty()?),
        // A tensor's bounds.
        18 => Attribute::integers(decoder.sizes()?),
        20 => Attribute::dictionary([
            ("atol", decoder.number(Dtype::F64)?),
            ("rtol", decoder.number(Dtype::F64)?),
            ("ulps", Attribute::integer(decoder.signed()?)),
            ("mode", decoder.attribute()?),
        ]),
        code => case(decoder, code)?,
    })
}

fn case(decoder: &mut Decoder, code: u64) -> Result<Attribute> {
    let known = ENUMERATIONS.iter().find(|each| each.code == code);
    let &Enumeration { cases, first, .. } =
        known.ok_or_else(|| decoder.unknown("VHLO attribute", code))?;
    let number = decoder.unsigned()?;
    let case = number.checked_sub(first).and_then(|index| cases.get(index as usize));
    case.map(|case| Attribute::string(case))
        .ok_or_else(|| decoder.unknown(&format!("case beside {cases:?}"), number))
}

fn ty(decoder: &mut Decoder) -> Result<Type> {
    match decoder.unsigned()? {
        1 => decoder.complex_type(),
        8 => decoder.function_type(),
        20 => decoder.ranked_tensor(false),
        21 => decoder.ranked_tensor(true),
        23 => decoder.tuple_type(),
        24 | 30 => Err(forms::quantized()),
        25 => Ok(Type::Tensor(TensorType::new(None, decoder.ty()?))),
        41 => {
            decoder.skip();
            Ok(Type::from_name("memref"))
        }
        42 => Ok(Type::Named(FUTURE.into(), decoder.list(Decoder::ty)?.into())),
        code => {
            let plain = PLAIN_TYPES.iter().find(|(own, _)| *own == code);
            plain
                .map(|(_, name)| Type::from_name(name))
                .ok_or_else(|| decoder.unknown("VHLO type", code))
        }
    }
}
