//! From a binary GraphDef to HLO.
//!
//! Changing bytes at random mostly breaks the protobuf, so most mutations change one thing about
//! one node instead.
#![no_main]

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use prost::Message;
use tpubridge_diagnostic::Code;
use tpubridge_graph::Attr;
use tpubridge_proto::tensorflow::{GraphDef, NodeDef, TensorShapeProto};

fuzz_target!(|graph: &[u8]| {
    if let Err(problems) = tpubridge_driver::lower(&tpubridge_fuzz::request(graph)) {
        // The driver turns a panic into this code.
        assert!(problems.0.iter().all(|each| each.code() != Code::Internal), "{problems}");
        tpubridge_fuzz::assert_printable(&problems);
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    let graph = GraphDef::decode(&data[..size]).ok().filter(|_| rng.u8(..8) > 0);
    let mutated = graph.and_then(|mut graph| {
        let functions = graph.library.iter_mut().flat_map(|library| &mut library.function);
        let bodies: Vec<_> = functions.map(|f| &mut f.node_def).chain([&mut graph.node]).collect();
        mutate(rng.choice(bodies)?, &mut rng)?;
        Some(graph.encode_to_vec()).filter(|bytes| bytes.len() <= max_size)
    });
    let Some(bytes) = mutated else { return fuzzer_mutate(data, size, max_size) };
    data[..bytes.len()].copy_from_slice(&bytes);
    bytes.len()
});

fn mutate(nodes: &mut [NodeDef], rng: &mut Rng) -> Option<()> {
    let inputs: Vec<String> = nodes.iter().flat_map(|node| node.input.clone()).collect();
    let node = rng.choice(nodes)?;
    match rng.u8(..8) {
        0 => node.op = rng.choice(tpubridge_driver::ops())?.name.to_owned(),
        1 => *rng.choice(&mut node.input)? = rng.choice(inputs)?,
        _ => match rng.choice(&mut node.attr)?.value.as_mut()?.value.as_mut()? {
            Attr::I(value) => *value = number(rng),
            Attr::B(value) => *value ^= true,
            Attr::F(value) => *value = rng.choice([0.0, -1.0, f32::INFINITY, f32::NAN])?,
            Attr::Type(value) => *value = rng.i32(1..24),
            Attr::Shape(shape) => reshape(shape, rng)?,
            Attr::List(list) if rng.bool() => *rng.choice(&mut list.i)? = number(rng),
            Attr::List(list) => list.i.resize(rng.usize(..7), 1),
            Attr::Tensor(tensor) => {
                // Listed values, unlike raw bytes, fit any shape that is large enough.
                let words = std::mem::take(&mut tensor.tensor_content);
                let words = words.as_chunks().0.iter().map(|&word| i32::from_le_bytes(word));
                tensor.int_val.extend(words.take(16));
                match rng.bool() {
                    true => reshape(tensor.tensor_shape.as_mut()?, rng)?,
                    false => *rng.choice(&mut tensor.int_val)? = number(rng) as i32,
                }
            }
            _ => return None,
        },
    }
    Some(())
}

fn reshape(shape: &mut TensorShapeProto, rng: &mut Rng) -> Option<()> {
    match rng.u8(..4) {
        0 => _ = shape.dim.pop(),
        1 => shape.dim.push(Default::default()),
        _ => rng.choice(&mut shape.dim)?.size = number(rng),
    }
    Some(())
}

fn number(rng: &mut Rng) -> i64 {
    let extremes = [1 << 20, i32::MAX.into(), i32::MIN.into(), 1 << 40, i64::MAX, i64::MIN];
    rng.choice(extremes).filter(|_| rng.u8(..4) == 0).unwrap_or(rng.i64(-3..9))
}
