//! Parts the functions that both the host and the device call, so that only the device's change.

use rustc_hash::{FxHashMap, FxHashSet};
use tpubridge_cluster::{HOST_CALL, Plan, nodes_within, reachable};
use tpubridge_graph::Function;

/// Points the host at its own copy of each function in `on_device`. The device keeps the originals,
/// whose names are in its HLO.
pub fn copy_for_host(plan: &mut Plan, on_device: &FxHashSet<String>) {
    let (entry, library) = (&plan.host.entry, &plan.host.library);
    let host_calls = nodes_within(library, &plan.bodies());
    let host_calls = host_calls.into_iter().filter(|node| node.op == HOST_CALL);
    // `SymbolicGradient` runs these, though it names only the function that each belongs to.
    let gradients = library.gradients.values().filter_map(|name| library.functions.get(name));
    let nodes = gradients.chain([entry]).flat_map(|function| &function.graph.nodes);
    let on_host = reachable(library, nodes.chain(host_calls), |_| true);
    let shared = on_host.into_iter().filter(|&name| on_device.contains(name));

    let mut copies = FxHashMap::default();
    for name in shared.map(str::to_owned).collect::<Vec<_>>() {
        let library = &mut plan.host.library;
        let copy = Function { name: format!("host_{name}"), ..library.functions[&name].clone() };
        let copy = library.add(copy);
        let gradient = library.gradients.get(&name).cloned();
        library.gradients.extend(gradient.map(|gradient| (copy.clone(), gradient)));
        copies.insert(name, copy);
    }
    let library = plan.host.library.functions.iter_mut();
    let others = library.filter(|(name, _)| !on_device.contains(*name)).map(|(_, each)| each);
    let nodes = others.chain([&mut plan.host.entry]).flat_map(|each| &mut each.graph.nodes);
    for name in nodes.flat_map(|node| node.attrs.function_names_mut()) {
        copies.get(name).into_iter().for_each(|copy| name.clone_from(copy));
    }
}
