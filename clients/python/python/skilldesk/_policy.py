"""A firm's rules for releases: its approvals, stages and windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from ._calls import Seconds

__all__ = ["Closing", "ReleasePolicy", "Stage", "Window"]


@dataclass(frozen=True, kw_only=True)
class Stage:
    """Some desks that get a release before the later stages do.

    With no `bake` and no `min_outcomes`, it lasts until an admin advances the release.
    """

    desks: Sequence[str]
    """Names of desks or groups, `desk:NAME`, `group:NAME`, `LABEL=VALUE` or `*`."""
    bake: Seconds | None = None
    """How long they try the release, from when all are given it and each new version is confirmed by one of them."""
    min_outcomes: int = 0
    """How many outcomes of the new version they must have reported."""


@dataclass(frozen=True, kw_only=True)
class ReleasePolicy:
    """How many people besides its author must approve a change, and which desks get it first."""

    approvals: int = 0
    trusted: Sequence[str] = ()
    """The sources whose changes need no approval. The only one is `roots`."""
    stages: Sequence[Stage] = ()
    """All other desks are the last stage."""


@dataclass(frozen=True, kw_only=True)
class Closing:
    """A window closes at each time that `cron` matches in `zone`, and stays closed for `duration`."""

    cron: str
    duration: Seconds
    zone: str = "UTC"


@dataclass(frozen=True, kw_only=True)
class Window:
    """The times at which some desks get no release. `desks` are picked as a `Stage`'s are."""

    name: str
    desks: Sequence[str] = ("*",)
    closed: Closing | None = None
    open_on: Sequence[date] = ()
    """The days, in its zone, on which it does not close."""
