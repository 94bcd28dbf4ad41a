//! A call on the runtime, and how the Python thread or task that made it hears of it.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use skilldesk::{Error, Reason, Result};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use crate::process::{Owned, Process};
use crate::values::ToPy;
use crate::{exception, raised};

/// Defines the methods of a class `struct Class(Owned<T>)`.
///
/// Each `name(argument: Type, ..) => expression;` becomes a method that gives a [`Call`]. The
/// arguments are converted first. The expression runs on the runtime, with `this` a clone of the `T`,
/// and gives a `Result` of an [`Output`]. Ordinary methods go in the braces before those.
macro_rules! calls {
    (
        impl $class:ident as $this:ident { $($methods:tt)* }
        $($name:ident($($argument:ident: $type:ty),*) => $work:expr;)*
    ) => {
        #[pyo3::pymethods]
        #[allow(clippy::too_many_arguments)]
        impl $class {
            $($methods)*

            $(fn $name(&self, $($argument: $crate::arguments::Arg<$type>),*) -> pyo3::PyResult<$crate::call::Call> {
                let $this = self.0.get()?.clone();
                $(let $argument = $argument.0;)*
                Ok($crate::call::Call::new(async move { $work }))
            })*
        }
    };
}

/// What a call can end with. It is converted on the caller's thread.
pub trait Output: Send + 'static {
    fn deliver(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>>;
}

impl<T: ToPy + Send + 'static> Output for T {
    fn deliver(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        self.to_py(py)
    }
}

/// The output of a wait that the caller set a limit to.
pub struct InTime<T>(Option<T>);

pub async fn within<T>(limit: Option<Duration>, work: impl Future<Output = Result<T>>) -> Result<InTime<T>> {
    tokio::time::timeout(limit.unwrap_or(Duration::MAX), work).await.ok().transpose().map(InTime)
}

impl<T: Output> Output for InTime<T> {
    fn deliver(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        self.0.ok_or_else(|| exception("TIMED_OUT", "nothing came before the timeout", None))?.deliver(py)
    }
}

/// Runs work that blocks, such as reading folders.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::new(Reason::Internal, error.to_string()))?
}

/// A Python function, which Rust's threads may hold but never call.
#[derive(Clone)]
pub struct Function(pub Arc<Py<PyAny>>);

type Conversion = Box<dyn for<'py> FnOnce(Python<'py>) -> PyResult<Bound<'py, PyAny>> + Send>;
/// A tool's text, and whether it tells of a failure.
type Answer = (String, bool);

/// A value for a function of the caller's or, with no function, the call's outcome.
struct Message {
    function: Option<Function>,
    value: Conversion,
    question: Option<Question>,
}

/// The way back to whoever waits for the running call.
#[derive(Clone)]
pub struct Caller {
    messages: mpsc::UnboundedSender<Message>,
    timed: Arc<AtomicBool>,
}

tokio::task_local! {
    static CALLER: Caller;
}

impl Caller {
    pub fn current() -> Option<Self> {
        CALLER.try_with(Self::clone).ok()
    }

    /// Has the caller run a callback, and does not wait for that.
    pub fn tell(&self, function: &Function, value: impl Output) {
        self.send(Some(function.clone()), Ok(value), None);
    }

    /// From now on the call may give up on a question, so its caller must stay free to hear of that.
    pub fn time_questions(&self) {
        self.timed.store(true, Ordering::Relaxed);
    }

    /// Has the caller run a function, and waits for that. `None` if the caller has gone.
    pub async fn ask(&self, function: Function, value: impl Output) -> Option<Answer> {
        let (answer, mut answered) = mpsc::unbounded_channel();
        self.send(Some(function), Ok(value), Some(Question(Owned::new(answer), self.timed.load(Ordering::Relaxed))));
        tokio::select! {
            answer = answered.recv() => answer,
            () = self.messages.closed() => None,
        }
    }

    fn send(&self, function: Option<Function>, value: Result<impl Output>, question: Option<Question>) {
        let value: Conversion = Box::new(move |py| value.map_err(raised)?.deliver(py));
        let _ = self.messages.send(Message { function, value, question });
    }
}

/// A call's wait for one of the caller's functions. Any thread may answer.
#[pyclass(frozen, module = "skilldesk._native")]
pub struct Question(Owned<mpsc::UnboundedSender<Answer>>, bool);

