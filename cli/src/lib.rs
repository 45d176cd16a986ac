//! The `weir` command.

mod check;
pub mod demo;
pub mod drill;
pub mod load;
pub mod sample_app;
mod target;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Keeps a Kubernetes service answering its real users during an HTTP flood.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch the operator and two sidecars ride out a flood on loopback, in about a minute
    Demo,
    /// Validate the policies in a file, and print the parameters that they compile to
    Check(check::Options),
    /// Play real users and floods against a target that you own, and tell how the users fared
    Drill(drill::Options),
    /// Serve a small app of known capacity, to try Weir on
    SampleApp(sample_app::Options),
    /// Send requests at a steady rate, and print what came of them as JSON lines
    SampleLoad(load::Options),
}

pub fn main() -> ExitCode {
    let result = match Arguments::parse().command {
        Command::Demo => block_on(demo::run()),
        Command::Check(options) => check::run(&options),
        Command::Drill(options) => block_on(drill::run(options)),
        Command::SampleApp(options) => block_on(sample_app::run(options)),
        Command::SampleLoad(options) => block_on(load::run(options)),
    };
    let is_closed_pipe = |error: &anyhow::Error| {
        error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe)
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}
