//! Tests of the real binary and the public API, linked as one program.
//!
//! Those marked `#[ignore]` need a program beside cargo. `.ci/run` installs it and runs them.

#![allow(clippy::unwrap_used)]

mod agent;
mod client;
mod commands;
mod durability;
mod following;
mod install;
mod layers;
mod local;
mod moving;
mod outsiders;
mod protocol;
mod reading;
mod support;

use support::wire;
