//! Writing a model, with its weights, as a file for other runtimes.

use std::io::{BufWriter, Write};
use std::path::Path;

use tpubridge_diagnostic::{Diagnostics, Result};
pub use tpubridge_driver::export::Exported;
use tpubridge_driver::export::LiteOptions;
pub use tpubridge_driver::export::tflite::{Model as Lite, gpu::Placement};
use tpubridge_graph::{Checkpoint, Input};
use tpubridge_proto::v1;
use tpubridge_tensor::Literal;

use crate::quantize::Quantizing;
use crate::weights::{given, missing};
use crate::{Model, file, tensor_type};

/// How to write a TensorFlow Lite file.
#[derive(Default)]
pub struct LiteSettings {
    /// Sets of input shapes, each of which gets a signature.
    pub buckets: Vec<v1::Bucket>,
    /// Store weights at half size.
    pub float16: bool,
    /// Prefer the forms that the GPU delegate takes.
    pub for_gpu: bool,
    pub quantizing: Option<Quantizing>,
}

impl Model {
    /// Writes text if `path` ends in `.mlir`, and otherwise a portable artifact.
    pub fn export_stablehlo(
        mut self,
        path: &Path,
        version: Option<String>,
    ) -> Result<Exported, Diagnostics> {
        let text = path.extension().is_some_and(|extension| extension == "mlir");
        let options = v1::StablehloOptions { version: version.unwrap_or_default(), text };
        let exported = self.to_stablehlo(&options)?;
        file::replace(path, |file| exported.document.write_to(file))?;
        Ok(exported)
    }

    pub fn to_stablehlo(
        &mut self,
        options: &v1::StablehloOptions,
    ) -> Result<Exported, Diagnostics> {
        self.with_weights(|program, variable| {
            tpubridge_driver::export::program(program, options, variable)
        })
    }

    /// The model in TensorFlow Lite's builtins. The arguments and results are the first signature's.
    pub fn to_lite(&mut self, settings: &LiteSettings) -> Result<Exported<Lite>, Diagnostics> {
        let options = LiteOptions { for_gpu: settings.for_gpu, keeps_ranges: false };
        let mut exported = match &settings.quantizing {
            Some(how) => self.quantized(how, &settings.buckets, options)?,
            None => self.in_buckets(&settings.buckets, options)?,
        };
        let main = &exported.document.subgraphs[0];
        let ends = exported.arguments.iter_mut().chain(&mut exported.results);
        for ((_, described), &id) in ends.zip(main.inputs.iter().chain(&main.outputs)) {
            *described = tensor_type::of(main[id].dtype, &main[id].dims);
        }
        if settings.float16 {
            exported.document.store_as_float16();
            exported.document.set_versions();
        }
        Ok(exported)
    }

    pub(crate) fn in_buckets(
        &mut self,
        buckets: &[v1::Bucket],
        options: LiteOptions,
    ) -> Result<Exported<Lite>, Diagnostics> {
        let mut convert = |key: &str, feeds: &[v1::Feed]| {
            self.with_weights(|program, variable| {
                let program = program.clone().with_feeds(feeds.to_vec());
                tpubridge_driver::export::lite(&program, key, options, variable)
            })
        };
        let [first, rest @ ..] = buckets else { return convert("serving_default", &[]) };
        let mut exported = convert("bucket0", &first.feeds)?;
        for (bucket, index) in rest.iter().zip(1..) {
            exported.document.append(convert(&format!("bucket{index}"), &bucket.feeds)?.document);
        }
        Ok(exported)
    }

    /// Calls `export` with a source of the variables' values.
    fn with_weights<T>(
        &mut self,
        export: impl Fn(
            &v1::Program,
            &mut dyn FnMut(&Input) -> Result<Literal>,
        ) -> Result<T, Diagnostics>,
    ) -> Result<T, Diagnostics> {
        // The file holds its weights, so none stays lifted.
        if let Some(lifted) = &mut self.lifted {
            for name in Vec::from_iter(lifted.values().keys().cloned()) {
                lifted.restore(&name);
            }
            self.program.model = Some(lifted.to_file());
        }
        self.resolve(|Model { program, inputs, lifted, .. }| {
            let quantized = |input: &Input| lifted.as_ref()?.values().get(&input.name).cloned();
            let checkpoint = Checkpoint::of(program);
            export(program, &mut |input: &Input| match given(input, inputs)?
                .or_else(|| quantized(input))
            {
                Some(value) => Ok(value),
                None => checkpoint.read(input)?.ok_or_else(|| missing(input, "".into())),
            })
        })
    }
}

/// Returns the file's size.
pub fn write_lite(model: &Lite, path: &Path) -> Result<usize> {
    let mut size = 0;
    file::replace(path, |file| {
        let mut buffered = BufWriter::new(file);
        size = model.write(&mut buffered)?;
        buffered.flush()
    })?;
    Ok(size)
}
