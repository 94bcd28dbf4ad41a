//! libpq's URLs, in the shapes that providers hand out.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::first_row;
use crate::database::{Database, PASSWORD};
use crate::support::*;

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// A certificate and its key, as PEM.
    fn issue(&self, common_name: &str, hosts: &[&str]) -> (String, String) {
        let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, common_name);
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}

/// Restarts the database so that it takes only TLS, with these further conditions. The firm gets the CA as `ca.crt`.
fn secure(database: &Database, firm: &Firm, conditions: &str) -> Authority {
    let authority = Authority::new();
    let (certificate, key) = authority.issue("database", &[&database.address.ip().to_string(), "db.test"]);
    database.put("data/server.crt", &certificate);
    database.put("data/server.key", &key);
    database.put("data/ca.crt", &authority.0.pem());
    let rules = format!("local all all scram-sha-256\nhostssl all all all scram-sha-256 {conditions}\n");
    let socket = database.put("data/pg_hba.conf", &rules).with_file_name("");
    database.configure(&format!("ssl = on\nssl_ca_file = 'ca.crt'\nunix_socket_directories = '{}'", socket.display()));
    database.crash();
    database.up();
    write(firm.path("ca.crt"), authority.0.pem());
    authority
}

#[test]
#[ignore = "needs PostgreSQL"]
fn providers_urls_are_taken_and_the_server_is_always_verified() {
    let (database, mut firm) = (Database::start(), Firm::new());
    secure(&database, &firm, "");
    let (url, ip, port) = (database.url(), database.address.ip(), database.address.port());
    let login = format!("postgresql://skills:{PASSWORD}@");
    let socket = database.sql("SHOW unix_socket_directories");
    let urls = [
        format!("{url}?sslmode=require&channel_binding=require&options=-c%20work_mem%3D8MB"),
        format!("{url}?sslmode=verify-full&sslrootcert=system&sslnegotiation=postgres&gssencmode=disable"),
        format!("{url}?ssl=true&connect_timeout=10&keepalives=1&keepalives_count=3&client_encoding=UTF8"),
        format!("{url}?sslmode=prefer&sslrootcert=ca.crt&target_session_attrs=primary&load_balance_hosts=random"),
        format!("{login}db.test:{port}/postgres?hostaddr={ip}&sslmode=verify-ca&sslrootcert=ca.crt"),
        format!("{login}/postgres?hostaddr={ip}&port={port}&sslmode=require"),
        format!("postgresql:///?host={ip},{ip}&port=1,{port}&user=skills&password={PASSWORD}&dbname=postgres&ssl=true"),
        format!("{login}localhost:{port}/postgres?host={socket}&sslmode=require"),
    ];
    for (index, url) in urls.iter().enumerate() {
        let url = format!("{url}&application_name=shape{index}");
        firm.serve_through(&["env", "SSL_CERT_FILE=ca.crt"], &["--store", &url]);
        first_row(&database, &format!("SELECT pid FROM pg_stat_activity WHERE application_name = 'shape{index}'"));
    }
    for url in [
        format!("{url}?sslmode=require"),
        format!("{url}?sslrootcert=system"),
        format!("{login}other.test:{port}/postgres?hostaddr={ip}&sslmode=verify-ca&sslrootcert=ca.crt"),
    ] {
        firm.fails(1, &format!("serve --store {url}"), "invalid peer certificate");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_client_certificate_is_presented_and_can_be_renewed_with_no_restart() {
    let (database, mut firm) = (Database::start(), Firm::new());
    let authority = secure(&database, &firm, "clientcert=verify-ca");
    let install = |firm: &Firm, name: &str| {
        let (certificate, key) = authority.issue(name, &[]);
        write(firm.path("client.crt"), certificate);
        write(firm.path("client.key"), key);
    };
    let url = format!("{}?sslrootcert=ca.crt", database.url());
    firm.fails(1, &format!("serve --store {url}"), "requires a valid client certificate");
    install(&firm, "old");
    firm.serve(&["--store", &format!("{url}&sslcert=client.crt&sslkey=client.key")]);

    install(&firm, "renewed");
    database.configure("log_connections = on");
    database.put("data/pg_hba.conf", "hostssl all all all cert map=renewed\n");
    database.put("data/pg_ident.conf", "renewed renewed skills\n");
    database.crash();
    database.up();
    eventually("a connection", || database.log().contains("identity=\"CN=renewed\"").then_some(()));
    eventually("a read", || firm.feed("list --desk fx", "").status.success().then_some(()));
}

#[test]
fn an_option_that_cannot_be_honoured_is_named_and_the_password_is_not() {
    for (query, words) in [
        ("sslcrl=list.pem", "\"sslcrl\""),
        ("sslpassword=swordfish", "\"sslpassword\""),
        ("pgbouncer=true", "\"pgbouncer\""),
        ("gssencmode=require", "\"gssencmode\""),
        ("target_session_attrs=read-only", "\"target_session_attrs\""),
        ("connect_timeout=soon", "\"connect_timeout\""),
        ("sslmode=none", "sslmode"),
        ("sslcert=client.crt", "sslkey"),
        ("sslmode=disable&channel_binding=require", "channel_binding"),
        ("sslmode=disable&sslnegotiation=direct", "sslnegotiation"),
        ("port=1,2", "one port"),
        ("hostaddr=nowhere", "hostaddr"),
        ("password=sword&fish=1", "%26"),
    ] {
        let output = Firm::new().feed(&format!("serve --store postgres://me:swordfish@127.0.0.1:1/db?{query}"), "");
        assert_failure(&output, 2, words);
        assert!(!String::from_utf8_lossy(&output.stderr).contains("fish"), "{output:?}");
    }
}

/// PostgreSQL 15 has no direct negotiation, so a listener reads the first bytes.
#[test]
fn direct_negotiation_opens_with_a_handshake_that_names_the_protocol() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let firm = Firm::new();
    let _server =
        firm.spawn(&format!("serve --store postgres://me@{}/db?sslnegotiation=direct", listener.local_addr().unwrap()));
    listener.set_nonblocking(true).unwrap();
    let (mut stream, _) = eventually("a connection", || listener.accept().ok());
    stream.set_nonblocking(false).unwrap();
    let mut acceptor = rustls::server::Acceptor::default();
    let accepted = eventually("the handshake", || {
        acceptor.read_tls(&mut stream).unwrap();
        acceptor.accept().map_err(|(error, _)| error).unwrap()
    });
    assert_eq!(accepted.client_hello().alpn().unwrap().collect::<Vec<_>>(), [b"postgresql"]);
}
