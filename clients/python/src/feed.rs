//! Values that Python reads one by one, such as events and a synced folder's passes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use skilldesk::{Error, Reason, Result};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::call::{Output, within};
use crate::process::Owned;
use crate::values::ToPy;

type Item = Box<dyn ToPy + Send + Sync>;

/// A value stays here until Python has it, so a wait that is cancelled at the last moment loses none.
pub struct Reader<S> {
    pub source: S,
    pub ready: Option<Item>,
}

impl<S> Reader<S> {
    pub fn shared(source: S) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { source, ready: None }))
    }
}

impl<S: Send + 'static> Output for OwnedMutexGuard<Reader<S>> {
    fn deliver(mut self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let value = self.ready.as_deref().to_py(py)?;
        self.ready = None;
        Ok(value)
    }
}

pub fn closed() -> Error {
    Error::new(Reason::Closed, "it is closed, and has nothing more to give")
}

/// Where a feed's task puts its values.
pub struct Outlet(mpsc::Sender<Result<Item>>);

impl Outlet {
    /// Works for the next value only once the last has been taken.
    pub async fn pass_on<T: ToPy + Send + Sync + 'static>(&self, next: impl Future<Output = Result<T>>) -> Result<()> {
        let room = self.0.reserve().await.map_err(|_| closed())?;
        room.send(Ok(Box::new(next.await?)));
        Ok(())
    }

    /// Gives an error as the last value.
    pub async fn fail(&self, error: Error) {
        let _ = self.0.send(Err(error)).await;
    }
}

#[derive(Clone)]
pub struct Shared {
    reader: Arc<Mutex<Reader<mpsc::Receiver<Result<Item>>>>>,
    closing: CancellationToken,
    ended: CancellationToken,
}

impl Shared {
    pub async fn close(&self) {
        self.closing.cancel();
        self.ended.cancelled().await;
    }
}

/// The values of a task, which ends when this is closed or dropped.
#[pyclass(frozen, module = "skilldesk._native")]
pub struct Feed(Owned<Shared>, #[allow(dead_code)] Owned<DropGuard>);

impl Feed {
    pub fn start<F: Future<Output = Result<Infallible>> + Send + 'static>(work: impl FnOnce(Outlet) -> F) -> Self {
        Self::start_shared(work).0
    }

    /// Also gives a handle by which Rust can close it.
    pub fn start_shared<F: Future<Output = Result<Infallible>> + Send + 'static>(
        work: impl FnOnce(Outlet) -> F,
    ) -> (Self, Shared) {
        let (sender, items) = mpsc::channel(1);
        let (closing, ended) = (CancellationToken::new(), CancellationToken::new());
        let (work, ending) = (closing.clone().run_until_cancelled_owned(work(Outlet(sender.clone()))), ended.clone());
        tokio::spawn(async move {
            let ending = ending.drop_guard();
            let outcome = work.await;
            drop(ending);
            if let Some(Err(error)) = outcome {
                let _ = sender.send(Err(error)).await;
            }
        });
        let guard = closing.clone().drop_guard();
        let shared = Shared { reader: Reader::shared(items), closing, ended };
        (Self(Owned::new(shared.clone()), Owned::new(guard)), shared)
    }
}

impl Output for Feed {
    fn deliver(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        self.into_bound_py_any(py)
    }
}

calls! {
    impl Feed as feed {}

    next(timeout: Option<Duration>) => within(timeout, async {
        let mut reader = feed.reader.lock_owned().await;
        if feed.closing.is_cancelled() {
            return Err(closed());
        } else if reader.ready.is_none() {
            let item = reader.source.recv().await.ok_or_else(closed)?;
            // Nothing follows an error, even if the task lives on.
            reader.ready = Some(item.inspect_err(|_| reader.source.close())?);
        }
        Ok(reader)
    }).await;
    close() => {
        feed.close().await;
        Ok(())
    };
}
