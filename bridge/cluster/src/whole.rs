//! A graph with no cluster marks is one cluster.

use tpubridge_graph::{Function, Node, Program};

use crate::{Arg, Cluster, LAUNCH, Plan};

pub fn one_cluster(mut program: Program) -> Plan {
    let body = std::mem::take(&mut program.entry);
    let mut host = Function { name: body.name.clone(), ..Function::default() };
    host.params = body.params.iter().map(|&id| host.graph.add(body.graph[id].clone())).collect();

    let operands = host.params.iter().map(|param| param.output(0)).collect();
    let mut launch = Node::new("cluster", LAUNCH, operands);
    launch.attrs.set_int("cluster", 0);
    let launch = host.graph.add(launch);
    host.results = (0..body.results.len()).map(|index| launch.output(index)).collect();
    host.effects = vec![launch];

    let args = program.inputs.iter().map(|input| Arg {
        name: input.name.clone(),
        per_replica: false,
        guaranteed_constant: false,
    });
    let cluster = Cluster {
        name: "cluster".to_owned(),
        body,
        num_replicas: 1,
        num_cores_per_replica: 1,
        args: args.collect(),
        result_names: program.output_names.clone(),
    };
    Plan { host: Program { entry: host, ..program }, clusters: vec![cluster] }
}
