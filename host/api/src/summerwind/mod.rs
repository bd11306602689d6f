//! `actions.summerwind.dev/v1alpha1`: runners that register with a token, and may take job after job.

mod autoscaler;
mod deployment;
mod runner;

pub use autoscaler::*;
pub use deployment::*;
pub use runner::*;
