//! The lowerings, a module for each family of ops.

pub mod array;
pub mod flow;
pub mod image;
pub mod linalg;
pub mod math;
pub mod nn;
pub mod quantize;
pub mod random;
pub mod state;
pub mod tpu;
pub mod xla;

use crate::registry::Registry;

pub fn registry() -> Registry {
    let mut ops = Registry::default();
    array::register(&mut ops);
    flow::register(&mut ops);
    image::register(&mut ops);
    linalg::register(&mut ops);
    math::register(&mut ops);
    nn::register(&mut ops);
    quantize::register(&mut ops);
    random::register(&mut ops);
    state::register(&mut ops);
    tpu::register(&mut ops);
    xla::register(&mut ops);
    ops
}
