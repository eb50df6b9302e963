//! XLA's compilers and runtimes, through the PJRT C API.
