"""The values of proposals and releases. A release is a change on its way to desks, and a proposal is what was asked."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ._inventory import Flag
from ._log import FileDiff

__all__ = ["Comparison", "Proposal", "Release", "ReleaseAction", "ReleaseState", "Review"]

ReleaseAction = Literal["advance", "force", "pause", "resume", "abort"]
ReleaseState = Literal["proposed", "staged", "paused", "released", "rejected", "aborted", "replaced", "other"]


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """A change that somebody asked for, and its review. Its `id` is its release's too.

    It is `stale` if what it changes has been changed since, and then can only be rejected.
    """

    id: int
    desk: str | None
    """The desk that the change is for, or whose agent suggested it. `None` for any wider change."""
    name: str | None
    """The skill that would change, if the change is about exactly one."""
    action: str
    proposer: str
    proposer_name: str = ""
    reason: str
    time: datetime
    content_digest: str | None
    """The content digest that the one skill would have."""
    verdict: Literal["pending", "approved", "rejected", "other"]
    reviewer: str
    reviewer_name: str = ""
    verdict_reason: str
    stale: bool
    changes: tuple[str, ...] = ()
    """The first few things that would change, in words. A `Review` has them all."""
    approvals_needed: int = 0
    approved_by: tuple[str, ...] = ()
    """The people who have approved it, by name or else by id."""
    waived: bool = False
    """Whether the root key waived the approvals that it lacked. That key is then the `reviewer`."""


@dataclass(frozen=True, kw_only=True)
class Review:
    """A proposal with what a reviewer needs to decide it."""

    proposal: Proposal
    changes: tuple[str, ...] = ()
    """All that it would change, in words, with the values of settings and overlays."""
    flags: tuple[Flag, ...]
    diff: tuple[FileDiff, ...]
    """If it has several skills, each path begins with its skill's name."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The outcomes of a skill's new version, beside those of its old one from 30 days before the release on."""

    name: str
    new_successes: int
    new_failures: int
    old_successes: int
    old_failures: int


@dataclass(frozen=True, kw_only=True)
class Release:
    """A change on its way to desks, or one that has ended. A list of releases leaves out `desks` and `outcomes`."""

    proposal: Proposal
    state: ReleaseState
    stage: int
    """The stage that it is in, from 1 to `stages`."""
    stages: int
    detail: str
    """What it waits for, or why it was paused or ended, in words."""
    until: datetime | None
    """When its bake ends or its window opens, if it waits for one."""
    desks: tuple[str, ...]
    """While it is open, the known desks that are given its versions. After an abort, those that may still have them."""
    outcomes: tuple[Comparison, ...]

    @property
    def id(self) -> int:
        return self.proposal.id

    @property
    def is_open(self) -> bool:
        """Whether it may still go further."""
        return self.state in ("proposed", "staged", "paused")
