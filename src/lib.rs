//! skilldesk decides which skills each trading desk's agent has, and tells the desk the moment that changes.
//!
//! A desk subscribes, and from then on reads its catalog from memory:
//!
//! ```no_run
//! # async fn example() -> skilldesk::Result<()> {
//! use skilldesk::{Client, PromptOptions, Skills};
//!
//! let skills = Client::new("http://127.0.0.1:7420")?.desk("fx")?.subscribe().await?;
//! let turn = skills.turn().await?;
//! println!("{}", turn.prompt(&PromptOptions::default().budget(8000)).await?);
//! let hedge = turn.load("hedge").await?;
//! println!("{}", skilldesk::prompt::loaded(&hedge, 10));
//! # Ok(())
//! # }
//! ```
//!
//! A [`Toolbox`] lets the model do the loading. [`Local`] answers the same calls with no coordinator. The default feature `server` holds the
//! coordinator and the command line; a desk that only links the client turns it off.

// The pure layers are shared, and some of what they offer is for the server alone.
#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]

mod catalog;
mod client;
mod error;
mod flags;
mod mining;
mod pipeline;
mod portable;
pub mod prompt;
mod search;
mod skill;
mod sync;
mod tls;
mod wire;
mod workspace;

#[cfg(feature = "server")]
mod allowance;
#[cfg(feature = "server")]
mod archive;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
mod coordinator;
#[cfg(feature = "server")]
mod executor;
#[cfg(feature = "server")]
mod fleet;
#[cfg(feature = "server")]
mod grpc;
#[cfg(feature = "server")]
mod mcp;
#[cfg(feature = "server")]
mod metrics;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
mod show;
#[cfg(feature = "server")]
mod state;
#[cfg(feature = "server")]
mod store;
#[cfg(feature = "server")]
mod watch;
#[cfg(feature = "server")]
mod web;

pub use catalog::{
    Awaited, Candidate, Confirmation, Confirmations, CopyKind, Cursor, DeskEffect, DeskState, DeskSummary, Entry,
    Event, EventKind, EventPage, EventQuery, Explanation, FieldChange, FileDiff, Hidden, HiddenReason, Hold, Inventory,
    InventorySkill, LoadedSkill, LogEntry, LogPage, LogQuery, Moment, Outcome, Overlay, OverlayChange, OwnEntry,
    Package, Proposal, Revision, Revocation, Role, RootStatus, Rule, RunOutcome, RunPart, Scope, ScopeOverlay,
    Selector, Settings, SettingsChange, Setup, SetupPlan, SkillUsage, Standing, Status, Subscriber, SubscriberPage,
    SubscriberQuery, Tier, TokenInfo, Touch, UsageCounts, UsageQuery, Verdict, Verification, WriteOff, Written,
};
pub use client::{
    Admin, Bundle, Catalog, Client, ClientBuilder, Desk, Events, Executor, Exported, Local, NewToken, Review, Runner,
    SkillTools, Skills, SubscribeOptions, Subscription, SystemHost, Tool, ToolCall, ToolError, ToolResult, ToolSpec,
    Toolbox, Turn, Update, Updates, WriteOptions,
};
pub use error::{Error, Reason, Result};
pub use flags::Flag;
pub use mining::{MineOptions, Mined, MinedState, Trace, TraceCall, TracesAdded};
pub use pipeline::{Pipeline, RunResult, StepResult};
pub use prompt::{PromptFormat, PromptOptions};
pub use search::Hit;
pub use skill::{
    Call, DeskName, Digest, Draft, Example, FileInfo, GroupName, Host, HostFacts, Manifest, Need, NeedKind, SkillName,
    Skip, SkipReason, Step, Warning, limits,
};
pub use sync::{SetAside, SyncOptions, SyncPass, SyncPasses, SyncProblem, SyncProblemKind, SyncedFolder};
pub use workspace::{Roots, check};

// The types of other crates that this one's calls take, so that a caller need not depend on them.
pub use {async_trait::async_trait, bytes::Bytes, jiff::Timestamp, serde_json};

/// The fuzz target's way in to the reader.
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub fn read_manifest_bytes(bytes: &[u8]) {
    for (markdown, toml) in [(Some(bytes), None), (None, Some(bytes))] {
        match skill::read(skill::Sources { folder: Some("folder"), markdown, toml, ..Default::default() }) {
            Ok(reading) => assert_eq!(reading.skill.name().as_str().parse().as_ref(), Ok(reading.skill.name())),
            Err(fault) => assert!(!fault.detail.is_empty()),
        }
    }
}
