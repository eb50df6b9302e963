//! Every kind of instruction, with its attributes. The shape rules are in `ops`.

use crate::{
    Channel, Convolution, CustomCall, DotAxes, HostChannel, IndexMap, Literal, Padding,
    ReplicaGroups, Triangular, WindowDim,
};

/// What an instruction does. Its operands, and the computations that it calls, are in XLA's order.
#[derive(Clone, Debug)]
pub enum Operation {
    /// Stands in for the result of an operation that broke its shape rule. No module has one.
    Invalid,
    /// Its integer operand, known to lie in this inclusive range. No module has one.
    Within(i128, i128),
    Parameter,
    Constant(Literal),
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
    /// The bits of the exponent, and of the mantissa.
    ReducePrecision(i32, i32),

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
    /// With the sizes of a slice.
    Gather(Box<IndexMap>, Vec<i64>),
    /// Its operands are some tensors, the indices, and the updates of each tensor.
    Scatter(Box<IndexMap>),
    /// Gives a module's result a run-time size along this axis. Its shape holds the bound.
    SetDimensionSize(usize),

    Dot(Box<DotAxes>, Precision),
    Convolution(Box<Convolution>),
    /// With the lengths of the signal.
    Fft(Fourier, Vec<i64>),
    /// Of the lower triangle.
    Cholesky,
    TriangularSolve(Triangular),

    /// Calls a function of scalars on each element.
    Map,
    Reduce(Vec<usize>),
    ReduceWindow(Vec<WindowDim>),
    SelectAndScatter(Vec<WindowDim>),
    Sort {
        axis: usize,
        stable: bool,
    },
    /// The largest.
    TopK(i64),

    Tuple,
    Element(usize),
    /// Calls its body, and its condition.
    While,
    Conditional,
    OptimizationBarrier,
    CustomCall(Box<CustomCall>),
    RngUniform,
    RngNormal,
    RngBits(RngAlgorithm),

    ReplicaId,
    PartitionId,
    AllReduce(ReplicaGroups, Channel),
    AllGather(ReplicaGroups, usize, Channel),
    ReduceScatter(ReplicaGroups, usize, Channel),
    AllToAll(ReplicaGroups, usize, Channel),
    CollectiveBroadcast(ReplicaGroups, Channel),
    /// Each source, with its target.
    CollectivePermute(Vec<[i64; 2]>, Channel),

    AfterAll,
    Infeed,
    Outfeed,
    Send(HostChannel),
    SendDone(HostChannel),
    Recv(HostChannel),
    RecvDone(HostChannel),
}

impl Operation {
    /// Whether its computations may use outer values, which are not among its operands.
    pub(crate) fn is_control_flow(&self) -> bool {
        matches!(self, Operation::While | Operation::Conditional)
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
        LeadingZeros "count-leading-zeros", Real "real", Imag "imag", Cbrt "cbrt",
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

opcodes! {
    /// How finely a TPU's matrix unit multiplies.
    Precision { Default "DEFAULT", High "HIGH", Highest "HIGHEST", }
}

opcodes! {
    /// Forward or inverse, of a complex signal or a real one.
    Fourier { Fft "FFT", Ifft "IFFT", Rfft "RFFT", Irfft "IRFFT", }
}

opcodes! {
    /// A counter-based generator. The default is the device's own.
    RngAlgorithm { Default "DEFAULT", ThreeFry "THREE_FRY", Philox "PHILOX", }
}

opcodes! {
    /// What is done to a triangular matrix before it is solved for.
    Transpose { None "NO_TRANSPOSE", Plain "TRANSPOSE", Adjoint "ADJOINT", }
}
