//! Lowers TensorFlow ops to HLO.

mod device;

pub use device::Device;
