//! The transport: lines of JSON on stdin and stdout.

use std::io::{self, BufRead};

use bytes::Bytes;
use rmcp::RoleServer;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::Stdout;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Reason, Result};

type Stdin = StreamReader<ReceiverStream<io::Result<Bytes>>, Bytes>;

pub(super) struct Stdio(AsyncRwTransport<RoleServer, Stdin, Stdout>);

impl Stdio {
    /// `ended` is cancelled when there is no more to read.
    pub fn open(ended: CancellationToken) -> Result<Self> {
        let (sender, pieces) = mpsc::channel(4);
        // A read on tokio's pool cannot be cancelled, and would hold up the exit.
        let thread = std::thread::Builder::new().name("stdin".into()).spawn(move || {
            read_stdin(&sender);
            ended.cancel();
        });
        thread.map_err(|error| Error::new(Reason::CannotStart, format!("cannot start a thread: {error}")))?;
        Ok(Self(AsyncRwTransport::new(StreamReader::new(ReceiverStream::new(pieces)), tokio::io::stdout())))
    }
}

fn read_stdin(pieces: &mpsc::Sender<io::Result<Bytes>>) {
    let mut stdin = io::stdin().lock();
    loop {
        let piece = match stdin.fill_buf() {
            Ok([]) => return,
            Ok(piece) => Bytes::copy_from_slice(piece),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return tracing::warn!("cannot read stdin: {error}"),
        };
        stdin.consume(piece.len());
        if pieces.blocking_send(Ok(piece)).is_err() {
            return;
        }
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.0.send(message)
    }

    /// This server asks nothing, so a response is a stray. rmcp would end the session on an early one.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            let message = self.0.receive().await?;
            if matches!(message, JsonRpcMessage::Request(_) | JsonRpcMessage::Notification(_)) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.0.close().await
    }
}
