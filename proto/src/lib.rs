//! Message types generated from `schemas/`. The gRPC stubs are a crate of their own, so the
//! compiler builds without tonic.

#![allow(clippy::large_enum_variant, clippy::doc_lazy_continuation)]

pub mod names;
pub mod wire;

/// The parts of TensorFlow's file formats that the bridge reads.
pub mod tensorflow {
    include!(concat!(env!("OUT_DIR"), "/tensorflow.rs"));

    pub mod tf2xla {
        include!(concat!(env!("OUT_DIR"), "/tensorflow.tf2xla.rs"));
    }

    pub mod tpu {
        include!(concat!(env!("OUT_DIR"), "/tensorflow.tpu.rs"));
    }
}

/// The parts of XLA's formats that the bridge writes.
pub mod xla {
    include!(concat!(env!("OUT_DIR"), "/xla.rs"));
}

/// The public API, `tpubridge.v1`.
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/tpubridge.v1.rs"));
}

/// The format of bundles.
pub mod bundle {
    pub mod v1 {
        include!(concat!(env!("OUT_DIR"), "/tpubridge.bundle.v1.rs"));
    }
}

/// A serialized `FileDescriptorSet` of every schema, for reflection and text formats.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The same for our own packages alone and without comments, which is much quicker to load.
pub const API_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/api.bin"));
