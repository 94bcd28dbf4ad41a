"""Traces, mining and events."""

import asyncio

import pytest

import skilldesk
from skilldesk import Trace, TraceCall, TracesAdded
from support import EXAMPLES, PATIENCE, typed


def test_a_trace_is_recorded_once_and_read_back(desk):
    trace = Trace((TraceCall("quote", {"pair": "EURUSD"}), TraceCall("send")), 1.0, id="t1", query="Buy")
    assert desk.add_trace(trace) == TracesAdded(added=1, known=0)
    assert desk.add_traces([trace, {"tools": ["send"], "outcome": "success"}]) == TracesAdded(added=1, known=1)
    assert trace in typed(desk.traces())
    assert (desk.clear_traces(), desk.traces()) == (2, ())


def test_no_trace_is_sent_if_one_is_not_valid(desk):
    with pytest.raises(skilldesk.InvalidError, match="trace 2"):
        desk.add_traces([Trace([TraceCall("send")], 1), Trace([TraceCall("send")], 7)])
    with pytest.raises(TypeError, match="add_trace"):
        desk.add_traces({"tools": ["send"]})
    assert desk.traces() == ()


def test_traces_become_a_pipeline_that_runs(desk, admin):
    with (EXAMPLES / "learn/traces.jsonl").open() as lines:
        assert desk.add_traces(lines).added == 4
    assert desk.mine(min_count=4) == ()
    (mined,) = typed(desk.mine())
    assert (mined.tools, mined.count, mined.state) == (("get_quote", "check_limit", "stage_order"), 3, "new")
    proposed = desk.propose(mined, reason="mined")
    assert (proposed.outcome, desk.mine()[0].state) == ("proposed", "pending")
    admin.approve(proposed.revision)
    runner = skilldesk.Runner(dict.fromkeys(mined.tools, lambda pair, **_: pair))
    assert runner.run(desk.turn(), mined.name, {"pair": "AUDUSD", "lots": 3}).output == "AUDUSD"


def test_events_come_in_pages_newest_first(desk, admin):
    with desk.subscribe() as skills:
        skills.load("hedge")
        skills.load("end-of-day")
    first = typed(admin.events(desk="fx", kind="load", page_size=1))
    second = admin.events(desk="fx", kind="load", page=first.next_page)
    assert [event.skill for event in first.events + second.events] == ["end-of-day", "hedge"]
    with pytest.raises(skilldesk.InvalidError):
        admin.events(kind="poem")


def test_events_are_followed_until_that_is_closed(desk, admin):
    with admin.follow_events(skill="hedge") as events:
        with pytest.raises(skilldesk.WaitTimeoutError):
            events.next(timeout=0)
        with desk.subscribe() as skills:
            skills.load("end-of-day")
            skills.load("hedge")
        assert typed(events.next(timeout=PATIENCE)).skill == "hedge"
    assert list(events) == []


async def test_closing_ends_a_task_that_follows_events(server, desk):
    async with skilldesk.AsyncClient(server.url).admin().follow_events() as events:
        with desk.subscribe() as skills:
            skills.load("hedge")
        assert (await anext(events)).kind == "load"
        waiting = asyncio.ensure_future(anext(events, "ended"))
    assert await asyncio.wait_for(waiting, PATIENCE) == "ended"
