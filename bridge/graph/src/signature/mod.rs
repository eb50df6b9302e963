//! What each TensorFlow op takes and returns: argument names, types and default attributes.
//!
//! `generate.py` writes the table from TensorFlow's registry. An op is decoded when first met.

use std::sync::{LazyLock, OnceLock};

use prost::Message;
use rustc_hash::FxHashMap;
use tpubridge_diagnostic::{Result, ensure};
use tpubridge_proto::tensorflow::OpDef;
pub use tpubridge_proto::tensorflow::op_def::ArgDef;

use crate::attr::TypeList;
use crate::limits::MAX_ARITY;
use crate::{Attr, DataType, Node};

#[derive(Debug)]
pub struct Signature(pub OpDef);

/// An `OpDef`'s bytes, and what they decode to.
type LazySignature = (&'static [u8], OnceLock<Box<Signature>>);

static TABLE: LazyLock<FxHashMap<&'static str, LazySignature>> = LazyLock::new(|| {
    let mut rest: &[u8] = include_bytes!("ops.bin");
    let mut table = FxHashMap::with_capacity_and_hasher(2048, Default::default());
    while let Some(end) = rest.iter().position(|&byte| byte == 0) {
        let name = str::from_utf8(&rest[..end]).expect("op names are ASCII");
        let length = u16::from_le_bytes([rest[end + 1], rest[end + 2]]);
        let body;
        (body, rest) = rest[end + 3..].split_at(length.into());
        table.insert(name, (body, OnceLock::new()));
    }
    table
});

pub fn lookup(op: &str) -> Option<&'static Signature> {
    let (body, decoded) = TABLE.get(op)?;
    let decode = || Box::new(Signature(OpDef::decode(*body).expect("the op table is valid")));
    Some(decoded.get_or_init(decode))
}

/// The table's own copy of the name, if TensorFlow has the op.
pub fn name(op: &str) -> Option<&'static str> {
    TABLE.get_key_value(op).map(|(&name, _)| name)
}

/// The name of every op that TensorFlow has, in no particular order.
pub fn names() -> impl Iterator<Item = &'static str> {
    TABLE.keys().copied()
}

impl Signature {
    pub fn inputs(&self) -> &[ArgDef] {
        &self.0.input_arg
    }

    pub fn outputs(&self) -> &[ArgDef] {
        &self.0.output_arg
    }

    pub fn is_stateful(&self) -> bool {
        self.0.is_stateful
    }

    pub fn default(&self, attr: &str) -> Option<&Attr> {
        self.0.attr.iter().find(|each| each.name == attr)?.default_value.as_ref()?.value.as_ref()
    }
}

impl Node {
    /// How many tensors `arg` stands for on this node.
    pub fn arg_len(&self, arg: &ArgDef) -> Result<usize> {
        if !arg.type_list_attr.is_empty() {
            return Ok(self.attr::<TypeList>(&arg.type_list_attr)?.len());
        }
        let count = if arg.number_attr.is_empty() { 1 } else { self.attr(&arg.number_attr)? };
        ensure!(
            count <= MAX_ARITY,
            LimitExceeded,
            "`{}` has {count} tensors, past the limit of {MAX_ARITY}",
            arg.name
        );
        Ok(count)
    }

    /// The type of each tensor that `args` stand for on this node.
    pub fn arg_types(&self, args: &[ArgDef]) -> Result<Vec<DataType>> {
        let mut types = Vec::with_capacity(args.len());
        for arg in args {
            if !arg.type_list_attr.is_empty() {
                types.extend(self.attr::<Vec<DataType>>(&arg.type_list_attr)?);
                continue;
            }
            let fixed = arg.type_attr.is_empty();
            let dtype = if fixed { arg.r#type() } else { self.attr(&arg.type_attr)? };
            types.extend(std::iter::repeat_n(dtype, self.arg_len(arg)?));
        }
        Ok(types)
    }

    /// The type of tensor `index` among those that `args` stand for; `None` past the last.
    pub fn arg_type(&self, args: &[ArgDef], mut index: usize) -> Result<Option<DataType>> {
        for arg in args {
            let count = self.arg_len(arg)?;
            if index >= count {
                index -= count;
            } else if !arg.type_list_attr.is_empty() {
                return Ok(self.attr::<TypeList>(&arg.type_list_attr)?.get(index));
            } else if arg.type_attr.is_empty() {
                return Ok(Some(arg.r#type()));
            } else {
                return self.attr(&arg.type_attr).map(Some);
            }
        }
        Ok(None)
    }

    /// The type of each output; `None` for an op that TensorFlow does not have.
    pub fn output_types(&self) -> Result<Option<Vec<DataType>>> {
        self.signature().map(|signature| self.arg_types(signature.outputs())).transpose()
    }
}
