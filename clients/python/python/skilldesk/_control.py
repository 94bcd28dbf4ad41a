"""The admin's calls of change control: history, review, releases, holding versions, and taking a skill away."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import datetime
from types import SimpleNamespace

from . import _native
from ._calls import Seconds, StrPath, call
from ._copies import Awaited, Confirmations, Revocation
from ._desk import write
from ._firm import Scope
from ._log import EventKind, EventPage, FileDiff, LogPage, SkillUsage, Verification
from ._native import Call
from ._releases import Proposal, Release, ReleaseAction, Review
from ._values import Written


def _log_query(**given: object) -> SimpleNamespace:
    unset = dict.fromkeys(["desk", "skill", "actor", "since", "until", "page"])
    return SimpleNamespace(**{**unset, "loads": False, "server_events": False, "page_size": 0, **given})


class Control:
    _admin: _native.Admin

    @call
    def history(
        self, name: str, *, desk: str | None = None, page_size: int = 0, page: str | None = None
    ) -> Call[LogPage]:
        """One page of the changes to a skill, by default of 100. `page` is the `next_page` of the one before."""
        return self._admin.history(_log_query(desk=desk, skill=name, page_size=page_size, page=page))

    @call
    def audit(
        self,
        *,
        desk: str | None = None,
        skill: str | None = None,
        actor: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        loads: bool = False,
        server_events: bool = False,
        page_size: int = 0,
        page: str | None = None,
    ) -> Call[LogPage]:
        """One page of the log. `loads` adds what desks loaded, and `server_events` refusals, reads and the like.

        With a desk, it tells what that desk was offered from what its subscribers confirmed.
        `actor` is a name or an id.
        """
        filters = {"desk": desk, "skill": skill, "actor": actor, "since": since, "until": until}
        query = _log_query(**filters, loads=loads, server_events=server_events, page_size=page_size, page=page)
        return self._admin.audit(query)

    def _follow_audit(self, after: int | str | None, **filters: object) -> Call[_native.Feed]:
        return self._admin.follow_audit(_log_query(**filters, loads=True, server_events=True), after)

    @call
    def public_key(self) -> Call[str]:
        """The public key that signs the ledger, as `skilldesk verify` takes it."""
        return self._admin.public_key()

    @call
    def checkpoint(self) -> Call[str]:
        """The ledger's newest checkpoint, as a signed note."""
        return self._admin.checkpoint()

    @call
    def export_evidence(
        self,
        folder: StrPath,
        *,
        desk: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        extends: str | None = None,
    ) -> Call[None]:
        """Writes what `skilldesk verify` checks to an empty or absent folder.

        With `extends`, an earlier checkpoint such as a desk's, it also proves that the ledger begins with that one.
        """
        query = SimpleNamespace(desk=desk, since=since, until=until, extends=extends)
        return self._admin.export_evidence(query, folder)

    @call
    def usage(
        self, *, desk: str | None = None, skill: str | None = None, since: datetime | None = None
    ) -> Call[tuple[SkillUsage, ...]]:
        """By name, how much each skill was used and by whom. `since` counts from the start of its day in UTC."""
        return self._admin.usage(SimpleNamespace(desk=desk, skill=skill, since=since))

    @call
    def events(
        self,
        *,
        desk: str | None = None,
        skill: str | None = None,
        run_id: str | None = None,
        kind: EventKind | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        page_size: int = 0,
        page: str | None = None,
    ) -> Call[EventPage]:
        """One page of desks' loads, runs and outcomes, by default of 100. A `RunResult` has its `run_id`."""
        query = SimpleNamespace(
            desk=desk, skill=skill, run_id=run_id, kind=kind, since=since, until=until, page_size=page_size, page=page
        )
        return self._admin.events(query)

    def _follow_events(self, **filters: object) -> Call[_native.Feed]:
        return self._admin.follow_events(SimpleNamespace(**filters, page_size=0, page=None))

    @call
    def verify(self, *, noted: str | None = None) -> Call[Verification]:
        """Checks the hash chain and the stored bytes, and that the log has a head that was noted earlier."""
        return self._admin.verify(noted)

    @call
    def diff(
        self, name: str, *, from_revision: int, to_revision: int | None = None, desk: str | None = None
    ) -> Call[tuple[FileDiff, ...]]:
        """How a skill differs between two revisions. `to_revision` is by default the newest."""
        return self._admin.diff(name, desk, from_revision, to_revision)

    @call
    def rollback(
        self,
        name: str,
        *,
        to: int,
        desk: str | None = None,
        force: bool = False,
        reason: str = "",
        request_id: str | None = None,
    ) -> Call[Written]:
        """Makes a desk's own or an uploaded skill what it was at a revision, as a new revision.

        `force` lets a package take the name from another package.
        """
        return self._admin.rollback(name, desk, to, write(reason, request_id, force=force))

    @call
    def proposals(self, *, desk: str | None = None, decided: bool = False) -> Call[tuple[Proposal, ...]]:
        """The proposals that wait. With a desk and `decided`, its recent ones with their verdicts too."""
        return self._admin.proposals(desk, decided)

    @call
    def review(self, id: int) -> Call[Review]:
        """One proposal, with its changes, its diff and its flags."""
        return self._admin.review(id)

    @call
    def approve(self, id: int, *, reason: str = "", request_id: str | None = None) -> Call[Written]:
        """Approves a proposal exactly as it was made. Nobody may approve their own."""
        return self._admin.approve(id, write(reason, request_id))

    @call
    def waive(self, id: int, *, reason: str, request_id: str | None = None) -> Call[Written]:
        """Stands in for every approval that a proposal lacks. Only the admin token file may."""
        return self._admin.waive(id, write(reason, request_id))

    @call
    def reject(self, id: int, *, reason: str = "", request_id: str | None = None) -> Call[Written]:
        """Turns a proposal down. The desk can read the reason."""
        return self._admin.reject(id, write(reason, request_id))

    @call
    def releases(self, *, all: bool = False) -> Call[tuple[Release, ...]]:
        """The open releases, oldest first. `all` adds the recent ones that have ended."""
        return self._admin.releases(all)

    @call
    def release(self, id: int) -> Call[Release]:
        """One release, with the desks that are given it and its outcomes."""
        return self._admin.release(id)

    @call
    def update_release(
        self, id: int, action: ReleaseAction, *, reason: str, request_id: str | None = None
    ) -> Call[Written]:
        """Steers a release.

        `advance` ends its stage now, though windows still hold it. `force` gives an approved one to every desk now.
        `pause` keeps it from going further. `resume` lets it go on, or proposes again a change on disk that was
        aborted or rejected. `abort` puts the old version back on every desk that has the new.
        """
        return self._admin.update_release(id, action, write(reason, request_id))

    @call
    def promote(
        self,
        name: str,
        *,
        desk: str,
        replace: bool = False,
        expect: str | None = None,
        reason: str = "",
        request_id: str | None = None,
    ) -> Call[Written]:
        """Makes a desk's own skill an uploaded, installed one, and archives the desk's."""
        return self._admin.promote(name, desk, replace, write(reason, request_id, expect))

    @call
    def pin(
        self, scope: Scope, name: str, *, to: int, force: bool = False, reason: str = "", request_id: str | None = None
    ) -> Call[Written]:
        """Holds a shared skill as it was at a revision, for a scope. It needs `force` to move a frozen desk."""
        return self._admin.pin(scope, name, to, write(reason, request_id, force=force))

    @call
    def unpin(
        self, scope: Scope, name: str, *, force: bool = False, reason: str = "", request_id: str | None = None
    ) -> Call[Written]:
        """Ends a pin. It needs `force` to move a frozen desk."""
        return self._admin.unpin(scope, name, write(reason, request_id, force=force))

    @call
    def freeze(self, scope: Scope, *, reason: str = "", request_id: str | None = None) -> Call[Written]:
        """Holds all shared skills as a scope has them now."""
        return self._admin.freeze(scope, write(reason, request_id))

    @call
    def thaw(self, scope: Scope, *, reason: str = "", request_id: str | None = None) -> Call[Written]:
        """Ends a freeze."""
        return self._admin.thaw(scope, write(reason, request_id))

    @call
    def revoke(
        self,
        name: str,
        *,
        content_digest: str | None = None,
        force: bool = False,
        reason: str = "",
        request_id: str | None = None,
    ) -> Call[Written]:
        """Hides a skill, or the version with this digest or content digest, and its dependents from every desk.

        It needs `force` to block a name or a content digest that no skill has had yet.
        """
        return self._admin.revoke(name, content_digest, write(reason, request_id, force=force))

    @call
    def confirmations(
        self, revision: int, *, timeout: Seconds, on_confirmed: Callable[[Awaited], object] | None = None
    ) -> Call[Confirmations]:
        """Waits until every copy that may have a revoked skill has confirmed that it is gone.

        `revision` is the revocation's. The wait also ends after `timeout`, or when only stopped copies are left, so
        the skill is gone only if `unconfirmed` is empty.
        """
        return self._admin.confirmations(revision, timeout, on_confirmed)

    @call
    def revocations(self) -> Call[tuple[Revocation, ...]]:
        """The revocations in force, by name, each with its tally."""
        return self._admin.revocations()

    @call
    def absent_copies(self, desk: str | None = None, group: str | None = None) -> Call[tuple[Awaited, ...]]:
        """The copies that may still hand out skills, and that no connected process keeps, by desk and id."""
        return self._admin.absent_copies(desk, group)

    @call
    def write_off(
        self,
        ids: Iterable[str] | None = None,
        *,
        desk: str | None = None,
        host: str | None = None,
        absent_for: Seconds | None = None,
        all: bool = False,
        reason: str,
        request_id: str | None = None,
    ) -> Call[Written]:
        """Stops waiting for absent copies, on your word that they are gone.

        A copy must match all that is given. `absent_for` picks those that have been out of contact for that long.
        With nothing else given, it needs `all`. An empty `ids` or `host` is refused.
        """
        which = SimpleNamespace(ids=ids, desk=desk, host=host, absent_for=absent_for, all=all)
        return self._admin.write_off(which, write(reason, request_id))

    @call
    def reinstate(
        self,
        name: str,
        *,
        content_digest: str | None = None,
        force: bool = False,
        reason: str = "",
        request_id: str | None = None,
    ) -> Call[Written]:
        """Ends a skill's revocations, or one version's. It needs `force` if a hold would bring back an older one."""
        return self._admin.reinstate(name, content_digest, force, write(reason, request_id))

    @call
    def purge(
        self, name: str, *, desk: str | None = None, reason: str = "", request_id: str | None = None
    ) -> Call[Written]:
        """Removes a skill, and erases its bytes and free text from every version. It cannot be undone."""
        return self._admin.purge(name, desk, write(reason, request_id))
