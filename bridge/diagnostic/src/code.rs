//! The kinds of problem. Their names are public: add to the list, never rename.

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The kind of a [`Diagnostic`](crate::Diagnostic).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $($(#[$doc])* $variant,)*
        }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$variant,)*];

            /// The stable name that messages, JSON and gRPC carry.
            pub fn name(self) -> &'static str {
                match self {
                    $(Code::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    /// A file is missing, damaged or of another format.
    BadFile = "bad-file",
    /// A setting is malformed or contradicts the model.
    BadRequest = "bad-request",
    /// A fetch, feed, signature, function or target that does not exist.
    UnknownName = "unknown-name",
    /// The graph's structure is broken: a missing input, a cycle, a repeated name.
    InvalidGraph = "invalid-graph",
    /// A node's inputs or attributes break the rules of its op.
    InvalidNode = "invalid-node",
    /// A TPU cluster is malformed.
    InvalidCluster = "invalid-cluster",
    /// Compile metadata is malformed or contradicts the graph.
    InvalidMetadata = "invalid-metadata",
    /// The op has no lowering.
    UnsupportedOp = "unsupported-op",
    /// Valid TensorFlow that has no lowering in this form.
    Unsupported = "unsupported",
    /// A shape is not known at compile time.
    UnknownShape = "unknown-shape",
    /// A value that must be known at compile time is not.
    NotConstant = "not-constant",
    /// A list or a dynamic size has no bound.
    Unbounded = "unbounded",
    /// The input is past a stated limit.
    LimitExceeded = "limit-exceeded",
    /// The program needs devices that the target lacks.
    TargetMismatch = "target-mismatch",
    /// The program does not fit the target's memory.
    OutOfMemory = "out-of-memory",
    /// XLA refused the program.
    CompilerRefused = "compiler-refused",
    /// A plugin can't be fetched or loaded.
    PluginUnavailable = "plugin-unavailable",
    /// The server is full. The same request can succeed later.
    Overloaded = "overloaded",
    /// The server can't be reached, or the connection broke.
    Unavailable = "unavailable",
    /// The token is missing or wrong.
    Unauthenticated = "unauthenticated",
    /// A request or a compile ran past its time limit.
    TimedOut = "timed-out",
    /// The process that was lowering or compiling died.
    WorkerCrashed = "worker-crashed",
    /// The cache holds no executable with this key.
    NotCached = "not-cached",
    /// A fault in tpubridge itself.
    Internal = "internal",
}

impl Code {
    pub fn from_name(name: &str) -> Option<Code> {
        Code::ALL.iter().copied().find(|code| code.name() == name)
    }
}
