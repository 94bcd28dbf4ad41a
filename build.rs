//! Compiles the protos with protox, so that building needs no protoc.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

const API: [&str; 3] = ["skilldesk/v1/desk.proto", "skilldesk/v1/admin.proto", "skilldesk/v1/control.proto"];
const STORE: [&str; 1] = ["skilldesk/store/v1/store.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let server = env::var_os("CARGO_FEATURE_SERVER").is_some();

    let api = protox::compile(API, ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("api.bin"), api.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_server(server)
        .build_transport(false)
        .codec_path("crate::wire::Codec")
        .bytes(".skilldesk.v1")
        .compile_fds(api)?;

    tonic_prost_build::configure().compile_fds(protox::compile(STORE, ["proto"])?)?;
    Ok(())
}
