//! `kubectl weir`: runs the `weir` that is installed beside it.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let beside = std::env::current_exe().map(|this| this.with_file_name("weir"));
    let weir = beside.ok().filter(|path| path.exists()).unwrap_or("weir".into());
    let error = Command::new(&weir).arg0("kubectl weir").args(std::env::args_os().skip(1)).exec();
    eprintln!("error: cannot run {}: {error}", weir.display());
    ExitCode::FAILURE
}
