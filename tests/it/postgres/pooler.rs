//! A real PgBouncer in front of a test's database. It needs `pgbouncer` on PATH.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::database::{Database, PASSWORD};
use crate::support::{Process, eventually};

pub struct Pooler {
    pub address: SocketAddr,
    pub process: Process,
}

impl Pooler {
    /// `settings` are lines of its `[pgbouncer]` section.
    pub fn start(database: &Database, settings: &str) -> Self {
        let (ip, database_port) = (database.address.ip(), database.address.port());
        let address = TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap();
        let port = address.port();
        let users = database.put("users", &format!("\"skills\" \"{PASSWORD}\"\n"));
        let config = format!(
            "[databases]\n* = host={ip} port={database_port}\n[pgbouncer]\nlisten_addr = {ip}\nlisten_port = {port}\n\
            unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {}\n{settings}\n",
            users.display()
        );
        let mut command = Command::new(which::which("pgbouncer").expect("pgbouncer is not on PATH"));
        if database.is_root {
            command.args(["--user", "nobody"]);
        }
        command.arg(database.put(&format!("pgbouncer-{port}.ini"), &config)).stderr(Stdio::null());
        let process = Process(command.spawn().unwrap());
        eventually("PgBouncer to listen", || TcpStream::connect(address).ok());
        Self { address, process }
    }

    pub fn url(&self) -> String {
        format!("postgres://skills:{PASSWORD}@{}/postgres", self.address)
    }
}
