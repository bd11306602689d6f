//! What is true outside the operator. It shares no logic with the fleet, only the types in which they talk.

mod cluster;
mod github;
mod node;
mod set;

pub(crate) use cluster::{Cluster, Pod};
pub(crate) use github::{GitHub, JobState, Registered};
pub(crate) use node::Process;
pub use set::{Demand, Flaw, Spec};
pub(crate) use set::{OPERATOR_LABEL, SECRET, Set};
