//! The service, as real server processes with real workers and plugins, over real connections.
//!
//! No test depends on how long a compile takes. To catch one in the middle, a test pauses the
//! worker's process. The ignored tests are the benchmark in `load`, and `cluster`, which
//! `.ci/cluster` runs.

mod api;
mod cache;
mod cluster;
mod graphs;
mod limits;
mod load;
mod observability;
mod security;
mod server;
mod sharing;
mod storage;
mod workers;
