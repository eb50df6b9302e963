//! Clusters as a user sees them: a small graph goes in, and its description or errors come out.

mod forming;
mod graph;
mod host_work;
mod metadata;
mod refusals;
mod sharding;
