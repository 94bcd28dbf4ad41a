//! A TCP proxy whose connections can be cut, delayed, held and lost.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// A count that rises does its harm to the connections that are open then, and to no later one.
#[derive(Clone, Copy, Default)]
pub struct Weather {
    /// How long each piece waits.
    pub delay: Duration,
    /// Nothing moves, and nothing is lost.
    pub held: bool,
    pub cuts: u64,
    /// All that goes to the server, or comes from it, vanishes from then on. So does a close.
    pub losses: [u64; 2],
    /// While it is above zero, each new connection is closed at once.
    blocks: usize,
}

/// Lets a client take its own link down, apart from the faults.
pub struct Switch(Arc<watch::Sender<Weather>>);

/// No new connection gets through until it is dropped.
pub struct Block(Arc<watch::Sender<Weather>>);

impl Switch {
    pub fn block(&self) -> Block {
        self.0.send_modify(|weather| weather.blocks += 1);
        Block(Arc::clone(&self.0))
    }

    pub fn cut(&self) {
        self.0.send_modify(|weather| weather.cuts += 1);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.0.send_modify(|weather| weather.blocks -= 1);
    }
}

pub struct Link {
    pub address: SocketAddr,
    pub weather: Arc<watch::Sender<Weather>>,
}

impl Link {
    /// Each connection goes to one of `targets`, as through a load balancer.
    pub async fn to(targets: Vec<SocketAddr>, mut rng: fastrand::Rng) -> Self {
        let (listener, (weather, watched)) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::channel(Weather::default()));
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            loop {
                let (client, _) = listener.accept().await.unwrap();
                tokio::spawn(carry(client, *rng.choice(&targets).unwrap(), watched.clone()));
            }
        });
        Self { address, weather: Arc::new(weather) }
    }

    pub fn switch(&self) -> Switch {
        Switch(Arc::clone(&self.weather))
    }

    pub fn clear(&self) {
        self.weather.send_modify(|weather| (weather.delay, weather.held) = (Duration::ZERO, false));
    }
}

async fn carry(mut client: TcpStream, target: SocketAddr, mut weather: watch::Receiver<Weather>) {
    let began = *weather.borrow();
    if began.blocks > 0 {
        return;
    }
    let Ok(mut server) = TcpStream::connect(target).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let both = futures_util::future::join(
        pump(from_client, to_server, weather.clone(), move |now| now.losses[0] != began.losses[0]),
        pump(from_server, to_client, weather.clone(), move |now| now.losses[1] != began.losses[1]),
    );
    tokio::select! {
        _ = both => {}
        _ = weather.wait_for(|now| now.cuts != began.cuts) => {}
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut weather: watch::Receiver<Weather>,
    is_lost: impl Fn(Weather) -> bool,
) {
    let mut piece = [0; 4096];
    loop {
        let count = from.read(&mut piece).await.unwrap_or(0);
        let Ok(now) = weather.wait_for(|now| !now.held).await.map(|now| *now) else { return };
        if !now.delay.is_zero() {
            tokio::time::sleep(now.delay).await;
        }
        match (count, is_lost(now)) {
            (0, true) => return,
            (0, false) => return drop(to.shutdown().await),
            (_, true) => {}
            (_, false) => drop(to.write_all(&piece[..count]).await),
        }
    }
}
