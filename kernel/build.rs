//! Compiles the XDP program. With no clang it leaves an empty file, and Weir then says that it has none.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let object = PathBuf::from(std::env::var("OUT_DIR")?).join("drop.o");
    println!("cargo::rerun-if-changed=src/drop.c");
    let flags = ["-target", "bpfel", "-O2", "-Wall", "-Wextra", "-c", "src/drop.c", "-o"];
    let why = match Command::new("clang").args(flags).arg(&object).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).replace('\n', " "),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // So that installing it is noticed.
            println!("cargo::rerun-if-changed=/usr/bin");
            "clang is not installed".into()
        }
        Err(error) => error.to_string(),
    };
    println!("cargo::warning=building with no kernel drop, which is optional: {why}");
    Ok(std::fs::write(object, [])?)
}
