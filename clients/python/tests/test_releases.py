"""Releases: their policy, approvals and steps, and a desk's outcomes and suggestions."""

import pickle
from datetime import date, datetime, timedelta, timezone

import pytest

import skilldesk
from skilldesk import Bundle, Closing, Comparison, ReleasePolicy, Scope, Settings, Setup, Stage, Window
from support import typed, until, write_skill

FIRM, FX = Scope.firm(), Scope.desk("fx")
CANARY = ReleasePolicy(stages=(Stage(desks=("fx",)),))
POLICY = ReleasePolicy(
    trusted=("roots",),
    stages=(
        Stage(desks=("fx", "group:macro"), bake=timedelta(hours=1), min_outcomes=20),
        Stage(desks=("region=emea",)),
    ),
)
LONDON = Window(
    name="london",
    desks=("region=apac",),
    closed=Closing(cron="0 8 * * 1-5", duration=timedelta(hours=8.5), zone="Europe/London"),
    open_on=(date(2030, 12, 25),),
)
FILE = """
firm:
  releases:
    trusted: [roots]
    stages:
      - {desks: [fx, 'group:macro'], bake: 1h, min-outcomes: 20}
      - {desks: [region=emea]}
  windows:
    london:
      desks: [region=apac]
      closed: {cron: "0 8 * * 1-5", for: 8h30m, zone: Europe/London}
      open-on: [2030-12-25]
desks:
  fx: {labels: {region: emea}}
"""


@pytest.fixture
def install(admin, tmp_path):
    return lambda body: admin.install(Bundle.skills(write_skill(tmp_path / "new", "roll", body)), replace=True)


@pytest.fixture
def rates(server):
    return skilldesk.Client(server.url).desk("rates")


def test_a_policy_and_labels_are_set_kept_and_unset(admin):
    admin.update_settings(FX, labels={"region": "emea"})
    admin.update_settings(FIRM, releases=POLICY, windows=[LONDON])
    admin.update_settings(FIRM, review=False)
    settings = dict(admin.settings(FX))
    assert typed(settings[FIRM]) == Settings(review=False, releases=POLICY, windows=(LONDON,))
    assert typed(settings[FX]) == Settings(labels={"region": "emea"})
    assert len(set(pickle.loads(pickle.dumps(settings)).values())) == 2

    admin.update_settings(FIRM, releases=None, windows=None)
    admin.update_settings(FX, labels=None)
    assert [(one.labels, one.releases, one.windows) for _, one in admin.settings(FX)] == [(None, None, None)] * 2


def test_a_setup_that_is_read_and_applied_again_keeps_its_policy(admin):
    setup = typed(Setup.from_yaml(FILE))
    assert setup.settings[FIRM] == Settings(releases=POLICY, windows=(LONDON,))
    assert admin.apply(setup).outcome == "applied"
    stored = dict(admin.settings(FX))
    assert (stored[FIRM], stored[FX].labels) == (setup.settings[FIRM], {"region": "emea"})
    assert admin.apply(Setup(settings=stored), prune=True).outcome == "unchanged"


def test_a_windows_defaults_are_those_of_the_firms_file():
    setup = Setup.from_yaml("firm: {windows: {night: {closed: {cron: '0 0 * * *', for: 1h}}}}")
    night = Window(name="night", closed=Closing(cron="0 0 * * *", duration=timedelta(hours=1)))
    assert setup.settings[FIRM].windows == (night,)


@pytest.mark.parametrize(
    ("scope", "change", "error"),
    [
        (FX, {"labels": {"region": "EMEA"}}, skilldesk.InvalidError),
        (FX, {"releases": CANARY}, skilldesk.InvalidError),
        (FIRM, {"releases": ReleasePolicy(approvals=-1)}, skilldesk.InvalidError),
        (FIRM, {"releases": ReleasePolicy(stages=[Stage(desks=["team:macro"])])}, skilldesk.InvalidError),
        (FIRM, {"releases": ReleasePolicy(stages=[Stage(desks=["fx"], bake=float("inf"))])}, skilldesk.InvalidError),
        (FIRM, {"releases": ReleasePolicy(stages=[Stage(desks="fx")])}, TypeError),
        (FIRM, {"windows": [Window(name="w", closed=Closing(cron="daily", duration=60))]}, skilldesk.InvalidError),
        (FIRM, {"windows": [LONDON, LONDON]}, skilldesk.InvalidError),
        (FIRM, {"windows": [Window(name="w", open_on=["2030-12-25"])]}, TypeError),
        (FIRM, {"windows": [Window(name="w", open_on=[datetime(2030, 12, 25, tzinfo=timezone.utc)])]}, TypeError),
    ],
)
def test_a_bad_policy_is_refused(admin, scope, change, error):
    with pytest.raises(error):
        admin.update_settings(scope, **change)


def test_a_release_is_paused_resumed_and_advanced(admin, desk, rates, install):
    install("First.")
    admin.update_settings(FIRM, releases=CANARY)
    written = typed(install("Second."))
    [id] = written.releases
    assert (written.outcome, desk.load("roll").body, rates.load("roll").body) == ("staged", "Second.", "First.")
    assert [(one.id, one.is_open) for one in typed(admin.releases())] == [(id, True)]
    release = typed(admin.release(id))
    assert (release.proposal.name, release.stage, release.stages) == ("roll", 1, 2)

    for action, state in [("pause", "paused"), ("resume", "staged"), ("advance", "released")]:
        admin.update_release(id, action, reason="as planned")
        assert admin.release(id).state == state
    assert rates.load("roll").body == "Second."
    assert admin.releases() == ()
    assert [(one.id, one.is_open) for one in admin.releases(all=True)] == [(id, False)]
    with pytest.raises(skilldesk.InvalidError, match="advance, force"):
        admin.update_release(id, "hurry", reason="late")
    with pytest.raises(skilldesk.NotFoundError):
        admin.release(id + 100)


