//! Real nginx, with the configuration that docs/proxies.md shows.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;

use skilldesk::{Bundle, Client, Reason, Skills};
use tokio::io::AsyncReadExt;

use crate::support::*;

const TLS: [&str; 6] = ["--tls-cert", "ca.crt", "--tls-key", "ca.key", "--admin-token-file", "token"];
const NO_SIZE_LIMIT: &str = "client_max_body_size 0;";

fn host(firm: &Firm) -> &str {
    firm.address.split(':').next().unwrap()
}

/// A firm with TLS and authentication, and the files that the documented configuration names.
fn firm() -> Firm {
    let mut firm = Firm::guarded(&["hedge"], &[]);
    for (file, name) in [("ca", "skilldesk.internal"), ("proxy", host(&firm))] {
        let pair = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        write(firm.path(&format!("{file}.crt")), pair.cert.pem());
        write(firm.path(&format!("{file}.key")), pair.signing_key.serialize_pem());
    }
    firm.serve(&TLS);
    firm
}

struct Nginx {
    address: SocketAddr,
    client: Client,
    folder: PathBuf,
    _process: Process,
}

impl Nginx {
    /// Runs the documented configuration, on the firm's addresses and files.
    fn documented(firm: &Firm) -> Self {
        Self::with(firm, NO_SIZE_LIMIT)
    }

    /// The same, with `limits` in place of the documented one.
    fn with(firm: &Firm, limits: &str) -> Self {
        let address = TcpListener::bind((host(firm), 0)).unwrap().local_addr().unwrap();
        let doc = include_str!("../../../docs/proxies.md");
        let (server, _) = doc.split_once("```nginx\n").unwrap().1.split_once("```").unwrap();
        let server = server
            .replace(NO_SIZE_LIMIT, limits)
            .replace("listen 443", &format!("listen {address}"))
            .replace("10.0.0.5:7420", &firm.address)
            .replace("/etc/skilldesk", firm.dir.path().to_str().unwrap());
        let scratch =
            ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"].map(|kind| format!("{kind}_temp_path {kind};"));
        let folder = firm.path(&format!("nginx-{}", address.port()));
        // Run as root, nginx looks up its workers' group even with no workers, and Debian lacks the default one.
        let config = write(
            folder.join("nginx.conf"),
            format!(
                "daemon off; master_process off; user root root; pid nginx.pid; events {{}}\n\
                 http {{ access_log access.log; {}\n{server}\n}}",
                scratch.join(" ")
            ),
        );
        let mut command = firm.program(&["nginx", "-e", "stderr"]);
        let mut process = Process(command.arg("-p").arg(&folder).arg("-c").arg(config).spawn().unwrap());
        eventually("nginx to listen", || {
            assert!(process.0.try_wait().unwrap().is_none(), "nginx ended");
            TcpStream::connect(address).ok()
        });
        let client = Client::builder(address.to_string()).ca(firm.path("proxy.crt")).token(&firm.token);
        Self { address, client: client.timeout(PATIENCE).build().unwrap(), folder, _process: process }
    }

    /// nginx logs a call when it ends.
    fn has_logged(&self, words: &str) -> bool {
        fs::read_to_string(self.folder.join("access.log")).unwrap().contains(words)
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn an_install_of_over_a_mib_passes_where_the_defaults_refuse_it() {
    let firm = firm();
    let bytes = vec![7; 3 << 20];
    put_skill(firm.path("new"), "roll", "D");
    write(firm.path("new/roll/table.bin"), &bytes);
    let bundle = Bundle::skills(firm.path("new")).unwrap();

    let refusal = Nginx::with(&firm, "").client.admin().install(&bundle, "r").await.unwrap_err();
    assert!(refusal.reason() == Reason::TooLarge && refusal.message().contains("HTTP 413"), "{refusal}");

    let nginx = Nginx::documented(&firm);
    nginx.client.admin().install(&bundle, "r").await.unwrap();
    assert!(nginx.client.desk("fx").unwrap().read_file("roll", "table.bin").await.unwrap() == bytes);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_quiet_watch_outlives_the_default_time_outs_and_one_that_is_cut_resumes() {
    let firm = firm();
    let documented = Nginx::documented(&firm);
    let kept = documented.client.desk("fx").unwrap().subscribe().await.unwrap();
    // It sends nothing after this.
    until("its ack", async || subscribers(&documented.client).await[0].acked_revision).await;
    let impatient = Nginx::with(&firm, "grpc_read_timeout 3s;");
    let cut = impatient.client.desk("rates").unwrap().subscribe().await.unwrap();
    until("a cut", async || impatient.has_logged("/Watch").then_some(())).await;
    // All of nginx's time-outs are 60 s by default, so they have passed once it closes a silent connection.
    let mut silent = tokio::net::TcpStream::connect(documented.address).await.unwrap();
    assert_eq!(tokio::time::timeout(3 * PATIENCE, silent.read(&mut [0])).await.unwrap().unwrap(), 0);

    let written = documented.client.admin().revoke("hedge", None, "r").await.unwrap();
    for subscription in [&kept, &cut] {
        subscription.wait_for(written.revision).await.unwrap();
        assert!(subscription.catalog().await.unwrap().skills.is_empty());
    }
    assert!(!documented.has_logged("/Watch"));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_call_is_retried_until_the_server_behind_it_is_back() {
    let mut firm = firm();
    let nginx = Nginx::documented(&firm);
    firm.server = None;
    let desk = nginx.client.desk("fx").unwrap();
    let restart = async {
        until("a 502", async || nginx.has_logged("\" 502 ").then_some(())).await;
        firm.serve(&TLS);
    };
    let (catalog, ()) = tokio::join!(desk.catalog(), restart);
    assert_eq!(catalog.unwrap().skills.len(), 1);
}
