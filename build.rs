//! Compiles the protos with protox, so that building needs no protoc.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use prost_build::{Service, ServiceGenerator};

const API: [&str; 3] = ["skilldesk/v1/desk.proto", "skilldesk/v1/admin.proto", "skilldesk/v1/control.proto"];
const STORE: [&str; 1] = ["skilldesk/store/v1/store.proto"];

/// tonic's stubs, but for the server's side of `Watch`, which sends bytes that are encoded already.
struct Services {
    client: Box<dyn ServiceGenerator>,
    server: Box<dyn ServiceGenerator>,
}

impl ServiceGenerator for Services {
    fn generate(&mut self, mut service: Service, code: &mut String) {
        self.client.generate(service.clone(), code);
        service.methods.retain(|method| method.proto_name != "Watch");
        self.server.generate(service, code);
    }

    fn finalize(&mut self, code: &mut String) {
        self.client.finalize(code);
        self.server.finalize(code);
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let server = env::var_os("CARGO_FEATURE_SERVER").is_some();

    let api = protox::compile(API, ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("api.bin"), api.encode_to_vec())?;
    let stubs = || tonic_prost_build::configure().build_transport(false).codec_path("crate::wire::Codec");
    let services = Services {
        client: stubs().build_server(false).service_generator(),
        server: stubs().build_client(false).build_server(server).service_generator(),
    };
    prost_build::Config::new().bytes([".skilldesk.v1"]).service_generator(Box::new(services)).compile_fds(api)?;

    tonic_prost_build::configure().compile_fds(protox::compile(STORE, ["proto"])?)?;
    Ok(())
}
