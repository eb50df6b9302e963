//! The gRPC stubs of tpubridge.v1.
