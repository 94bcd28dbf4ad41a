//! A real etcd with its default settings, whose watchers read a prefix and then watch it.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use prost::Message;

use super::{CHANGE_BYTES, Call, Connection, Heard, Request, SHARED_SKILLS, Target, take_of, text};

/// `PutRequest` and `RangeRequest` both begin so.
#[derive(Message)]
struct Pair {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value_or_end: String,
}

#[derive(Message)]
struct Header {
    #[prost(int64, tag = 3)]
    revision: i64,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = 1)]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = 5)]
    value: Vec<u8>,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, required, tag = 1)]
    header: Header,
    #[prost(message, repeated, tag = 2)]
    kvs: Vec<KeyValue>,
}

#[derive(Message)]
struct WatchCreate {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    range_end: String,
    #[prost(int64, tag = 3)]
    start_revision: i64,
}

#[derive(Message)]
struct WatchRequest {
    #[prost(message, required, tag = 1)]
    create: WatchCreate,
}

#[derive(Message)]
struct Event {
    #[prost(message, required, tag = 2)]
    kv: KeyValue,
}

#[derive(Message)]
struct WatchResponse {
    #[prost(message, repeated, tag = 11)]
    events: Vec<Event>,
}

pub struct Etcd {
    server: Child,
    address: String,
    _data: tempfile::TempDir,
}

fn put(key: String, value: String) -> Request {
    Request::new("/etcdserverpb.KV/Put", [Pair { key, value_or_end: value }])
}

impl Etcd {
    pub fn version() -> String {
        let said = Command::new("etcd").arg("--version").output().expect("etcd must be on PATH").stdout;
        String::from_utf8_lossy(&said).lines().next().unwrap().replace("Version: ", "")
    }

    pub async fn start() -> Arc<Self> {
        let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, peers] = ports.map(|port| port.local_addr().unwrap().to_string());
        let (data, mut command) = (tempfile::tempdir().unwrap(), Command::new("etcd"));
        command.arg("--data-dir").arg(data.path().join("data")).arg(format!("--listen-peer-urls=http://{peers}"));
        command.args(["listen", "advertise"].map(|verb| format!("--{verb}-client-urls=http://{address}")));
        let etcd = Self { server: command.stderr(Stdio::null()).spawn().unwrap(), address, _data: data };
        while tokio::net::TcpStream::connect(&etcd.address).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let connection = Connection::open(&etcd.address).await;
        for skill in 0..SHARED_SKILLS {
            connection.unary(put(format!("skills/s{skill}"), text(0, skill, CHANGE_BYTES))).await;
        }
        Arc::new(etcd)
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        let _ = (self.server.kill(), self.server.wait());
    }
}

#[async_trait]
impl Target for Etcd {
    fn address(&self) -> String {
        self.address.clone()
    }

    fn process(&self) -> u32 {
        self.server.id()
    }

    async fn watch(&self, connection: &Connection, _: usize) -> Call {
        let (key, range_end) = ("skills/".to_owned(), "skills0".to_owned());
        let range =
            Request::new("/etcdserverpb.KV/Range", [Pair { key: key.clone(), value_or_end: range_end.clone() }]);
        let RangeResponse { header, kvs } = Message::decode(connection.unary(range).await).unwrap();
        assert_eq!(kvs.len(), SHARED_SKILLS);
        let create = WatchCreate { key, range_end, start_revision: header.revision + 1 };
        let mut call =
            connection.call(Request::new("/etcdserverpb.Watch/Watch", [WatchRequest { create }]), false).await;
        call.next().await.unwrap();
        call
    }

    fn hear(&self, _: usize, message: Bytes) -> Heard {
        let events = WatchResponse::decode(message).unwrap().events;
        Heard { take: events.last().and_then(|event| take_of(&event.kv.value)), ..Heard::default() }
    }

    fn change(&self, take: u64) -> Request {
        put("skills/s0".into(), text(take, 0, CHANGE_BYTES))
    }

    fn write(&self, writer: usize, take: u64) -> Request {
        put(format!("own/d{writer}"), text(take, writer, CHANGE_BYTES))
    }
}
