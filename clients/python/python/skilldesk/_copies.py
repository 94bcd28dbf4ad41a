"""The copies of a desk's skills that the coordinator tracks, and how far a revocation has reached them."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Literal

__all__ = ["Awaited", "Confirmations", "CopyKind", "Revocation"]

CopyKind = Literal["subscription", "cache", "folder", "unnamed", "untracked"]
"""`unnamed` is a subscriber that does not say what it keeps. `untracked` stands for whatever copies were made in the
part of the store that a restore or a failover has lost."""


@dataclass(frozen=True, kw_only=True)
class Awaited:
    """One copy of a desk's skills, which a revocation waits for if it may have the skill.

    Two are equal if their `desk`, `id` and `connected` are.
    """

    desk: str
    id: str
    """For a subscription, this is the subscriber's id."""
    connected: bool
    kind: CopyKind = field(default="subscription", compare=False)
    subscriber: str = field(default="", compare=False)
    """The id of the subscriber that last kept it."""
    host: str = field(default="", compare=False)
    path: str = field(default="", compare=False)
    """Where it is on that host, if it is on disk."""
    stopped: bool = field(default=False, compare=False)
    """Whether its subscriber closed cleanly, or disconnected too long ago to be expected back."""
    last_contact: datetime = field(default=datetime.min.replace(tzinfo=timezone.utc), compare=False)
    expires: datetime | None = field(default=None, compare=False)
    """When its maximum age ends. `None` while it is connected, and if it has none."""
    differences: tuple[str, ...] = field(default=(), compare=False)
    """For a folder, the skills that differed from its catalog in its last report."""
    actor: str = field(default="", compare=False)
    """The id of the actor that its subscriber last authenticated as. Empty with authentication off."""
    actor_name: str = field(default="", compare=False)


@dataclass(frozen=True, kw_only=True)
class Confirmations:
    """How many copies had a revoked skill and have confirmed that it is gone, and which may still have it."""

    confirmed_count: int
    unconfirmed: tuple[Awaited, ...]
    written_off_count: int = 0
    """How many copies have been written off since the revocation. Nothing waits for those."""


@dataclass(frozen=True, kw_only=True)
class Revocation:
    """A revocation that is in force, with its tally. With no `content_digest`, it is of every version."""

    name: str
    content_digest: str | None
    revision: int
    confirmed_count: int
    unconfirmed_count: int
    written_off_count: int
