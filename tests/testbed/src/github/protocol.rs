//! What a simulated runner and the simulated GitHub say to each other, under `/_runner`. It is not GitHub's protocol.
//!
//! All runners of one set of nodes share one poll for orders, so that 10,000 of them need no 10,000 connections.

use serde::{Deserialize, Serialize};

use super::Scope;

#[derive(Serialize, Deserialize)]
pub(crate) struct Connect {
    pub mailbox: String,
    /// Unique to one start of one container.
    pub process: String,
    pub pod: String,
    pub pod_uid: String,
    pub identity: Identity,
    /// False for a process that reads its credentials but never gets as far as taking a job.
    pub listens: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Identity {
    Config { secret: String },
    Token { token: String, scope: Scope, name: String, labels: Vec<String>, group: String, ephemeral: bool },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    JobEnded,
    Exit { code: i32, reason: Option<String> },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Goodbye {
    pub process: String,
    pub cause: Death,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Death {
    /// The pod was deleted, and the runner had time to fail its job.
    PodDeleted,
    /// The pod was deleted with no grace.
    PodForced,
    Exited,
}
