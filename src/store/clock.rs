//! The steady clock, by which things expire. It is the wall clock, less any leap far ahead.
//!
//! A leap may be a wrong clock or a long stop, and the server cannot tell which. What is erased early is lost for good,
//! so it takes up the leap slowly, by running at twice the speed while the server does.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

use super::Journal;
use crate::error::Result;

/// A longer step ahead is a leap. This lets a server be stopped for a long weekend.
const LEAP: SignedDuration = SignedDuration::from_hours(4 * 24);
/// The mark that holds the last reading, so that a leap between two runs is seen.
const MARK: &[u8] = b"clock";

#[derive(Clone, Copy)]
pub(super) struct Reading {
    wall: Timestamp,
    steady: Timestamp,
    taken: Instant,
}

impl Reading {
    pub fn now() -> Self {
        let wall = Timestamp::now();
        Self { wall, steady: wall, taken: Instant::now() }
    }

    fn next(self) -> Self {
        let Self { wall, taken, .. } = Self::now();
        let ran = SignedDuration::try_from(taken - self.taken).unwrap_or_default();
        let moved = Some(wall.duration_since(self.wall)).filter(|moved| *moved <= ran + LEAP).unwrap_or(ran);
        let reach = self.steady.saturating_add(moved.max(ran) + ran).unwrap_or(wall);
        Self { wall, steady: self.steady.max(wall.min(reach)), taken }
    }
}

impl Journal {
    /// It is never later than the wall clock.
    pub fn steady_now(&self) -> Timestamp {
        let Reading { wall, steady, .. } = self.clock.lock().next();
        steady.min(wall)
    }

    /// Goes on from the reading that the last run stored.
    pub async fn start_clock(&self) -> Result<()> {
        let stored = self.mark(MARK).await?.unwrap_or_default();
        let times = str::from_utf8(&stored).unwrap_or_default().split_once(' ');
        if let Some((Ok(wall), Ok(steady))) = times.map(|(wall, steady)| (wall.parse(), steady.parse())) {
            *self.clock.lock() = Reading { wall, steady, taken: Instant::now() };
        }
        self.store_clock().await;
        Ok(())
    }

    /// If the store takes no writes, the next run goes on from an older reading, which erases nothing sooner.
    pub(super) async fn store_clock(&self) {
        let reading = self.clock.lock().next();
        *self.clock.lock() = reading;
        let _ = self.set_mark(MARK, Some(format!("{} {}", reading.wall, reading.steady).into())).await;
    }
}
