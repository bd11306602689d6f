//! Who is measured, and with which flags.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    listeners,
    options::{Options, Peer},
    stage::SYSTEM,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Floor,
    Pacer,
    ArcDefault,
    ArcTuned,
}

impl Contender {
    pub const ALL: [Self; 4] = [Self::Floor, Self::Pacer, Self::ArcDefault, Self::ArcTuned];

    pub fn name(self) -> &'static str {
        match self {
            Self::Floor => "Floor",
            Self::Pacer => "Pacer",
            Self::ArcDefault => "ARC default",
            Self::ArcTuned => "ARC tuned",
        }
    }

    pub fn crds(self, options: &Options) -> Result<&Path> {
        Ok(match self {
            Self::Floor | Self::Pacer => &options.crds,
            Self::ArcDefault | Self::ArcTuned => &peer(options)?.arc_crds,
        })
    }

    /// The operator, which opens no port and inherits no proxy, credential or cluster. The floor has none.
    pub fn command(self, options: &Options) -> Result<Option<Command>> {
        let mut command = match self {
            Self::Floor => return Ok(None),
            Self::Pacer => Command::new(&options.pacer),
            Self::ArcDefault | Self::ArcTuned => Command::new(&peer(options)?.controller),
        };
        command.env_clear().env("CONTROLLER_MANAGER_POD_NAMESPACE", SYSTEM);
        if self == Self::Pacer {
            command.arg("run").args(&options.pacer_arg);
        } else {
            // What ARC's chart passes by default, and no webhook server.
            command.args(["--auto-scaling-runner-set-only", "--metrics-addr=0", "--listener-metrics-addr=0"]);
            command.args(["--listener-metrics-endpoint=", "--port=0"]);
            command.env("CONTROLLER_MANAGER_CONTAINER_IMAGE", listeners::IMAGE);
        }
        if self == Self::ArcTuned {
            command.args(tuning(peer(options)?));
        }
        Ok(Some(command))
    }
}

/// Every flag of ARC's that bears on its speed.
pub fn tuning(peer: &Peer) -> [String; 5] {
    [
        "--k8s-client-rate-limiter-qps=2000".into(),
        "--k8s-client-rate-limiter-burst=4000".into(),
        format!("--runner-max-concurrent-reconciles={}", peer.workers),
        "--workqueue-rate-limiter=typed_rate_limiter".into(),
        "--log-level=warn".into(),
    ]
}

fn peer(options: &Options) -> Result<&Peer> {
    options.arc.as_ref().context("ARC is needed; give --arc-controller, --arc-listener and --arc-crds")
}
