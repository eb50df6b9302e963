//! The compiler flags that a request may set. Many others write files or load code.

use tpubridge_diagnostic::{Result, ensure, error, nearest};
use tpubridge_proto::v1;

/// Each of these only tunes the generated code.
const ALLOWED: &[&str] = &[
    "xla_allow_excess_precision",
    "xla_cpu_enable_fast_math",
    "xla_cpu_enable_fast_min_max",
    "xla_cpu_use_xnnpack",
    "xla_enable_async_all_gather",
    "xla_enable_async_all_reduce",
    "xla_enable_async_collective_permute",
    "xla_gpu_autotune_level",
    "xla_gpu_deterministic_ops",
    "xla_gpu_enable_fast_min_max",
    "xla_latency_hiding_scheduler_rerun",
    "xla_tpu_data_parallel_opt_different_sized_ops",
    "xla_tpu_enable_async_collective_fusion",
    "xla_tpu_enable_async_collective_fusion_fuse_all_gather",
    "xla_tpu_enable_async_collective_fusion_multiple_steps",
    "xla_tpu_enable_data_parallel_all_reduce_opt",
    "xla_tpu_enable_latency_hiding_scheduler",
    "xla_tpu_overlap_compute_collective_tc",
    "xla_tpu_rwb_fusion",
    "xla_tpu_scoped_vmem_limit_kib",
];

/// Refuses a flag that is on neither the list nor `also_allowed`, and a value that could be a path.
pub fn check(options: &v1::CompileOptions, also_allowed: &[String]) -> Result<()> {
    let allowed = || ALLOWED.iter().copied().chain(also_allowed.iter().map(String::as_str));
    for (name, value) in &options.flags {
        if !allowed().any(|each| each == name) {
            let help = match nearest(name, allowed()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "add it to TPUBRIDGE_ALLOW_FLAG where the compile runs".to_owned(),
            };
            return Err(error!(BadRequest, "the compiler flag `{name}` is not allowed").help(help));
        }
        let plain = |c: char| c.is_ascii_alphanumeric() || "_-+.,".contains(c);
        ensure!(
            value.len() <= 256 && value.chars().all(plain),
            BadRequest,
            "the value of the compiler flag `{name}` must be a number or a word"
        );
    }
    Ok(())
}
