//! The accept loop. It is ours and not tonic's, so that one stalled connection can be closed.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::error::{Error, Reason, Result};
use crate::grpc::Connection;

/// Room for a whole fleet that reconnects at once. The system may allow less.
const BACKLOG: u32 = 16_384;
/// What one stream may queue for a reader that is slow. hyper's default is 400 KiB.
const SEND_BUFFER_BYTES: usize = 16 << 10;
const STREAMS: u32 = 1024;
/// A peer that has gone without a word is found by a ping after this long, and dropped as long again after.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub(super) struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            Ok(Self { address: socket.local_addr()?, socket })
        };
        bind().map_err(|error: std::io::Error| {
            Error::new(Reason::CannotStart, format!("cannot listen on {address}: {error}; choose another address"))
        })
    }

    /// Serves until `draining`, and then until the last connection has finished its calls.
    pub async fn serve(self, routes: Routes, draining: CancellationToken) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                () = draining.cancelled() => break,
                Some(_) = connections.join_next() => {}
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, _)) => drop(connections.spawn(connection(stream, routes.clone(), draining.clone()))),
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection; if files have run out, raise `ulimit -n`");
                        tokio::time::sleep(Duration::from_millis(250)).await;
                    }
                },
            }
        }
        drop(self.socket);
        while connections.join_next().await.is_some() {}
    }
}

async fn connection(stream: TcpStream, routes: Routes, draining: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let connection = Connection::default();
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(connection.clone());
        routes.call(request)
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(KEEPALIVE).keep_alive_timeout(KEEPALIVE);
    builder.max_send_buf_size(SEND_BUFFER_BYTES).max_concurrent_streams(STREAMS).auto_date_header(false);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let mut told_to_go = false;
    loop {
        tokio::select! {
            _ = &mut serving => return,
            () = connection.close.cancelled() => return,
            () = draining.cancelled(), if !told_to_go => {
                serving.as_mut().graceful_shutdown();
                told_to_go = true;
            }
        }
    }
}
