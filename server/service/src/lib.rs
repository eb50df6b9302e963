//! The gRPC service: admission, the cache and the worker pool.
