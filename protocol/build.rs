fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["control.proto"], ["proto"])?;
    let builder = tonic_prost_build::configure().build_transport(false);
    builder.codec_path("crate::codec::Frugal").compile_fds(descriptors)?;
    Ok(())
}
