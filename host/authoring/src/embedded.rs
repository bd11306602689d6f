//! The SDK and the WIT, as they were when this binary was built.

pub const INTERFACE_VERSION: &str = pacer_engine::VERSIONS[pacer_engine::VERSIONS.len() - 1];

/// Each file's path in the repository, and its text.
pub const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
