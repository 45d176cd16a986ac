fn main() -> std::process::ExitCode {
    weir_sidecar::main()
}
