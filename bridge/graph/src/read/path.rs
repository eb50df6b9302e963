//! From a path on the command line to the file that a request carries.

use std::io::Read;
use std::path::Path;
use std::{fs, io};

use tpubridge_diagnostic::{Diagnostic, Result, error, listing};
use tpubridge_proto::v1::File;

use super::check_size;
use crate::limits::MAX_FILE_BYTES;

/// Reads a model's file, or the `saved_model.pb` of a folder. No weights are read.
pub fn read_model(path: &Path) -> Result<File> {
    if !path.is_dir() {
        return read_file(path);
    }
    let mut candidates = ["saved_model.pb", "saved_model.pbtxt"].iter().map(|name| path.join(name));
    read_file(&candidates.find(|file| file.exists()).ok_or_else(|| no_model_in(path))?)
}

/// Reads the debug info that a SavedModel keeps beside `model`, if there is any.
pub fn read_debug_info(model: &File) -> Option<File> {
    let model = Path::new(&model.name);
    let is_saved_model = model.file_stem().is_some_and(|stem| stem == "saved_model");
    let path = model.with_file_name("debug").join("saved_model_debug_info.pb");
    is_saved_model.then(|| read_file(&path).ok()).flatten()
}

/// Reads any file of a request, up to the limit of size. Its name is the path as given.
pub fn read_file(path: &Path) -> Result<File> {
    let name = path.display().to_string();
    let unreadable = |cause: io::Error| error!(BadFile, "can't read the file: {cause}");
    let read = || -> Result<Vec<u8>> {
        let file = fs::File::open(path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        check_size(size)?;
        // A pipe has no size, so the limit also bounds the read.
        let mut content = Vec::with_capacity(size as usize);
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut content).map_err(unreadable)?;
        check_size(content.len() as u64)?;
        Ok(content)
    };
    let content = read().map_err(|error| error.in_file(&name))?.into();
    Ok(File { name, content })
}

fn no_model_in(folder: &Path) -> Diagnostic {
    let is_model = |path: &Path| {
        let extension = path.extension().and_then(|extension| extension.to_str());
        matches!(extension, Some("pb" | "pbtxt" | "meta" | "mlir"))
            || path.join("saved_model.pb").exists()
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut models: Vec<String> =
        entries.filter(|path| is_model(path)).map(|path| path.display().to_string()).collect();
    models.sort();
    let help = if folder.join("saved_model.cpb").exists() {
        "the model is in TensorFlow's chunked format: save it without `experimental_image_format`"
            .to_owned()
    } else if models.is_empty() {
        "give the folder that `tf.saved_model.save` wrote, or a graph's file".to_owned()
    } else {
        format!("give one of the models inside it: {}", listing(&models))
    };
    error!(BadFile, "the folder holds no saved_model.pb")
        .in_file(folder.display().to_string())
        .help(help)
}
