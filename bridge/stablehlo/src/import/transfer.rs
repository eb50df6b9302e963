//! Exchanges with the host. With several cores, the first makes them.

use tpubridge_diagnostic::{Result, ensure};
use tpubridge_hlo::{HostChannel, OpSharding, Shape, Tensor};

use super::Transfer;
use super::entry::flatten;
use super::sharding::on_core;
use super::step::Step;
use super::types::shape_of;
use super::walk::Importer;

impl<'b> Importer<'_, 'b> {
    pub fn transfer(&mut self, step: Step<'_, 'b>) -> Result<Option<Vec<Tensor<'b>>>> {
        let kind = match step.name {
            "infeed" => Transfer::Infeed,
            "outfeed" => Transfer::Outfeed,
            "send" => Transfer::Send,
            "recv" => Transfer::Receive,
            _ => return Ok(None),
        };
        let token = step.operands.split_last();
        require!(
            token.is_some() && !step.op.result_types.is_empty(),
            "the op must take and return a token"
        );
        let Some((&token, sent)) = token else { return Ok(None) };
        let received = &step.op.result_types[..step.op.result_types.len() - 1];
        let received = received.iter().map(shape_of).collect::<Result<Vec<Shape>>>()?;
        let has_config =
            ["infeed_config", "outfeed_config"].iter().any(|name| !step.word(name).is_empty());
        ensure!(!has_config, Unsupported, "a queue's configuration is not supported");

        let is_queue = matches!(kind, Transfer::Infeed | Transfer::Outfeed);
        let with_host = is_queue || step.attributes.is_set("is_host_transfer");
        ensure!(
            with_host,
            Unsupported,
            "devices can't send to each other: use `collective_permute`"
        );
        let id = if is_queue { 0 } else { self.surroundings.new_channel() };
        let channel = HostChannel { id, attributes: step.frontend_attributes().collect() };
        let (token, data) = match (kind, sent, &received[..]) {
            (Transfer::Infeed, ..) => {
                let [token, data] =
                    token.infeed(Shape::Tuple(received.clone()), self.leaves(received.len()));
                (token, data.elements(received.len()))
            }
            (Transfer::Outfeed, ..) => {
                (token.outfeed(self.hlo.tuple(sent), self.leaves(sent.len())), Vec::new())
            }
            (Transfer::Send, &[only], _) => {
                (token.send(only, channel, Some(on_core(0))), Vec::new())
            }
            (Transfer::Receive, _, [only]) => {
                let [token, data] = token.receive(only, channel, Some(on_core(0)));
                (token, vec![data])
            }
            _ => tpubridge_diagnostic::bail!(
                Unsupported,
                "a transfer with the host must hold one tensor"
            ),
        };
        let tensors: Vec<Tensor> = sent.iter().chain(&data).copied().flat_map(flatten).collect();
        let key = step.frontend("_xla_host_transfer_rendezvous").unwrap_or_default();
        self.surroundings.transfer(kind, key, id, &tensors)?;
        self.keep_effect(token)?;
        Ok(Some([data, vec![token]].concat()))
    }

    /// The shardings of `count` tensors on a queue, and of its token.
    fn leaves(&self, count: usize) -> Vec<OpSharding> {
        vec![on_core(0); if self.call.cores > 1 { count + 1 } else { 0 }]
    }
}
