//! Hardware that is described but not attached, which is all that libtpu needs to compile.

use std::collections::BTreeMap;

use super::executable::hlo_program;
use super::ffi::{self, Handle};
use super::plugin::{items, text};
use super::value::{from_named, to_named};
use super::{Error, Executable, Plugin, Value};

pub struct Topology {
    plugin: &'static Plugin,
    topology: Handle,
}

impl Topology {
    pub fn new(
        plugin: &'static Plugin,
        name: &str,
        options: &[(&str, Value)],
    ) -> Result<Topology, Error> {
        let options = to_named(options);
        let args = ffi::TopologyCreate {
            topology_name: name.as_ptr(),
            topology_name_size: name.len(),
            create_options: options.as_ptr(),
            num_options: options.len(),
            ..Default::default()
        };
        // SAFETY: the name and the options outlive the call.
        Ok(Topology { plugin, topology: unsafe { plugin.call(args) }?.topology })
    }

    /// The plugin's description of its build.
    pub fn platform_version(&self) -> Result<String, Error> {
        let args = ffi::TopologyPlatformVersion { topology: self.topology, ..Default::default() };
        // SAFETY: the topology is live, and owns the text.
        unsafe {
            self.plugin.call(args).map(|got| text(got.platform_version, got.platform_version_size))
        }
    }

    /// The attributes of the first device.
    pub fn device_attributes(&self) -> Result<BTreeMap<String, Value>, Error> {
        let args = ffi::TopologyDevices { topology: self.topology, ..Default::default() };
        // SAFETY: the topology is live, and owns its descriptions and their attributes.
        unsafe {
            let got = self.plugin.call(args)?;
            let [device_description, ..] = *items(got.descriptions, got.num_descriptions) else {
                return Ok(BTreeMap::new());
            };
            let args = ffi::DeviceAttributes { device_description, ..Default::default() };
            self.plugin.call(args).map(|got| from_named(got.attributes, got.num_attributes))
        }
    }

    /// Compiles a serialized `HloModuleProto` under a serialized `CompileOptionsProto`.
    pub fn compile(&self, hlo: &[u8], options: &[u8]) -> Result<Executable, Error> {
        let program = hlo_program(hlo);
        let args = ffi::Compile {
            topology: self.topology,
            program: &program,
            compile_options: options.as_ptr(),
            compile_options_size: options.len(),
            ..Default::default()
        };
        // SAFETY: the inputs outlive the call, and the executable that it returns is ours.
        unsafe { Ok(Executable::from_raw(self.plugin, self.plugin.call(args)?.executable)) }
    }
}

impl Drop for Topology {
    fn drop(&mut self) {
        let args = ffi::TopologyDestroy { topology: self.topology, ..Default::default() };
        // SAFETY: the handle is ours, and is not used again.
        let _ = unsafe { self.plugin.call(args) };
    }
}
