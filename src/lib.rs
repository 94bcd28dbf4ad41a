//! x
pub mod catalog;
mod error;
pub mod prompt;
pub mod skill;
mod workspace;
#[cfg(feature = "server")]
mod coordinator;
#[cfg(feature = "server")]
mod fleet;
#[cfg(feature = "server")]
mod state;
#[cfg(feature = "server")]
mod store;
#[cfg(feature = "server")]
mod watch;
pub use error::{Error, Reason, Result};
