//! Ops that combine or exchange values between replicas, or between the cores of one.

use rustc_hash::FxHashSet;
use tpubridge_diagnostic::{Result, Setting, ensure, error, help};
use tpubridge_hlo::{Binary, Channel, ReplicaGroups, Tensor};
use tpubridge_mlir::Operation;

use super::reductions::promoted;
use super::sharding::core_count;
use super::step::Step;
use super::walk::Importer;

impl<'m, 'b> Importer<'m, 'b> {
    pub fn collective(
        &mut self,
        op: &'m Operation,
        step: Step<'_, 'b>,
    ) -> Result<Option<Vec<Tensor<'b>>>> {
        match step.name {
            "replica_id" => return Ok(Some(vec![self.hlo.replica_id()])),
            "partition_id" => {
                self.require_cores()?;
                return Ok(Some(vec![self.hlo.partition_id().placed(self.all_manual())]));
            }
            "all_gather"
            | "all_reduce"
            | "all_to_all"
            | "collective_broadcast"
            | "collective_permute"
            | "cross-replica-sum"
            | "reduce_scatter" => {}
            _ => return Ok(None),
        }
        let mut results = Vec::new();
        for &operand in step.operands {
            let result = self.exchange(op, step, self.as_manual(operand))?;
            results.push(self.as_manual(result));
        }
        Ok(Some(results))
    }

    fn exchange(
        &mut self,
        op: &'m Operation,
        step: Step<'_, 'b>,
        x: Tensor<'b>,
    ) -> Result<Tensor<'b>> {
        let (replicas, cores) = (self.call.replicas, self.call.cores);
        let has_channel = step.integer("channel_id") > 0;
        let spans_both = matches!(step.name, "all_gather" | "all_reduce" | "reduce_scatter");
        let mut global_ids = step.attributes.is_set("use_global_device_ids");
        require!(has_channel || !global_ids, "`use_global_device_ids` needs a channel");
        if has_channel {
            self.require_cores()?;
        }
        let members = match (has_channel, spans_both) {
            (true, false) => cores,
            _ if global_ids => replicas * cores,
            _ => replicas,
        };
        let id = if has_channel && cores > 1 { self.surroundings.new_channel() } else { 0 };
        let is_alone = has_channel && !spans_both && cores == 1;
        if step.name == "collective_permute" {
            let pairs = pairs(step, members)?;
            let channel = Channel { id, global_ids: false };
            return Ok(if is_alone && !pairs.is_empty() {
                x
            } else {
                x.collective_permute(&pairs, channel)
            });
        }
        let mut groups = groups(step, members)?;
        if id > 0 && spans_both && !global_ids {
            let has_order = step.name == "all_reduce" || groups.size == 1;
            ensure!(
                has_order,
                Unsupported,
                "across both replicas and cores, the op needs `use_global_device_ids`"
            );
            let devices = |&replica: &i64| replica * cores as i64..(replica + 1) * cores as i64;
            let replicas = groups.replicas.iter().flat_map(devices).collect();
            (groups, global_ids) = (ReplicaGroups { replicas, size: groups.size * cores }, true);
        }
        let channel = Channel { id, global_ids: global_ids && id > 0 };
        Ok(match (step.name, op.regions.first()) {
            _ if is_alone => x,
            ("all_reduce", Some(fold)) => {
                promoted(&[x], fold)?[0].all_reduce(&groups, channel, self.scalar_region(fold)?)
            }
            ("reduce_scatter", Some(fold)) => {
                let axis = step.axis("scatter_dimension");
                promoted(&[x], fold)?[0].reduce_scatter(
                    &groups,
                    axis,
                    channel,
                    self.scalar_region(fold)?,
                )
            }
            ("all_gather", _) => x.all_gather(&groups, step.axis("all_gather_dim"), channel),
            ("all_to_all", _) => {
                let (count, size) = (step.integer("split_count"), groups.size as i64);
                require!(count == size, "`split_count` is {count}, but a group has {size} members");
                x.all_to_all(
                    &groups,
                    [step.axis("split_dimension"), step.axis("concat_dimension")],
                    channel,
                )
            }
            ("collective_broadcast", _) => x.collective_broadcast(&groups, channel),
            _ => x.all_reduce(&groups, channel, self.hlo.reducer(Binary::Add, x.dtype())),
        })
    }

    /// Code that each core runs on its own is right only for the number that it was written for.
    pub fn require_cores(&self) -> Result<()> {
        let cores = self.call.cores;
        match *self.written_for.get_or_init(|| core_count(self.module)) {
            Some(wanted) if wanted != cores as i64 => Err(error!(
                InvalidCluster,
                "the module is written for {wanted} cores, but its cluster has {cores}"
            )
            .help(help![
                "call it in a cluster of that size, or set `num_cores_per_replica` in ",
                Setting::Metadata
            ])),
            _ => Ok(()),
        }
    }
}

/// No groups stand for one of all members.
fn groups(step: Step, members: usize) -> Result<ReplicaGroups> {
    let mut rows = step.rows("replica_groups");
    if rows.iter().all(Vec::is_empty) {
        rows = vec![(0..members as i64).collect()];
    }
    let groups = ReplicaGroups { replicas: rows.concat(), size: rows[0].len() };
    let mut sorted = groups.replicas.clone();
    sorted.sort_unstable();
    if !sorted.into_iter().eq(0..members as i64) || rows.iter().any(|row| row.len() != groups.size)
    {
        rows.truncate(16);
        return Err(error!(
            InvalidNode,
            "`replica_groups` is {rows:?}, but {members} devices take part"
        )
        .help("name each of them once, in groups of one size"));
    }
    Ok(groups)
}

fn pairs(step: Step, members: usize) -> Result<Vec<[i64; 2]>> {
    let (mut pairs, mut seen) = (Vec::new(), FxHashSet::default());
    for row in step.rows("source_target_pairs") {
        let mut ends = row.iter().enumerate();
        let is_new =
            ends.all(|(side, &id)| (0..members as i64).contains(&id) && seen.insert((side, id)));
        require!(
            row.len() == 2 && is_new,
            "{row:?} is not a new source and a new target among {members} devices"
        );
        pairs.push([row[0], row[1]]);
    }
    Ok(pairs)
}
