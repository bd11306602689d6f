//! Policy manifests, their sources and the decision log.

pub mod log;
pub mod manifest;
pub mod oci;
mod options;

pub use options::{Options, SandboxOptions, Size};
