//! A scratch firm: a workspace, a real server on loopback, and the real commands.

#![allow(dead_code)]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;
use skilldesk::{Client, Update, Updates};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_skilldesk");
/// How long anything may take before a test gives up. No test passes or fails by being quick.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The generated client, for what our own would never send.
#[allow(missing_docs, clippy::enum_variant_names, clippy::large_enum_variant)]
pub mod pb {
    tonic::include_proto!("skilldesk.v1");
}

pub mod wire {
    pub use tonic_prost::ProstCodec as Codec;
}

/// A child that is killed when the test ends.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Its stdout, a line at a time.
    pub fn lines(&mut self) -> impl Iterator<Item = String> + use<> {
        let (sender, lines) = std::sync::mpsc::channel();
        let stdout = BufReader::new(self.0.stdout.take().unwrap());
        std::thread::spawn(move || stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        std::iter::from_fn(move || lines.recv_timeout(PATIENCE).ok())
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the process to end", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match look().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn next(updates: &mut Updates) -> Update {
    tokio::time::timeout(PATIENCE, updates.next()).await.expect("no update came").unwrap()
}

/// An update as `+name` and `-name`.
pub fn summary(update: &Update) -> String {
    let upserted = update.upserted.iter().map(|entry| format!("+{}", entry.name()));
    itertools::join(upserted.chain(update.removed.iter().map(|name| format!("-{name}"))), " ")
}

pub fn write(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path.as_ref().into()
}

/// Writes `root/name/SKILL.md`. `description` may go on with more lines of the header.
pub fn put_skill(root: impl AsRef<Path>, name: &str, description: &str) -> PathBuf {
    write(
        root.as_ref().join(name).join("SKILL.md"),
        format!("---\nname: {name}\ndescription: {description}\n---\nDo it.\n"),
    )
}

/// Writes `root/name/SKILL.md` with these instructions.
pub fn put_body(root: impl AsRef<Path>, name: &str, body: &str) -> PathBuf {
    write(root.as_ref().join(name).join("SKILL.md"), format!("---\nname: {name}\ndescription: D\n---\n{body}\n"))
}

pub struct Firm {
    pub server: Option<Process>,
    /// The same after a restart, so that clients find the server again.
    pub address: String,
    pub workspace: PathBuf,
    /// What commands and clients present. Empty for none.
    pub token: String,
    pub dir: TempDir,
}

impl Firm {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let firm = Self {
            server: None,
            address: own_address(),
            token: String::new(),
            workspace: dir.path().join("workspace"),
            dir,
        };
        fs::create_dir_all(firm.installed()).unwrap();
        firm
    }

    /// A running firm with these installed skills.
    pub fn serving(skills: &[&str]) -> Self {
        let mut firm = Self::new();
        skills.iter().for_each(|name| drop(put_skill(firm.installed(), name, "A skill.")));
        firm.serve(&[]);
        firm
    }

    /// A firm whose server has authentication on, and whose commands are the first admin's.
    pub fn guarded(skills: &[&str], flags: &[&str]) -> Self {
        let mut firm = Self::new();
        skills.iter().for_each(|name| drop(put_skill(firm.installed(), name, "A skill.")));
        firm.token = "0123456789abcdef".repeat(3);
        write(firm.path("token"), format!("\u{feff}{}\r\n", firm.token));
        firm.serve(&[&["--admin-token-file", "token"], flags].concat());
        firm
    }

    /// A new token, from the flags that follow `--role`.
    pub fn issue(&self, role: &str) -> String {
        self.ok(&format!("token create --role {role}")).trim_end().into()
    }

    pub fn client_with(&self, token: &str) -> Client {
        Client::builder(self.url()).timeout(PATIENCE).token(token).build().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn installed(&self) -> PathBuf {
        self.workspace.join("shared/skills/installed")
    }

    pub fn package(&self, name: &str) -> PathBuf {
        self.workspace.join("shared/packages").join(name).join("skills")
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn client(&self) -> Client {
        self.client_with(&self.token)
    }

    /// Whether any file of the store has this text.
    pub fn stores(&self, text: &str) -> bool {
        let mut files = walkdir::WalkDir::new(self.path("data")).into_iter().flatten();
        files.any(|file| String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()).contains(text))
    }

    /// The status and the body of a path on the server's `--metrics` side.
    pub fn http(&self, path: &str) -> (u16, String) {
        let (log, mut answer) = (self.log(), String::new());
        let address = log.split_once("are at http://").and_then(|(_, rest)| rest.split_once('/')).unwrap().0;
        let mut stream = std::net::TcpStream::connect(address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        std::io::Read::read_to_string(&mut stream, &mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    pub fn metric(&self, name: &str) -> f64 {
        self.http("/metrics")
            .1
            .lines()
            .find_map(|line| line.strip_prefix(&format!("skilldesk_{name} "))?.parse().ok())
            .unwrap()
    }

    /// Writes past this offset of any file fail, the server's log included.
    #[cfg(target_os = "linux")]
    pub fn limit_files(&self, bytes: Option<u64>) {
        if let Some(server) = &self.server {
            let limits = (bytes.unwrap_or(rlimit::INFINITY), rlimit::INFINITY);
            rlimit::prlimit(server.0.id() as i32, rlimit::Resource::FSIZE, Some(limits), None).unwrap();
        }
    }

    /// The length of a store's file, without the zeros that it has grown ahead by.
    pub fn filled(&self, file: impl AsRef<Path>) -> u64 {
        fs::read(self.dir.path().join(file))
            .map_or(0, |bytes| bytes.iter().rposition(|byte| *byte != 0).unwrap_or(0) as u64 + 1)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("server.log")).unwrap()
    }

    pub fn serve(&mut self, flags: &[&str]) {
        self.serve_through(&[], flags);
    }

    /// Kills any server that is running, and starts one as the last arguments of `wrapper`.
    pub fn serve_through(&mut self, wrapper: &[&str], flags: &[&str]) {
        self.server = None;
        let mut command = self.program(&[wrapper, &[BINARY, "serve"], flags].concat());
        command
            .env("SKILLDESK_WORKSPACE", &self.workspace)
            .env("SKILLDESK_DATA", "data")
            .env("SKILLDESK_LISTEN", &self.address);
        let mut server = Process(command.stderr(File::create(self.path("server.log")).unwrap()).spawn().unwrap());
        self.address = eventually("the server to listen", || {
            assert!(server.0.try_wait().unwrap().is_none(), "the server ended: {}", self.log());
            Some(self.log().split_once("listening on ")?.1.split_once([' ', '"'])?.0.to_owned())
        });
        self.server = Some(server);
    }

    pub fn program(&self, argv: &[&str]) -> Command {
        let mut command = Command::new(argv[0]);
        command.args(&argv[1..]).current_dir(self.dir.path()).env_clear().stdin(Stdio::null());
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("SKILLDESK_SERVER", self.url()).env("SKILLDESK_TIMEOUT", "60").env("SKILLDESK_TOKEN", &self.token);
        command
    }

    /// A command, whose arguments are split at spaces except inside single quotes.
    pub fn command(&self, line: &str) -> Command {
        let parts = line.split('\'').enumerate();
        let words =
            parts.flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
        self.program(&[BINARY].into_iter().chain(words).collect::<Vec<_>>())
    }

    /// A command with 512 MiB of address space and 30 s of CPU.
    pub fn capped(&self, arguments: &[&str]) -> Command {
        self.program(
            &[&["sh", "-c", "ulimit -v 524288 && ulimit -t 30 && exec \"$@\"", "sh", BINARY], arguments].concat(),
        )
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process(self.command(line).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }

    pub fn feed(&self, line: &str, stdin: impl AsRef<[u8]>) -> Output {
        let mut child =
            self.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // A command that refuses its input may not read all of it.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
        child.wait_with_output().unwrap()
    }

    pub fn ok(&self, line: &str) -> String {
        let output = self.feed(line, "Own steps.");
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// What a command that must succeed says on stderr.
    pub fn told(&self, line: &str) -> String {
        let output = self.feed(line, "");
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// The supporting files of a skill of desk `fx`.
    pub fn files(&self, name: &str) -> Vec<String> {
        serde_json::from_value(self.json(&format!("show {name} --desk fx"))["files"].take()).unwrap()
    }

    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Runs a command that must end with this code and a one-line error that has these words.
    pub fn fails(&self, code: i32, line: &str, words: &str) {
        assert_failure(&self.feed(line, "Own steps."), code, words);
    }

    /// Gives an installed skill these instructions, and answers with the revision.
    pub fn publish(&self, name: &str, body: &str) -> u64 {
        put_body(self.installed(), name, body);
        self.json("rescan")["revision"].as_u64().unwrap()
    }

    pub fn body(&self, name: &str, desk: &str) -> String {
        self.json(&format!("show {name} --desk {desk}"))["body"].as_str().unwrap().into()
    }

    pub fn names(&self, desk: &str) -> Vec<String> {
        names(&self.json(&format!("list --desk {desk}"))["skills"])
    }
}

pub fn assert_failure(output: &Output, code: i32, words: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    let errors: Vec<_> = stderr.lines().skip_while(|line| !line.starts_with("error: ")).collect();
    assert!(
        output.status.code() == Some(code) && errors.len() == 1 && errors[0].contains(words),
        "wanted {code} and {words:?}: {output:?}"
    );
}

pub fn names(list: &Value) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap().to_owned()).collect()
}

/// On Linux each firm has a loopback address to itself, so nothing takes its port during a restart.
fn own_address() -> String {
    static FIRMS: AtomicU32 = AtomicU32::new(0);
    let (count, process) = (FIRMS.fetch_add(1, Ordering::Relaxed), std::process::id());
    if cfg!(target_os = "linux") {
        format!("127.{}.{}.{}:0", 1 + process % 250, count / 250, 1 + count % 250)
    } else {
        "127.0.0.1:0".into()
    }
}

pub async fn subscribers(client: &Client) -> Vec<skilldesk::Subscriber> {
    client.admin().subscribers(&Default::default()).await.unwrap().subscribers
}

/// A message for the generated client, with this token if there is one.
pub fn bearing<T>(token: &str, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    if !token.is_empty() {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    request
}

pub fn channel(firm: &Firm) -> tonic::transport::Channel {
    tonic::transport::Endpoint::from_shared(firm.url()).unwrap().initial_stream_window_size(1024).connect_lazy()
}

/// Reads a stream to its end.
pub async fn end<T>(mut stream: tonic::Streaming<T>) -> Result<(), tonic::Status> {
    while stream.message().await?.is_some() {}
    Ok(())
}
