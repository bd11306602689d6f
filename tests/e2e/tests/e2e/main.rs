//! End-to-end tests. They share one control plane, so they are one binary.

mod bundled;
mod delegation;
mod harness;
mod jobs;
mod policy_faults;
mod policy_kit;
mod policy_namespaces;
mod policy_restart;
mod policy_rollout;
mod policy_swaps;
