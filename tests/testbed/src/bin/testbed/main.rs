//! The `testbed` command.

mod control;
mod up;

use std::{io::Write, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::Parser;
use pacer_testbed::{
    faults::{self, Fault},
    github::{JobSpec, REPOSITORY},
    node,
};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use self::control::Request;

/// A real Kubernetes control plane with simulated nodes and a simulated GitHub, all on loopback.
#[derive(Parser)]
#[command(name = "testbed", version)]
enum Command {
    /// Start a test bed, write DIR/env when it is ready, and stay in the foreground until a signal
    Up(up::Up),
    /// Queue jobs
    Jobs {
        dir: PathBuf,
        /// What the jobs run on; repeat it, or use commas, for several labels
        #[arg(long, required = true)]
        label: Vec<String>,
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
        count: u32,
        /// How long each job runs
        #[arg(long, default_value = "1", value_parser = seconds)]
        seconds: Duration,
        /// The jobs' repository, as OWNER/NAME
        #[arg(long, default_value = REPOSITORY)]
        repository: String,
        /// The jobs' display name
        #[arg(long, default_value = "build")]
        name: String,
    },
    /// Print the counts of jobs, and the registered runners and scale sets, as one JSON object
    State { dir: PathBuf },
    /// Print what the simulated GitHub has recorded, with every job's times and outcome, as one JSON object
    Ledger { dir: PathBuf },
    /// Set off a fault
    #[command(after_help = faults::help())]
    Fault {
        dir: PathBuf,
        name: String,
        #[arg(value_name = "KEY=VALUE")]
        arguments: Vec<String>,
    },
    /// Be one simulated runner, with the credentials in this environment; for a container on a real node
    Runner {
        /// The pod's NAMESPACE/NAME, for the ledger
        #[arg(long)]
        pod: String,
        /// Tells a restart from a config that reached a second pod
        #[arg(long)]
        pod_uid: String,
    },
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    ensure!((0.0..=432_000.0).contains(&seconds), "a job runs from 0 to 432000 seconds, which is five days");
    Ok(Duration::from_secs_f64(seconds))
}

async fn run(command: Command) -> Result<()> {
    let (dir, request) = match command {
        Command::Up(up) => return up.run().await,
        Command::Runner { pod, pod_uid } => {
            let mut terminate = signal(SignalKind::terminate())?;
            std::process::exit(node::run_alone(pod, pod_uid, &std::env::vars().collect(), terminate.recv()).await)
        }
        Command::Jobs { dir, label, count, seconds, repository, name } => {
            let spec = JobSpec::on(&label.join(",")).lasting(seconds).in_repository(&repository).named(&name);
            ensure!(!spec.labels.is_empty(), "--label is empty; give the name of a scale set or a runner's label");
            ensure!(repository.split('/').count() == 2, "--repository {repository} is not OWNER/NAME");
            (dir, Request::Jobs { count: count as usize, spec })
        }
        Command::State { dir } => (dir, Request::State),
        Command::Ledger { dir } => (dir, Request::Ledger),
        Command::Fault { dir, name, arguments } => {
            Fault::new(&name, arguments.iter().map(String::as_str))?;
            (dir, Request::Fault { name, arguments })
        }
    };
    let reply = control::send(&dir, &request).await?;
    if !reply.is_null() {
        // A reader such as `head` may have gone, which is no error.
        _ = writeln!(std::io::stdout(), "{reply}");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    // The Kubernetes client logs each refused connection while the API server starts.
    let ours = Targets::new().with_target("pacer_testbed", tracing::Level::WARN);
    tracing_subscriber::fmt().with_writer(std::io::stderr).finish().with(ours).init();
    match run(Command::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("testbed: {error:#}");
            ExitCode::FAILURE
        }
    }
}
