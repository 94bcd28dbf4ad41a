//! A real PostgreSQL of one test's own. It needs `initdb` and `pg_ctl` on PATH.

#![allow(dead_code, clippy::unwrap_used)]

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

pub const PASSWORD: &str = "swordfish";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Database {
    pub address: SocketAddr,
    dir: tempfile::TempDir,
    pub is_root: bool,
}

impl Database {
    pub fn start() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        // An address to itself, so that nothing takes its port during a restart.
        let host = format!("127.{}.250.{}:0", 1 + std::process::id() % 250, COUNT.fetch_add(1, Ordering::Relaxed));
        let (address, dir) = (TcpListener::bind(host).unwrap().local_addr().unwrap(), tempfile::tempdir().unwrap());
        let database = Self { address, is_root: dir.path().metadata().unwrap().uid() == 0, dir };
        database.own(database.dir.path().into());
        database.put("password", PASSWORD);
        database.run(
            "initdb",
            &["-D", "data", "-U", "skills", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync", "--locale=C"],
        );
        database.configure(&format!(
            "listen_addresses = '{}'\nport = {}\nunix_socket_directories = ''",
            address.ip(),
            address.port()
        ));
        database.up();
        database
    }

    fn own(&self, path: PathBuf) -> PathBuf {
        self.is_root.then(|| chown(&path, Some(NOBODY), Some(NOBODY)).unwrap());
        path
    }

    /// Writes a file that only the database can read.
    pub fn put(&self, name: &str, text: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        self.own(path)
    }

    /// Adds lines to its configuration, for its next start.
    pub fn configure(&self, lines: &str) {
        let path = self.dir.path().join("data/postgresql.conf");
        fs::write(&path, fs::read_to_string(&path).unwrap() + lines + "\n").unwrap();
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(which::which(program).unwrap_or_else(|_| panic!("{program} is not on PATH")));
        command.args(arguments).current_dir(self.dir.path()).env("HOME", self.dir.path());
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Runs a program in its folder, as its user.
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program, arguments).output().unwrap();
        assert!(output.status.success(), "{output:?} {:?}", fs::read_to_string(self.dir.path().join("log")));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn sql(&self, sql: &str) -> String {
        self.run("psql", &["-XAtc", sql, &self.url()]).trim().into()
    }

    pub fn url(&self) -> String {
        format!("postgres://skills:{PASSWORD}@{}/postgres", self.address)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    pub fn up(&self) {
        self.run("pg_ctl", &["-D", "data", "-l", "log", "-w", "start"]);
    }

    /// Stops it with no checkpoint, so that its next start is a recovery.
    pub fn crash(&self) {
        self.run("pg_ctl", &["-D", "data", "-m", "immediate", "-w", "stop"]);
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl", &["-D", "data", "-m", "immediate", "-w", "stop"]).output();
    }
}