def test_only_force_gets_a_release_through_a_closed_window(admin, desk, install):
    install("First.")
    now = datetime.now(timezone.utc) - timedelta(hours=1)
    closed = Closing(cron=f"{now.minute} {now.hour} * * *", duration=3 * 3600)
    admin.update_settings(FIRM, windows=[Window(name="market", closed=closed)])
    [id] = install("Second.").releases
    assert typed(admin.release(id)).until == now.replace(second=0, microsecond=0) + timedelta(hours=3)
    assert desk.load("roll").body == "First."
    admin.update_release(id, "force", reason="it cannot wait")
    assert desk.load("roll").body == "Second."


def test_an_aborted_change_on_disk_is_a_hold(admin, desk, workspace):
    admin.update_settings(FIRM, releases=CANARY)
    admin.update_settings(FX, state="declared")
    before = desk.load("hedge").body
    write_skill(workspace / "shared/skills/installed", "hedge", "Double it.")
    admin.rescan()
    [release] = admin.releases()
    assert admin.release(release.id).desks == ("fx",)
    admin.update_release(release.id, "abort", reason="it doubles the hedge")
    assert (admin.release(release.id).state, desk.load("hedge").body) == ("aborted", before)
    assert [(hold.kind, hold.name) for hold in typed(admin.status()).holds] == [("release", "hedge")]


def test_outcomes_count_for_the_version_that_was_followed(admin, desk, install):
    install("First.")
    admin.update_settings(FIRM, releases=CANARY)
    with desk.subscribe() as skills:
        turn = skills.turn()
        old = desk.outcome("roll", True)
        assert old == turn.load("roll").entry.content_digest
        [id] = install("Second.").releases
        turn.outcome("roll", success=True)
    assert desk.outcome("roll", False, content_digest=old) == old
    assert desk.outcome("roll", False) != old
    expected = Comparison(name="roll", new_successes=0, new_failures=1, old_successes=2, old_failures=1)
    assert typed(admin.release(id)).outcomes == (expected,)
    events = typed(admin.events(kind="outcome")).events
    assert [(one.kind, one.run.outcome) for one in events] == [("outcome", "failure")] * 2 + [
        ("outcome", "success")
    ] * 2
    with pytest.raises(skilldesk.Error, match="given"):
        desk.outcome("roll", False, content_digest="0" * 64)
    with pytest.raises(TypeError):
        desk.outcome("roll", "failure")


def test_a_version_that_keeps_failing_is_taken_back(admin, desk, rates, install):
    install("First.")
    for _ in range(30):
        desk.outcome("roll", True)
        rates.outcome("roll", True)
    admin.update_settings(FIRM, releases=CANARY)
    [id] = install("Second.").releases
    turn = desk.turn()
    for _ in range(15):
        turn.outcome("roll", False)
    until(lambda: admin.release(id).state == "aborted")
    assert desk.load("roll").body == "First."


def test_a_turn_with_no_coordinator_takes_outcomes_of_its_skills_only(workspace):
    turn = skilldesk.Local(workspace=workspace).turn()
    assert turn.outcome("hedge", True) is None
    with pytest.raises(skilldesk.NotFoundError):
        turn.outcome("hegde", True)


def test_a_suggestion_changes_nothing_until_it_is_approved(admin, desk, rates, install):
    install("First.")
    with pytest.raises(skilldesk.ConflictError):
        desk.suggest("roll", "First", "Second", expect="0" * 64, reason="better")
    written = desk.suggest("roll", "First", "Second", reason="better")
    [id] = written.releases
    assert (written.outcome, desk.load("roll").body) == ("proposed", "First.")
    review = typed(admin.review(id))
    assert (review.proposal.desk, review.proposal.name) == ("fx", "roll")
    assert "+Second." in review.diff[0].text
    admin.approve(id, reason="agreed")
    assert rates.load("roll").entry.content_digest == review.proposal.content_digest


async def test_a_firms_change_needs_its_approvals_or_a_waiver(serve, tmp_path):
    (tmp_path / "token").write_text(secret := "t" * 40)
    url = serve("--admin-token-file", tmp_path / "token").url
    root = skilldesk.AsyncClient(url, token=secret).admin()
    tokens = [await root.create_token("admin", name=name) for name in ("ann", "bob")]
    ann, bob = (skilldesk.AsyncClient(url, token=token.secret).admin() for token in tokens)
    await root.update_settings(FIRM, releases=ReleasePolicy(approvals=2))

    [id] = (await ann.update_settings(FIRM, tools=["get_quote"], reason="fewer tools")).releases
    await bob.approve(id, reason="fine")
    review = typed(await bob.review(id))
    proposal = review.proposal
    assert (proposal.desk, proposal.name, proposal.content_digest) == (None, None, None)
    assert (proposal.verdict, proposal.approvals_needed, proposal.approved_by) == ("pending", 2, ("bob",))
    assert proposal.changes and "get_quote" in review.changes[0]
    with pytest.raises(skilldesk.PermissionDeniedError):
        await bob.waive(id, reason="nobody else is in")
    await root.waive(id, reason="nobody else is in")
    waived = (await ann.review(id)).proposal
    assert (waived.verdict, waived.waived, waived.approved_by) == ("approved", True, ("bob",))
    assert dict(await ann.settings(FIRM))[FIRM].tools == ("get_quote",)
