//! What lasts from call to call: variables, tables and assets.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytes::Bytes;
use prost::Message;
use tpubridge_diagnostic::{Diagnostics, Result, error};
use tpubridge_graph::{Checkpoint, DataType, Input, InputKind, decode_tensor, encode_tensor};
use tpubridge_lower::{Array, Held};
use tpubridge_proto::bundle::v1::{HostState, Table};
use tpubridge_proto::tensorflow::TensorProto;
use tpubridge_proto::v1;
use tpubridge_tensor::{HostTensor, Strings};

use crate::kernels::{Resources, zeros};
use crate::{Program, lock};

/// Each value, and which of its copies is the first replica's.
pub(crate) type Values = HashMap<String, (Held, usize)>;

/// Numbers move to the devices when they are first used there, and stay.
#[derive(Default)]
pub struct State {
    values: RwLock<Values>,
    pub(crate) resources: Resources,
    is_set_up: AtomicBool,
}

impl State {
    pub(crate) fn values(&self) -> RwLockReadGuard<'_, Values> {
        self.values.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn values_mut(&self) -> RwLockWriteGuard<'_, Values> {
        self.values.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.values().contains_key(name)
    }

    /// Sets a variable on every replica, or the value that an input has when a call gives none.
    pub fn set(&self, name: &str, value: HostTensor) {
        let held = match value {
            HostTensor::Numbers(numbers) => Held::Numbers(vec![Array::resident(numbers)]),
            HostTensor::Strings(strings) => Held::Strings(strings),
        };
        self.values_mut().insert(name.to_owned(), (held, 0));
    }

    /// The inverse of [`copies`](State::copies).
    pub fn set_copies(&self, name: &str, mut copies: Vec<HostTensor>) {
        let numbers = copies.iter().map(|copy| copy.numbers().cloned().map(Array::resident));
        match numbers.collect::<Option<Vec<_>>>().filter(|all| all.len() > 1) {
            Some(all) => _ = self.values_mut().insert(name.to_owned(), (Held::Numbers(all), 0)),
            None => copies.pop().into_iter().for_each(|only| self.set(name, only)),
        }
    }

    /// The value on the first replica.
    pub fn get(&self, name: &str) -> Result<Option<HostTensor>> {
        Ok(match self.values().get(name) {
            Some((Held::Numbers(copies), first)) => Some(copies[*first].to_literal()?.into()),
            Some((Held::Strings(strings), _)) => Some(strings.clone().into()),
            _ => None,
        })
    }

    /// The value on each device, for a variable whose replicas update copies of their own. Any other
    /// has one.
    pub fn copies(&self, name: &str) -> Result<Vec<HostTensor>> {
        if let Some((Held::Numbers(copies), _)) = self.values().get(name) {
            return copies.iter().map(|copy| Ok(copy.to_literal()?.into())).collect();
        }
        Ok(self.get(name)?.into_iter().collect())
    }

    /// Adds what `program` needs and the state lacks, from `model`: variables from its checkpoint,
    /// and tables from there and from its initializers. The model must be a file on this machine.
    pub fn restore(&self, model: &v1::Program, program: &Program) -> Result<(), Diagnostics> {
        let checkpoint = Checkpoint::of(model);
        let lacking = self.read_variables(&checkpoint, program)?;
        if !lacking.is_empty() || program.needs_setup() {
            self.set_up(model, program)?;
        }
        Ok(())
    }

    /// Returns the variables that the checkpoint lacks too.
    fn read_variables<'a>(
        &self,
        checkpoint: &Checkpoint,
        program: &'a Program,
    ) -> Result<Vec<&'a Input>> {
        let inputs = program.inputs().iter().zip(program.ports());
        let mut wanted = Vec::from_iter(inputs.filter(|(_, port)| port.has_value()).map(|it| it.0));
        wanted.retain(|input| input.kind == InputKind::Variable && !self.contains(&input.name));
        let mut lacking = Vec::new();
        for (&input, value) in wanted.iter().zip(checkpoint.read_all(&wanted)) {
            match value? {
                Some(value) => self.set(&input.name, value),
                None => lacking.push(input),
            }
        }
        Ok(lacking)
    }

    /// Fills the tables of `model`, and runs its initializers on the devices of `program`, unless
    /// that has been done. They change no value that the state has.
    pub fn set_up(&self, model: &v1::Program, program: &Program) -> Result<(), Diagnostics> {
        if self.is_set_up.swap(true, Relaxed) {
            return Ok(());
        }
        let checkpoint = Checkpoint::of(model);
        let (setup, scratch) = (checkpoint.setup()?, State::default());
        for (name, [keys, values]) in checkpoint.tables()? {
            scratch.resources.import(&name, &keys, &values)?;
        }
        let mut feeds = Vec::new();
        for (tensor, name) in &setup.assets {
            lock(&scratch.resources.assets).insert(name.clone(), checkpoint.asset(name)?);
            let r#type = Some(v1::TensorType { dtype: "DT_STRING".to_owned(), shape: Vec::new() });
            feeds.push(v1::Feed { name: tensor.clone(), r#type, value: None, example: true });
            scratch.set(tensor, Strings::scalar(name.clone()).into());
        }
        if !setup.controls.is_empty() {
            let v1::Program { model, tags, definitions, .. } = model.clone();
            let controls = setup.controls;
            let request =
                v1::Program { model, tags, definitions, controls, feeds, ..Default::default() };
            let noted = |problems: Diagnostics| {
                let note = "this is in the part of the model that fills its tables";
                Diagnostics(problems.0.into_iter().map(|each| each.note(note)).collect())
            };
            let initializer = Program::on_host(&request, &program.devices).map_err(noted)?;
            for input in scratch.read_variables(&checkpoint, &initializer)? {
                scratch.set(&input.name, zeros(input.dtype, &input.dims)?);
            }
            for name in initializer.call(&scratch, &[]).map_err(noted)?.written {
                let value = scratch.values()[&name].clone();
                self.values_mut().entry(name).or_insert(value);
            }
        }
        self.resources.adopt(scratch.resources);
        Ok(())
    }

    /// What a bundle of `program` must carry: the tables, the variables that hold strings, and the
    /// assets if a call reads them. It is empty if there are none.
    pub fn to_bytes(&self, program: &Program) -> Result<Bytes> {
        let encoded = |tensor: &HostTensor| Bytes::from(encode_tensor(tensor).encode_to_vec());
        let mut saved = HostState::default();
        for (name, [keys, values]) in self.resources.export_all()? {
            saved.tables.insert(name, Table { keys: encoded(&keys), values: encoded(&values) });
        }
        for port in
            program.ports().iter().filter(|x| x.is_variable && x.dtype == DataType::DtString)
        {
            saved.variables.extend(self.get(&port.name)?.map(|x| (port.name.clone(), encoded(&x))));
        }
        if program.reads_assets() {
            saved.assets = lock(&self.resources.assets).clone();
        }
        Ok(saved.encode_to_vec().into())
    }

    /// The inverse of [`to_bytes`](State::to_bytes).
    pub fn from_bytes(bytes: Bytes) -> Result<State> {
        let damaged = |cause| error!(BadFile, "the bundle's tables are damaged: {cause}");
        let decoded = |bytes: Bytes| decode_tensor(&TensorProto::decode(bytes).map_err(damaged)?);
        let (saved, state) = (HostState::decode(bytes).map_err(damaged)?, State::default());
        for (name, table) in saved.tables {
            state.resources.import(&name, &decoded(table.keys)?, &decoded(table.values)?)?;
        }
        for (name, value) in saved.variables {
            state.set(&name, decoded(value)?);
        }
        *lock(&state.resources.assets) = saved.assets;
        Ok(state)
    }
}
