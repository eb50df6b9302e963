//! Writes graphs in a line for each node, lowers them, and prints the result.
//!
//! ```text
//! x = f32[2,3]                      an input; also `variable[2,3]` and `string[2]`
//! @c = 2x4 allow_soft_placement     the metadata of cluster `c`, with 2 replicas of 4 cores
//! y = Tanh(x, ^other) @c !host      a node in `c`, here marked for outside compilation
//! z = AsString(y) T=float           attributes; `T` is float and `N` is counted unless given
//! s = XlaSharding(y) @c tiles=2,1   a sharding, with the cores in order
//! ```

use std::fmt::Write;

use prost::Message;
use tpubridge_graph::{Attr, Attrs, DataType, PartialShape, signature};
use tpubridge_proto::tensorflow::attr_value::ListValue;
use tpubridge_proto::tensorflow::{GraphDef, NodeDef, VersionDef};
use tpubridge_proto::v1;
use tpubridge_proto::xla::{OpSharding, op_sharding};

fn numbers(list: &str) -> Vec<i64> {
    list.split(',').filter(|item| !item.is_empty()).map(|item| item.parse().unwrap()).collect()
}

pub fn tiles(grid: &[i64]) -> OpSharding {
    OpSharding {
        r#type: op_sharding::Type::Other.into(),
        tile_assignment_dimensions: grid.to_vec(),
        tile_assignment_devices: (0..grid.iter().product()).collect(),
        ..OpSharding::default()
    }
}

fn set(attrs: &mut Attrs, word: &str) {
    let (key, value) = word.split_once('=').unwrap_or((word, "true"));
    let dtype = DataType::from_str_name(&format!("DT_{}", value.to_uppercase()));
    match (key, value, dtype) {
        ("!host", ..) => attrs.set_string("_xla_outside_compilation", "0"),
        ("tiles", ..) => attrs.set_string("_XlaSharding", tiles(&numbers(value)).encode_to_vec()),
        _ if key.starts_with('@') => attrs.set_string("_tpu_replicate", &key[1..]),
        (_, "true" | "false", _) => attrs.set(key, Attr::B(value == "true")),
        (.., Some(dtype)) => attrs.set_type(key, dtype),
        _ if value.contains(',') => {
            attrs.set(
                key,
                Attr::List(Box::new(ListValue { i: numbers(value), ..Default::default() })),
            );
        }
        _ => attrs.set_int(key, value.parse().unwrap()),
    }
}

fn node(line: &str) -> NodeDef {
    let (name, rest) = line.trim().split_once(" = ").unwrap();
    let (mut attrs, mut def) =
        (Attrs::default(), NodeDef { name: name.into(), ..Default::default() });
    let words = if let Some(cluster) = name.strip_prefix('@') {
        let (counts, words) = rest.split_once(' ').unwrap_or((rest, ""));
        let (replicas, cores) = counts.split_once('x').unwrap();
        (def.name, def.op) = (format!("{cluster}_metadata"), "TPUReplicateMetadata".into());
        format!(
            "{name} num_replicas={replicas} num_cores_per_replica={cores} use_spmd_for_xla_partitioning {words}"
        )
    } else if let Some((op, rest)) = rest.split_once('(') {
        let (inputs, words) = rest.split_once(')').unwrap();
        def.op = op.into();
        def.input = inputs.split(", ").filter(|input| !input.is_empty()).map(Into::into).collect();
        let count = def.input.iter().filter(|input| !input.starts_with('^')).count();
        let own = signature::lookup(op).map_or(&[][..], |signature| &signature.0.attr);
        let usual = own.iter().filter_map(|attr| match attr.name.as_str() {
            name @ ("T" | "dtype") => Some(format!("{name}=float ")),
            "N" => Some(format!("N={count} ")),
            _ => None,
        });
        let pin = words.split(' ').find_map(|word| word.strip_prefix('@'));
        def.input.extend(pin.map(|cluster| format!("^{cluster}_metadata")));
        usual.collect::<String>() + words
    } else {
        let (kind, dims) = rest.trim_end_matches(']').split_once('[').unwrap();
        attrs.set("shape", Attr::Shape(PartialShape(Some(numbers(dims))).to_proto()));
        def.op = if kind == "variable" { "VarHandleOp" } else { "Placeholder" }.into();
        if kind == "variable" {
            attrs.set_string("shared_name", name);
        }
        format!("dtype={}", if kind == "string" { kind } else { "float" })
    };
    words.split_whitespace().for_each(|word| set(&mut attrs, word));
    NodeDef { attr: attrs.0, ..def }
}

