//! The newest state, and the waking of the streams that a change can touch.
//!
//! Streams are woken, never queued for: each then reads whatever state is newest.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::catalog::Scope;
use crate::skill::{DeskName, Warning};
use crate::state::State;

pub(super) struct Published {
    state: RwLock<Arc<State>>,
    /// One channel for each desk that has a stream.
    desks: Mutex<HashMap<DeskName, watch::Sender<()>>>,
    /// What is wrong with the server, by its warning's code.
    notices: Mutex<BTreeMap<&'static str, String>>,
    /// When the state was last known to be the store's newest.
    reached: Mutex<Instant>,
}

impl Published {
    pub fn new(state: State) -> Self {
        Self {
            state: RwLock::new(Arc::new(state)),
            desks: Mutex::default(),
            notices: Mutex::default(),
            reached: Mutex::new(Instant::now()),
        }
    }

    pub fn state(&self) -> Arc<State> {
        Arc::clone(&self.state.read())
    }

    pub fn notice(&self, code: &'static str, trouble: Option<String>) {
        let mut notices = self.notices.lock();
        match (notices.remove(code), &trouble) {
            (before, Some(now)) if before.as_ref() != Some(now) => {
                tracing::error!("{} [{code}]", crate::error::printable(now))
            }
            (Some(_), None) => tracing::info!("[{code}] has cleared"),
            _ => {}
        }
        notices.extend(trouble.map(|trouble| (code, trouble)));
    }

    pub fn has_notice(&self, code: &str) -> bool {
        self.notices.lock().contains_key(code)
    }

    pub fn reached(&self) {
        *self.reached.lock() = Instant::now();
    }

    pub fn silence(&self) -> Duration {
        self.reached.lock().elapsed()
    }

    pub fn notices(&self) -> Vec<Warning> {
        self.notices.lock().iter().map(|(code, detail)| Warning::new(code, None, detail)).collect()
    }

    /// Makes a durable state visible, and wakes the desks in these scopes.
    pub fn publish(&self, state: State, reach: Vec<Scope>) {
        let state = Arc::new(state);
        let old = std::mem::replace(&mut *self.state.write(), Arc::clone(&state));
        let reach: HashSet<Scope> = reach.into_iter().collect();
        let desks = self.desks.lock();
        if reach.iter().any(|scope| !matches!(scope, Scope::Desk(_))) {
            let in_reach = |desk: &DeskName| {
                reach.contains(&Scope::Firm)
                    || state.lineage(&Scope::Desk(desk.clone())).iter().any(|scope| reach.contains(scope))
            };
            desks.iter().filter(|(desk, _)| in_reach(desk)).for_each(|(_, channel)| channel.send_replace(()));
        } else {
            let channel = |scope: &Scope| if let Scope::Desk(desk) = scope { desks.get(desk) } else { None };
            reach.iter().filter_map(channel).for_each(|channel| channel.send_replace(()));
        }
        drop((desks, old));
    }
}

/// One stream's registration.
pub(crate) struct Wakeup {
    published: Arc<Published>,
    desk: DeskName,
    woken: Option<watch::Receiver<()>>,
}

impl Wakeup {
    pub(super) fn new(published: Arc<Published>, desk: DeskName) -> Self {
        let woken = Some(published.desks.lock().entry(desk.clone()).or_default().subscribe());
        Self { published, desk, woken }
    }

    /// Returns once there has been a change in reach since the last time that it did.
    pub async fn changed(&mut self) {
        if let Some(woken) = &mut self.woken {
            // The sender lives for as long as any receiver.
            let _ = woken.changed().await;
        }
    }
}

impl Drop for Wakeup {
    fn drop(&mut self) {
        let mut desks = self.published.desks.lock();
        self.woken = None;
        if desks.get(&self.desk).is_some_and(|channel| channel.receiver_count() == 0) {
            desks.remove(&self.desk);
        }
    }
}
