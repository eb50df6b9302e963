//! A compiled program, as something to inspect and to store.

use std::collections::BTreeMap;

use tpubridge_proto::v1;

use super::ffi::{self, Handle};
use super::plugin::{items, text};
use super::value::from_named;
use super::{Error, Plugin, Value};

pub struct Executable {
    plugin: &'static Plugin,
    executable: Handle,
}

/// A program that points into `hlo`. Compiling only reads it.
pub(super) fn hlo_program(hlo: &[u8]) -> ffi::Program {
    const FORMAT: &str = "hlo";
    ffi::Program {
        code: hlo.as_ptr().cast_mut(),
        code_size: hlo.len(),
        format: FORMAT.as_ptr(),
        format_size: FORMAT.len(),
        ..Default::default()
    }
}

impl Executable {
    /// # Safety
    /// `executable` must be a live executable of `plugin` that nothing else frees.
    pub(super) unsafe fn from_raw(plugin: &'static Plugin, executable: Handle) -> Executable {
        Executable { plugin, executable }
    }

    pub fn serialize(&self) -> Result<Vec<u8>, Error> {
        let args = ffi::Serialize { executable: self.executable, ..Default::default() };
        // SAFETY: the bytes are copied before their owner is deleted.
        unsafe {
            let got = self.plugin.call(args)?;
            let bytes = items(got.serialized_bytes, got.serialized_bytes_size).to_vec();
            got.serialized_executable_deleter.inspect(|delete| delete(got.serialized_executable));
            Ok(bytes)
        }
    }

    pub(super) fn num_outputs(&self) -> Result<usize, Error> {
        let args = ffi::NumOutputs { executable: self.executable, ..Default::default() };
        // SAFETY: the executable is live.
        Ok(unsafe { self.plugin.call(args) }?.num_outputs)
    }

    pub fn memory(&self) -> Result<v1::Memory, Error> {
        let args = ffi::MemoryStats { executable: self.executable, ..Default::default() };
        // SAFETY: the executable is live.
        let got = unsafe { self.plugin.call(args) }?;
        Ok(v1::Memory {
            argument_bytes: got.argument_size_in_bytes,
            output_bytes: got.output_size_in_bytes,
            alias_bytes: got.alias_size_in_bytes,
            temporary_bytes: got.temp_size_in_bytes,
            code_bytes: got.generated_code_size_in_bytes,
            // The plugins' own peak is not used: libtpu's counts on-chip memory too, and the CPU's
            // leaves out temporaries.
            peak_bytes: got.argument_size_in_bytes + got.output_size_in_bytes
                - got.alias_size_in_bytes
                + got.temp_size_in_bytes
                + got.generated_code_size_in_bytes,
            capacity_bytes: 0,
        })
    }

    pub fn cost_analysis(&self) -> Result<BTreeMap<String, Value>, Error> {
        let args = ffi::CostAnalysis { executable: self.executable, ..Default::default() };
        // SAFETY: the executable is live, and owns the properties.
        unsafe { self.plugin.call(args).map(|got| from_named(got.properties, got.num_properties)) }
    }

    /// The program after optimization, and the name of its format.
    pub fn optimized_program(&self) -> Result<(String, Vec<u8>), Error> {
        let mut program = ffi::Program::default();
        let args = |program| ffi::OptimizedProgram {
            executable: self.executable,
            program,
            ..Default::default()
        };
        // SAFETY: with no buffer the call gives the size; the second fills a buffer of that size.
        unsafe {
            self.plugin.call(args(&raw mut program))?;
            let mut code = vec![0; program.code_size];
            program.code = code.as_mut_ptr();
            self.plugin.call(args(&raw mut program))?;
            Ok((text(program.format, program.format_size), code))
        }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        let args = ffi::ExecutableDestroy { executable: self.executable, ..Default::default() };
        // SAFETY: the handle is ours, and is not used again.
        let _ = unsafe { self.plugin.call(args) };
    }
}
