//! Attached devices, and executables that are loaded onto them.

use std::{ptr, sync::Arc};

use tpubridge_tensor::Literal;

use super::buffer::Buffer;
use super::executable::hlo_program;
use super::ffi::{self, Handle};
use super::plugin::{items, text};
use super::value::to_named;
use super::{Error, Executable, Plugin, Value};

pub struct Client {
    pub(super) plugin: &'static Plugin,
    pub(super) client: Handle,
}

// SAFETY: PJRT's clients are thread-safe.
unsafe impl Send for Client {}
unsafe impl Sync for Client {}

impl Client {
    pub fn new(plugin: &'static Plugin, options: &[(&str, Value)]) -> Result<Arc<Client>, Error> {
        let options = to_named(options);
        let args = ffi::ClientCreate {
            create_options: options.as_ptr(),
            num_options: options.len(),
            ..Default::default()
        };
        // SAFETY: the options outlive the call.
        Ok(Arc::new(Client { plugin, client: unsafe { plugin.call(args) }?.client }))
    }

    pub fn platform_name(&self) -> Result<String, Error> {
        let args = ffi::ClientPlatformName { client: self.client, ..Default::default() };
        // SAFETY: the client is live, and owns the text.
        unsafe { self.plugin.call(args).map(|got| text(got.platform_name, got.platform_name_size)) }
    }

    /// The plugin's description of its build.
    pub fn platform_version(&self) -> Result<String, Error> {
        let args = ffi::ClientPlatformVersion { client: self.client, ..Default::default() };
        // SAFETY: the client is live, and owns the text.
        unsafe {
            self.plugin.call(args).map(|got| text(got.platform_version, got.platform_version_size))
        }
    }

    pub fn device_count(&self) -> Result<usize, Error> {
        let args = ffi::ClientDevices { client: self.client, ..Default::default() };
        // SAFETY: the client is live.
        Ok(unsafe { self.plugin.call(args) }?.num_devices)
    }

    /// Compiles a serialized `HloModuleProto` under a serialized `CompileOptionsProto`.
    pub fn compile(
        self: &Arc<Self>,
        hlo: &[u8],
        options: &[u8],
    ) -> Result<LoadedExecutable, Error> {
        let program = hlo_program(hlo);
        let args = ffi::ClientCompile {
            client: self.client,
            program: &program,
            compile_options: options.as_ptr(),
            compile_options_size: options.len(),
            ..Default::default()
        };
        // SAFETY: the inputs outlive the call.
        let loaded = unsafe { self.plugin.call(args) }?.executable;
        Ok(LoadedExecutable { client: self.clone(), loaded })
    }

    pub fn load(self: &Arc<Self>, serialized: &[u8]) -> Result<LoadedExecutable, Error> {
        let args = ffi::DeserializeAndLoad {
            client: self.client,
            serialized_executable: serialized.as_ptr(),
            serialized_executable_size: serialized.len(),
            ..Default::default()
        };
        // SAFETY: the bytes outlive the call.
        let loaded = unsafe { self.plugin.call(args) }?.loaded_executable;
        Ok(LoadedExecutable { client: self.clone(), loaded })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let args = ffi::ClientDestroy { client: self.client, ..Default::default() };
        // SAFETY: the handle is ours, and whatever came from it has been dropped.
        let _ = unsafe { self.plugin.call(args) };
    }
}

pub struct LoadedExecutable {
    client: Arc<Client>,
    loaded: Handle,
}

// SAFETY: an executable is tied to no thread.
unsafe impl Send for LoadedExecutable {}

impl LoadedExecutable {
    /// Lends the executable, which must not outlive its client.
    pub fn inspect<T>(
        &self,
        look: impl FnOnce(&Executable) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let plugin = self.client.plugin;
        let args = ffi::GetExecutable { loaded_executable: self.loaded, ..Default::default() };
        // SAFETY: the call returns a new handle, which is ours to free.
        look(&unsafe { Executable::from_raw(plugin, plugin.call(args)?.executable) })
    }

    fn devices(&self) -> Result<&[Handle], Error> {
        let args = ffi::LoadedDevices { executable: self.loaded, ..Default::default() };
        // SAFETY: the executable is live, and owns the list.
        unsafe {
            let got = self.client.plugin.call(args)?;
            Ok(items(got.addressable_devices, got.num_addressable_devices))
        }
    }

    /// Runs once. Arguments and outputs have a list for each device, by replica and then by core.
    pub fn execute(&self, args: &[Vec<Literal>]) -> Result<Vec<Vec<Literal>>, Error> {
        let (client, devices) = (&*self.client, self.devices()?);
        let num_args = args.first().map_or(0, Vec::len);
        if args.len() != devices.len() || args.iter().any(|list| list.len() != num_args) {
            let message = format!("{} devices need one argument list each", devices.len());
            return Err(Error::internal(message));
        }
        let mut inputs = Vec::new();
        for (list, &device) in args.iter().zip(devices) {
            for literal in list {
                // SAFETY: the device belongs to the client.
                inputs.push(unsafe { Buffer::upload(client, device, literal) }?);
            }
        }

        // C wants an array of pointers to rows; ours point into one flat array each way.
        let num_outputs = self.inspect(Executable::num_outputs)?;
        let input_handles: Vec<Handle> = inputs.iter().map(Buffer::handle).collect();
        let mut output_handles: Vec<Handle> = vec![ptr::null_mut(); devices.len() * num_outputs];
        let (first_input, first_output) = (input_handles.as_ptr(), output_handles.as_mut_ptr());
        let rows = 0..devices.len();
        let input_rows: Vec<_> =
            rows.clone().map(|row| first_input.wrapping_add(row * num_args)).collect();
        let output_rows: Vec<_> =
            rows.clone().map(|row| first_output.wrapping_add(row * num_outputs)).collect();
        let mut events: Vec<Handle> = vec![ptr::null_mut(); devices.len()];
        let mut options = ffi::ExecuteOptions::default();
        let call = ffi::Execute {
            executable: self.loaded,
            options: &mut options,
            argument_lists: input_rows.as_ptr(),
            num_devices: devices.len(),
            num_args,
            output_lists: output_rows.as_ptr(),
            device_complete_events: events.as_mut_ptr(),
            ..Default::default()
        };
        // SAFETY: every array has the stated size. On success each output and event is ours.
        let outputs: Vec<Buffer<'_>> = unsafe {
            client.plugin.call(call)?;
            let outputs = output_handles.iter().map(|&raw| Buffer::from_raw(client, raw)).collect();
            let finished: Vec<_> =
                events.iter().map(|&event| client.plugin.finish(event)).collect();
            finished.into_iter().collect::<Result<(), Error>>()?;
            outputs
        };
        let row = |row: usize| outputs[row * num_outputs..][..num_outputs].iter();
        rows.map(|index| row(index).map(Buffer::download).collect()).collect()
    }
}

impl Drop for LoadedExecutable {
    fn drop(&mut self) {
        let args = ffi::LoadedDestroy { executable: self.loaded, ..Default::default() };
        // SAFETY: the handle is ours, and is not used again.
        let _ = unsafe { self.client.plugin.call(args) };
    }
}