calls! {
    impl Question as answer {
        fn timed(&self) -> bool {
            self.1
        }

        fn is_settled(&self) -> PyResult<bool> {
            Ok(self.0.get()?.is_closed())
        }

        fn answer(&self, text: &Bound<'_, pyo3::types::PyString>, is_error: bool) -> PyResult<()> {
            let _ = self.0.get()?.send((text.to_string_lossy().into_owned(), is_error));
            Ok(())
        }
    }

    // It ends once the call has its answer, or has stopped waiting for one.
    settled() => {
        answer.closed().await;
        Ok(())
    };
}

/// A call. Dropping it cancels it.
///
/// It begins when it is first polled. Ctrl-C can come before anything is ready to cancel it, and a traceback may
/// then keep it for long.
#[pyclass(frozen, generic, module = "skilldesk._native")]
pub struct Call(Owned<Running>);

struct Running {
    unbegun: Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>,
    task: OnceLock<AbortHandle>,
    messages: Mutex<mpsc::UnboundedReceiver<Message>>,
}

impl Running {
    fn begin(&self) -> PyResult<()> {
        let work = self.unbegun.lock().take();
        if let Some(work) = work {
            let _ = self.task.set(Process::current()?.runtime.spawn(work).abort_handle());
        }
        Ok(())
    }

    fn cancel(&self) {
        self.task.get().inspect(|task| task.abort());
        let mut messages = self.messages.lock();
        messages.close();
        let unread: Vec<_> = std::iter::from_fn(|| messages.try_recv().ok()).collect();
        // Dropping a function can run Python code, which must not find the lock held.
        drop(messages);
        drop(unread);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.get().inspect(|task| task.abort());
    }
}

impl Call {
    pub fn new<T: Output>(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let (sender, messages) = mpsc::unbounded_channel();
        let (caller, work) = (Caller { messages: sender, timed: Arc::default() }, Box::pin(work));
        let work = Box::pin(async move {
            let outcome = CALLER.scope(caller.clone(), work).await;
            caller.send(None, outcome, None);
        });
        Self(Owned::new(Running { unbegun: Mutex::new(Some(work)), task: OnceLock::new(), messages: messages.into() }))
    }
}

type Step<'py> = (Option<Py<PyAny>>, Bound<'py, PyAny>, Option<Question>);

#[pymethods]
impl Call {
    /// The next message. If there is none yet, the bell will ring with this key.
    fn poll<'py>(&self, py: Python<'py>, bell: &Bell, key: usize) -> PyResult<Option<Step<'py>>> {
        let running = self.0.get()?;
        running.begin()?;
        let waker = Waker::from(Arc::new(Ring { wire: Arc::clone(bell.0.get()?), key }));
        let Poll::Ready(message) = running.messages.lock().poll_recv(&mut Context::from_waker(&waker)) else {
            return Ok(None);
        };
        let Message { function, value, question } =
            message.ok_or_else(|| raised(Error::new(Reason::Internal, "the call ended with no outcome")))?;
        Ok(Some((function.map(|function| function.0.clone_ref(py)), value(py)?, question)))
    }

    fn cancel(&self) {
        if let Ok(running) = self.0.get() {
            running.cancel();
        }
    }
}

/// A file descriptor that turns readable when a call has a message. Many calls can share one.
#[pyclass(frozen, module = "skilldesk._native")]
pub struct Bell(Owned<Arc<Wire>>);

/// The socket holds one byte exactly while there are keys.
struct Wire {
    reader: UnixStream,
    writer: UnixStream,
    keys: Mutex<Vec<usize>>,
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self(Owned::new(Arc::new(Wire { reader, writer, keys: Mutex::default() }))))
    }

    fn fileno(&self) -> PyResult<RawFd> {
        Ok(self.0.get()?.reader.as_raw_fd())
    }

    /// The keys that it has rung with since the last time.
    fn take(&self) -> PyResult<Vec<usize>> {
        let wire = self.0.get()?;
        let mut keys = wire.keys.lock();
        if !keys.is_empty() {
            (&wire.reader).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut *keys))
    }
}

struct Ring {
    wire: Arc<Wire>,
    key: usize,
}

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let mut keys = self.wire.keys.lock();
        if keys.is_empty() {
            // The other end is open, and its buffer is empty.
            let _ = (&self.wire.writer).write_all(&[0]);
        }
        keys.push(self.key);
    }
}