/// A request for `fetches`, of which those that start with `^` are controls.
pub fn request(graph: &str, fetches: &[&str]) -> v1::Program {
    let node = graph.lines().filter(|line| !line.trim().is_empty()).map(node).collect();
    let versions = Some(VersionDef { producer: 2000, ..Default::default() });
    let content = GraphDef { node, versions, ..Default::default() }.encode_to_vec().into();
    let (controls, fetches): (Vec<&str>, Vec<&str>) =
        fetches.iter().partition(|f| f.starts_with('^'));
    v1::Program {
        model: Some(v1::File { name: "graph.pb".into(), content }),
        fetches: fetches.into_iter().map(Into::into).collect(),
        controls: controls.into_iter().map(|name| name[1..].into()).collect(),
        ..Default::default()
    }
}

pub fn lower(graph: &str, fetches: &[&str]) -> String {
    describe(&request(graph, fetches))
}

/// The clusters and the host graph, or the errors.
pub fn describe(request: &v1::Program) -> String {
    let lowered = match tpubridge_driver::lower(request) {
        Ok(lowered) => lowered,
        Err(problems) => return problems.to_string(),
    };
    let mut text = String::new();
    for cluster in &lowered.clusters {
        describe_cluster(cluster, &mut text).unwrap();
    }
    let host = GraphDef::decode(lowered.host.unwrap().graph_def).unwrap();
    let work = host.node.iter().filter(|node| !node.input.is_empty());
    for NodeDef { name, op, input, .. } in work {
        let inputs: Vec<&str> =
            input.iter().map(|x| &x[..]).filter(|x| !x.ends_with("_key")).collect();
        writeln!(text, "host: {name} = {op}({})", inputs.join(", ")).unwrap();
    }
    text
}

fn describe_cluster(cluster: &v1::Cluster, text: &mut String) -> std::fmt::Result {
    let (replicas, cores) = (cluster.num_replicas, cluster.num_cores_per_replica);
    let tensor = |stated: &Option<v1::TensorType>, sharding: &Option<v1::Sharding>| {
        let (shape, own) = (&stated.as_ref().unwrap().shape, sharding.as_ref().unwrap());
        match cores {
            1 => format!("{shape:?}"),
            _ => format!("{shape:?} {} as {:?}", own.text, own.core_shape),
        }
    };
    writeln!(text, "{}: {replicas}x{cores}", cluster.name)?;
    for arg in &cluster.args {
        let kind = arg.kind().as_str_name().trim_start_matches("ARGUMENT_KIND_").to_lowercase();
        write!(text, "  {kind} {} {}", arg.name, tensor(&arg.r#type, &arg.sharding))?;
        write!(text, " from {}", arg.host_tensors.join(" "))?;
        text.extend((arg.same_across_replicas && replicas > 1).then_some(", the same"));
        text.extend(arg.aliased_output.map(|output| format!(", output {output}")));
        text.push('\n');
    }
    for result in &cluster.results {
        let (name, to) = (&result.name, result.host_tensors.join(" "));
        writeln!(text, "  result {name} {} to {to}", tensor(&result.r#type, &result.sharding))?;
    }
    for v1::HostOp { name, position, reason, .. } in &cluster.host_ops {
        writeln!(text, "  {position} {name}: {reason}")?;
    }
    for call in &cluster.host_transfers {
        let (args, results) = (call.function_args.join(", "), call.function_results.join(", "));
        let line = format!("  {} {}({args}) -> {results}", call.kind, call.function);
        writeln!(text, "{}", line.replace("host_compute_channel_", ""))?;
    }
    for (name, operand) in &cluster.host_operands {
        writeln!(text, "  {name} is {}", operand.tensors.join(" "))?;
    }
    Ok(())
}
