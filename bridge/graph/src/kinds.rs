//! The kinds of node that loading treats specially.

use crate::Node;

impl Node {
    pub(crate) fn is_ref_variable(&self) -> bool {
        matches!(self.op.as_str(), "Variable" | "VariableV2")
    }

    pub(crate) fn is_variable(&self) -> bool {
        self.is_ref_variable()
            || matches!(self.op.as_str(), "VarHandleOp" | "_XlaAotOnlyVarHandleOp")
    }

    /// Whether only a feed or a checkpoint can give this node a value.
    pub(crate) fn is_source(&self) -> bool {
        self.is_variable() || matches!(self.op.as_str(), "Placeholder" | "PlaceholderV2" | "_Arg")
    }

    /// What tells a variable from all others: its container and its shared name.
    pub(crate) fn variable_name(&self) -> String {
        /// TensorFlow's name for a variable that shares with no other.
        const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
        let shared = self.attr("shared_name").ok().filter(|name| !["", ANONYMOUS].contains(name));
        format!("{}:{}", self.attr("container").unwrap_or(""), shared.unwrap_or(&self.name))
    }

    /// Whether the node reads or draws from some state, and changes nothing that a user can see.
    pub(crate) fn only_reads(&self) -> bool {
        const READERS: &[&str] = &[
            "Multinomial",
            "ParameterizedTruncatedNormal",
            "ReadVariableOp",
            "ReadVariableXlaSplitND",
            "ResourceGather",
            "ResourceGatherNd",
            "TPUOrdinalSelector",
            "TruncatedNormal",
            "VarIsInitializedOp",
            "VariableShape",
        ];
        READERS.contains(&self.op.as_str())
            || self.op.starts_with("Random") && !self.op.contains("Queue")
    }

    /// TensorFlow runs every stateful node of a function. These are those for which that matters.
    pub(crate) fn has_side_effect(&self) -> bool {
        self.signature().is_some_and(|signature| signature.is_stateful())
            && !self.is_source()
            && !self.only_reads()
            && self.op != "_Retval"
    }
}
