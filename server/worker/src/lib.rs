//! The process that lowers and compiles for the service.
