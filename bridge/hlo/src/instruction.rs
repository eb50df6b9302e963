//! What the builder stores for each instruction.

use std::cell::Cell;

use tpubridge_proto::xla::HloInstructionProto;

use crate::{Computation, Id, Literal, Padding, Region, Shape};

pub(crate) struct Instruction {
    pub op: Op,
    pub shape: Shape,
    pub operands: Vec<Id>,
    pub region: Region,
    pub origin: u32,
    /// For a loop's parameter that turned out never to change: the outer value that it is.
    pub replacement: Cell<Option<Id>>,
}

pub(crate) enum Op {
    /// Stands in for the result of an operation that broke its shape rule.
    Invalid,
    Parameter,
    Constant(Literal),
    /// Its integer operand, known to lie in this inclusive range. Emits nothing.
    Within(i128, i128),
    Iota(usize),
    Unary(Unary),
    Binary(Binary),
    Compare {
        direction: Direction,
        total_order: bool,
    },
    Select,
    Convert,
    Bitcast,
    Reshape,
    Broadcast(Vec<usize>),
    Transpose(Vec<usize>),
    Reverse(Vec<usize>),
    /// Start, limit and stride.
    Slice(Vec<[i64; 3]>),
    Pad(Vec<Padding>),
    Concatenate(usize),
    DynamicSlice,
    DynamicUpdateSlice,
    Reduce(Vec<usize>, Computation),
    Tuple,
    Element(usize),
    While {
        condition: Computation,
        body: Computation,
    },
    Conditional(Vec<Computation>),
    /// Any other instruction, with its opcode and attributes as XLA spells them.
    Other(Box<HloInstructionProto>, Vec<Computation>),
}

impl Op {
    /// In the order of `called_computation_ids`.
    pub fn computations(&self) -> Vec<Computation> {
        match self {
            Op::Reduce(_, reducer) => vec![*reducer],
            Op::While { condition, body } => vec![*body, *condition],
            Op::Conditional(called) | Op::Other(_, called) => called.clone(),
            _ => Vec::new(),
        }
    }
}

macro_rules! opcodes {
    ($(#[$doc:meta])* $kind:ident { $($variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $kind {
            $($variant,)*
        }

        impl $kind {
            pub const ALL: &[$kind] = &[$($kind::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $($kind::$variant => $name,)* }
            }
        }
    };
}

opcodes! {
    /// Elementwise instructions of one operand.
    Unary {
        Abs "abs", Negate "negate", Sign "sign", Floor "floor", Ceil "ceil",
        RoundEven "round-nearest-even", RoundAway "round-nearest-afz",
        Exp "exponential", Expm1 "exponential-minus-one", Log "log", Log1p "log-plus-one",
        Logistic "logistic", Sqrt "sqrt", Rsqrt "rsqrt", Sin "sine", Cos "cosine", Tan "tan",
        Tanh "tanh", Erf "erf", IsFinite "is-finite", Not "not", PopulationCount "popcnt",
        LeadingZeros "count-leading-zeros", Real "real", Imag "imag",
    }
}

opcodes! {
    /// Elementwise instructions of two operands.
    Binary {
        Add "add", Subtract "subtract", Multiply "multiply", Divide "divide",
        Remainder "remainder", Maximum "maximum", Minimum "minimum", Power "power", Atan2 "atan2",
        And "and", Or "or", Xor "xor", ShiftLeft "shift-left",
        ShiftRightLogical "shift-right-logical", ShiftRightArithmetic "shift-right-arithmetic",
        Complex "complex",
    }
}

opcodes! {
    /// The relation that `compare` tests.
    Direction { Eq "EQ", Ne "NE", Lt "LT", Le "LE", Gt "GT", Ge "GE", }
}
