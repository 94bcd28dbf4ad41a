//! TLS, with certificates that are made here.

use std::fs;
use std::os::unix::fs::symlink;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use skilldesk::{Client, Skills};

use crate::support::*;

const TLS: [&str; 6] = ["--tls-cert", "secret/tls.crt", "--tls-key", "secret/tls.key", "--admin-token-file", "token"];

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes its certificate to `name`.
    fn new(firm: &Firm, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write(firm.path(name), issuer.pem());
        Self(issuer)
    }

    /// Writes `tls.crt` and `tls.key` in a folder, for the firm's address.
    fn issue(&self, firm: &Firm, folder: &str, last_year: i32) {
        let mut params = CertificateParams::new([firm.address.split(':').next().unwrap().to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let key = KeyPair::generate().unwrap();
        write(firm.path(folder).join("tls.crt"), params.signed_by(&key, &self.0).unwrap().pem());
        write(firm.path(folder).join("tls.key"), key.serialize_pem());
    }
}

/// Swaps the Secret to this folder, as the kubelet does.
fn mount(firm: &Firm, version: &str) {
    symlink(version, firm.path("secret/..new")).unwrap();
    fs::rename(firm.path("secret/..new"), firm.path("secret/..data")).unwrap();
    for file in ["tls.crt", "tls.key"] {
        let _ = symlink(format!("..data/{file}"), firm.path("secret").join(file));
    }
}

fn secured(last_year: i32, flags: &[&str]) -> (Firm, Authority) {
    let mut firm = Firm::guarded(&["hedge"], &[]);
    let authority = Authority::new(&firm, "ca.pem");
    authority.issue(&firm, "secret/..v1", last_year);
    mount(&firm, "..v1");
    firm.serve(&[&TLS, flags].concat());
    (firm, authority)
}

fn list(firm: &Firm, flags: &str) -> String {
    format!("list --desk fx --server https://{} {flags}", firm.address)
}

#[tokio::test]
async fn a_certificate_is_swapped_under_a_live_watch_and_a_bad_one_leaves_the_old_in_use() {
    let (firm, _) = secured(2999, &[]);
    let client = |ca: &str| {
        Client::builder(&firm.address).ca(firm.path(ca)).token(&firm.token).timeout(PATIENCE).build().unwrap()
    };
    // It trusts only the first CA, so it could not connect again.
    let subscription = client("ca.pem").desk("fx").unwrap().subscribe().await.unwrap();
    let second = Authority::new(&firm, "second.pem");
    second.issue(&firm, "secret/..v2", 2999);
    mount(&firm, "..v2");
    until("the new certificate", async || client("second.pem").admin().status().await.ok()).await;
    assert!(client("ca.pem").admin().status().await.is_err());

    second.issue(&firm, "secret/..expired", 2001);
    for (version, file, bytes) in [
        ("..cut", "tls.crt", b"-----BEGIN CERT".to_vec()),
        ("..mixed", "tls.key", fs::read(firm.path("secret/..v1/tls.key")).unwrap()),
    ] {
        second.issue(&firm, &format!("secret/{version}"), 2999);
        write(firm.path("secret").join(version).join(file), bytes);
    }
    write(firm.path("secret/..ca/tls.crt"), second.0.pem());
    write(firm.path("secret/..ca/tls.key"), second.0.key().serialize_pem());
    for (version, words) in [
        ("..ca", "marked as a CA"),
        ("..cut", "no whole certificate"),
        ("..mixed", "not the certificate of the key"),
        ("..expired", "expired at 2001"),
    ] {
        mount(&firm, version);
        let said = async || client("second.pem").admin().status().await.unwrap().warnings.pop();
        until(words, async || said().await.filter(|warning| warning.detail.contains(words))).await;
        assert!(firm.log().contains(words));
    }
    mount(&firm, "..v2");
    until("the warning to clear", async || {
        client("second.pem").admin().status().await.unwrap().warnings.is_empty().then_some(())
    })
    .await;
    subscription
        .wait_for(client("second.pem").desk("fx").unwrap().create("roll", "D", "", "r").await.unwrap().revision)
        .await
        .unwrap();
    assert!(!subscription.catalog().await.unwrap().stale);
}

#[test]
fn each_way_that_tls_fails_has_a_message_that_names_it() {
    let (mut firm, authority) = secured(2999, &[]);
    Authority::new(&firm, "wrong.pem");
    let pem = fs::read_to_string(firm.path("ca.pem")).unwrap();
    write(firm.path("pasted.pem"), format!("\u{feff}Our CA:\r\n  {}", pem.replace('\n', "\r\n  ")));
    assert!(firm.ok(&list(&firm, "--ca pasted.pem")).contains("hedge"));
    firm.fails(2, &list(&firm, "--ca wrong.pem"), "not signed by a CA that this client trusts");
    firm.fails(2, &list(&firm, "").replacen("list", "watch", 1), "not signed by a CA that this client trusts");
    firm.fails(2, &list(&firm, "--ca token"), "cannot use token: it holds no whole certificate");
    firm.fails(2, "list --desk fx", "use https://");
    firm.fails(2, "list --desk fx --ca ca.pem", "use https://");
    firm.fails(2, "serve --tls-cert secret/tls.crt --tls-key ca.pem", "no whole, unencrypted private key");

    authority.issue(&firm, "secret/..v1", 2001);
    firm.serve(&TLS);
    firm.fails(2, &list(&firm, "--ca ca.pem"), "its certificate expired at 2001-01-01");
    let address = std::mem::replace(&mut firm.address, "other.example:1".into());
    authority.issue(&firm, "secret/..v1", 2999);
    firm.address = address;
    firm.serve(&TLS);
    firm.fails(2, &list(&firm, "--ca ca.pem"), "not valid for name");
    firm.serve(&[]);
    firm.fails(2, &list(&firm, "--ca ca.pem"), "does not speak TLS");
}

#[test]
fn a_server_can_want_a_client_certificate() {
    let (firm, authority) = secured(2999, &["--tls-client-ca", "ca.pem"]);
    authority.issue(&firm, "good", 2999);
    authority.issue(&firm, "old", 2001);
    Authority::new(&firm, "wrong.pem").issue(&firm, "stranger", 2999);
    let with = |folder: &str| list(&firm, &format!("--ca ca.pem --cert {folder}/tls.crt --key {folder}/tls.key"));
    assert!(firm.ok(&with("good")).contains("hedge"));
    firm.fails(1, &format!("{} --token ''", with("good")), "needs a token");
    firm.fails(2, &list(&firm, "--ca ca.pem"), "wants a client certificate");
    firm.fails(2, &with("old"), "CertificateExpired");
    firm.fails(2, &with("stranger"), "UnknownCA");
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_reads_a_catalog_over_tls_with_a_token() {
    let (firm, _) = secured(2999, &[]);
    let token = firm.ok(&format!("token create --role desk --desk fx --ca ca.pem --server {}", firm.address));
    let call = |header: &str, desk: &str| {
        let data = format!(r#"{{"desk": "{desk}"}}"#);
        let argv = [
            "grpcurl",
            "-cacert",
            "ca.pem",
            "-H",
            header,
            "-d",
            &data,
            &firm.address,
            "skilldesk.v1.DeskService/ListSkills",
        ];
        let output = firm.program(&argv).output().expect("grpcurl is not on PATH");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let header = format!("authorization: Bearer {}", token.trim());
    assert!(call(&header, "fx").contains("\"hedge\""));
    assert!(call(&header, "rates").contains("PermissionDenied"));
    assert!(call("other: header", "fx").contains("Unauthenticated"));
}
