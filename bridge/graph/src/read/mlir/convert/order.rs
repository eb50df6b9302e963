//! Turns the order of ops in a block into control edges.
//!
//! Accesses are ordered only where they may conflict. One chain through them all could tie a host
//! op between two ops of a cluster, which would be a cycle.

use std::collections::BTreeMap;

/// Stands for all state that no handle names: logs, queues, collectives.
pub const WORLD: &str = "";

#[derive(Default)]
pub struct Order {
    /// What every access waits for.
    barrier: Option<String>,
    by_root: BTreeMap<String, Accesses>,
}

#[derive(Default)]
struct Accesses {
    write: Option<String>,
    reads_since: Vec<String>,
}

impl Order {
    pub fn after(barrier: Option<String>) -> Order {
        Order { barrier, by_root: BTreeMap::new() }
    }

    /// Records that `node` touches the variables `roots`, or unknown ones, and returns the nodes
    /// that it must wait for.
    pub fn access(&mut self, node: &str, roots: Option<Vec<String>>, writes: bool) -> Vec<String> {
        let Some(mut roots) = roots else {
            return std::mem::replace(self, Order::after(Some(node.to_owned()))).all();
        };
        roots.sort();
        roots.dedup();
        let mut waits = Vec::from_iter(self.barrier.clone());
        for root in roots {
            let accesses = self.by_root.entry(root).or_default();
            waits.extend(accesses.write.clone());
            if writes {
                waits.append(&mut accesses.reads_since);
                accesses.write = Some(node.to_owned());
            } else {
                accesses.reads_since.push(node.to_owned());
            }
        }
        waits
    }

    /// The nodes whose end is the end of every access.
    pub fn all(self) -> Vec<String> {
        let accesses = self
            .by_root
            .into_values()
            .flat_map(|each| each.write.into_iter().chain(each.reads_since));
        self.barrier.into_iter().chain(accesses).collect()
    }

    /// The nodes whose end is the end of every write.
    pub fn writes(&self) -> Vec<String> {
        self.barrier
            .iter()
            .chain(self.by_root.values().flat_map(|each| &each.write))
            .cloned()
            .collect()
    }
}
