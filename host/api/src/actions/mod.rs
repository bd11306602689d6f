//! `actions.github.com/v1alpha1`: a superset of ARC's scale-set resources, on which ARC keeps working.

mod connection;
mod listener;
mod runner;
mod runner_set;
mod scale_set;

pub use connection::*;
pub use listener::*;
pub use runner::*;
pub use runner_set::*;
pub use scale_set::*;
