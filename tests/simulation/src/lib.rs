//! A seeded simulation of a fleet on a virtual clock.
//!
//! The production `Fleet`, `Budget` and policy modules run against a `model` of the API server, the kubelets and
//! GitHub. The `operator` between them loses, delays and repeats what it carries, and crashes. The `referee` reads
//! the model alone: it checks the guardrails at every step, and the promise at the end.
//!
//! A [`Scenario`] decides everything, so a run replays exactly.

mod fault;
mod model;
mod operator;
mod policy;
mod referee;
mod scenario;
mod world;

pub use fault::{Fault, Weather};
pub use model::{Demand, Flaw, Spec};
pub use policy::Policy;
pub use referee::{BOUND, Ledger, Violation};
pub use scenario::Scenario;
pub use world::World;
