//! End-to-end tests. They share one control plane, so they are one binary.

mod bundled;
mod chaos;
mod delegation;
mod deployments;
mod deployments_autoscaler;
mod deployments_kit;
mod deployments_spec;
mod field_dead_runners;
mod field_deletion;
mod field_demand;
mod field_kit;
mod field_limits;
mod field_listener;
mod field_pods;
mod field_updates;
mod harness;
mod inspect;
mod inspect_check;
mod jobs;
mod policy_faults;
mod policy_kit;
mod policy_namespaces;
mod policy_restart;
mod policy_rollout;
mod policy_swaps;
