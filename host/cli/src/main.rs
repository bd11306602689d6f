//! The one binary.

use std::process::ExitCode;

use clap::Parser;

/// A Kubernetes operator for GitHub Actions runners, with WebAssembly policies
#[derive(Parser)]
#[command(name = "pacer", version)]
enum Command {
    /// Write, test and publish policies, with no cluster
    #[command(subcommand)]
    Policy(pacer_authoring::Command),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Policy(command) => pacer_authoring::run(command),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
