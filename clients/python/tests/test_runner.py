"""Running pipelines, and skills as tools."""

import asyncio
import contextvars
import json
import signal
import threading
from decimal import Decimal

import pytest

import skilldesk
from skilldesk import AsyncRunner, Runner, Tool
from support import PATIENCE, ended, names, python, typed, until

PRICE_ORDER = """
[skill]
name = "price-order"
description = "Prices an order."

[[skill.steps]]
tool_name = "quote"
arguments_template = '{"pair": "{pair}"}'
output_key = "price"

[[skill.steps]]
tool_name = "stage"
arguments_template = '{"limit": {price}, "lots": {lots}}'
"""
INPUTS = {"pair": "EURUSD", "lots": 5}


def quote(pair):
    return Decimal("1.09")


async def stage(limit, lots):
    return {"limit": limit, "lots": lots}


@pytest.fixture
def turn(desk):
    desk.create_pipeline("price-order", PRICE_ORDER, reason="learnt")
    return desk.turn()


@pytest.fixture(params=["blocking", "asyncio"])
def run(request, turn):
    def run(tools=(), inputs=INPUTS, **options):
        if request.param == "blocking":
            return Runner(tools, **options).run(turn, "price-order", inputs)
        return asyncio.run(AsyncRunner(tools, **options).run(turn, "price-order", inputs))

    return run


def test_a_pipeline_tells_what_it_needs(turn):
    pipeline = typed(turn.pipeline("price-order"))
    assert (set(pipeline.inputs), pipeline.tools) == ({"pair", "lots"}, ("quote", "stage"))
    assert set(pipeline.input_schema["required"]) == {"pair", "lots"}


def test_plain_and_async_tools_run_in_order_and_the_host_hears_each_event(run):
    events = []
    result = typed(run([quote, Tool(stage)], on_event=events.append))
    assert (result.success, json.loads(result.output)) == (True, {"limit": 1.09, "lots": 5})
    assert result.context == {"pair": "EURUSD", "lots": "5", "price": "1.09"}
    assert [event.kind for event in typed(tuple(events))] == ["run-start", "step", "step", "run-end"]
    assert (events[1].run.id, events[1].run.output) == (result.run_id, "1.09")


def test_the_run_waits_for_its_listener_and_a_tool_has_the_callers_context(run):
    trader, order = contextvars.ContextVar("trader"), []
    trader.set("ann")
    tools = {"quote": lambda pair: order.append(trader.get()), "stage": lambda **_: stage(1, 2)}
    assert run(tools, on_event=lambda event: order.append(event.kind)).output == '{"limit": 1, "lots": 2}'
    assert order == ["run-start", "ann", "step", "step", "run-end"]


def test_nothing_runs_if_a_tool_or_an_input_is_missing(run):
    calls = []
    with pytest.raises(skilldesk.ToolMissingError) as tool:
        run({"quote": lambda pair: calls.append(pair)})
    with pytest.raises(skilldesk.InputMissingError) as given:
        run({"quote": lambda pair: calls.append(pair), "stage": stage}, {"pair": "EURUSD", "lots": None})
    assert (tool.value.metadata["missing"], given.value.metadata["missing"], calls) == ("stage", "lots", [])


def test_an_exception_fails_its_step_and_ends_the_run(run):
    async def cancelled(pair):
        raise asyncio.CancelledError

    for broken, text in [(lambda pair: {}[pair], "KeyError: 'EURUSD'"), (cancelled, "CancelledError")]:
        result = run({"quote": broken, "stage": stage})
        assert (result.success, [(step.name, step.success) for step in result.steps]) == (False, [("quote", False)])
        assert text in result.output


def test_an_exit_in_a_tool_reaches_the_caller(run):
    def leave(pair):
        raise SystemExit(3)

    with pytest.raises(SystemExit, match="3"):
        run({"quote": leave, "stage": stage})


def test_an_exception_in_the_listener_ends_the_run(run):
    calls = []
    with pytest.raises(ZeroDivisionError):
        run({"quote": lambda pair: calls.append(pair), "stage": stage}, on_event=lambda _: 1 / 0)
    assert calls == []


def test_too_much_output_fails_the_step(run):
    result = run([quote, stage], max_output=3)
    assert (result.success, names(result.steps)) == (False, ["quote"])
    assert "over the limit of 3 bytes" in result.output


def test_a_plain_tool_that_overruns_does_not_hold_up_the_failure(run):
    release, finished, events = threading.Event(), [], []
    tools = {"quote": lambda pair: finished.append(release.wait(PATIENCE)), "stage": stage}
    result = run(tools, timeout=0.05, on_event=events.append)
    assert (result.success, finished) == (False, [])
    release.set()
    assert [event.run.outcome for event in events] == [None, "unknown", "unknown"]


def test_an_async_tool_that_overruns_is_cancelled(run):
    running = []

    async def forever(pair):
        running.append(pair)
        try:
            await asyncio.Future()
        finally:
            running.remove(pair)

    assert "outcome is unknown" in run({"quote": forever, "stage": stage}, timeout=0.05).output
    assert until(lambda: not running)


async def test_cancelling_a_run_cancels_its_tool_and_its_outcome_is_unknown(server, admin, turn):
    started, cancelled, kinds = asyncio.Event(), asyncio.Event(), []

    async def forever(pair):
        started.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async def hear(event):
        kinds.append(event.kind)

    runner = AsyncRunner({"quote": forever, "stage": stage}, on_event=hear)
    async with skilldesk.AsyncClient(server.url).desk("fx").subscribe() as skills:
        task = asyncio.create_task(runner.run(await skills.turn(), "price-order", INPUTS))
        await started.wait()
        task.cancel()
        await asyncio.wait_for(cancelled.wait(), PATIENCE)
        (end,) = until(lambda: admin.events(kind="run-end").events)
    assert (kinds, end.run.outcome) == (["run-start"], "unknown")


async def test_many_listeners_may_make_calls_at_once():
    local, heard, all_heard = skilldesk.AsyncLocal(), [], asyncio.Event()
    local.add(skilldesk.Draft("roll", "Rolls.", "Body."))

    async def hear(event):
        heard.append(event)
        if len(heard) == 600:
            all_heard.set()
        await all_heard.wait()
        await local.catalog()

    runner, turn = AsyncRunner(on_event=hear), await local.turn()
    results = await asyncio.wait_for(asyncio.gather(*(runner.run(turn, "roll") for _ in range(600))), PATIENCE)
    assert all(result.success for result in results)


@pytest.mark.parametrize("start", ["Runner(tools).run(*job)", "asyncio.run(AsyncRunner(tools).run(*job))"])
def test_ctrl_c_ends_a_run_whose_tool_never_returns(server, turn, start):
    script = f"""
        import asyncio, signal, threading
        from skilldesk import AsyncRunner, Runner
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def stuck(**_):
            print("called")
            threading.Event().wait()
        tools, job = dict(quote=stuck, stage=stuck), (desk.turn(), "price-order", {INPUTS})
        {start}
    """
    process = python(script, server)
    assert process.stdout.readline() == "called\n"
    process.send_signal(signal.SIGINT)
    code, output, errors = ended(process)
    assert (code, output, errors.splitlines()[-1]) == (-signal.SIGINT, "", "KeyboardInterrupt")


def test_ctrl_c_that_lands_on_another_thread_ends_a_run_in_asyncio(server, turn):
    script = f"""
        import asyncio, signal, sys, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def stuck(**_):
            while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "select":
                threading.Event().wait(0.01)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            threading.Event().wait()
        runner = skilldesk.AsyncRunner(dict(quote=stuck, stage=stuck), timeout=3600)
        asyncio.run(runner.run(desk.turn(), "price-order", {INPUTS}))
    """
    code, _, errors = ended(python(script, server))
    assert (code, errors.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_an_executor_has_the_tools_that_were_not_given(run):
    class Venue:
        def has(self, tool):
            return tool == "stage"

        async def call(self, tool, arguments):
            return f"{tool} {arguments['lots']}"

    assert run([quote], executor=Venue()).output == "stage 5"
    with pytest.raises(skilldesk.ToolMissingError, match="quote"):
        run(executor=Venue())


@pytest.mark.parametrize(("report", "output"), [(False, None), (True, "1.09")])
def test_the_coordinator_gets_outputs_only_if_they_are_reported(run, admin, report, output):
    result = run([quote, stage], report_payloads=report)
    steps = typed(admin.events(run_id=result.run_id, kind="step")).events
    assert ([step.run.called for step in steps], steps[1].run.output) == (["stage", "quote"], output)


def test_every_skill_is_a_tool(turn):
    toolbox = skilldesk.Toolbox([Tool(stage)], skill_tools=Runner([quote]), allow_unreviewed=True)
    specs = {spec.name: spec for spec in toolbox.specs(turn)}
    assert specs["skill_price-order"].input_schema == turn.pipeline("price-order").input_schema
    assert json.loads(toolbox.call(turn, "skill_price-order", INPUTS).text) == {"limit": 1.09, "lots": 5}
    assert toolbox.call(turn, "skill_hedge").text == turn.load("hedge").render()


def test_a_toolbox_runs_an_agents_pipeline_only_once_it_is_reviewed(
    turn: skilldesk.Turn, desk: skilldesk.Desk, admin: skilldesk.Admin
) -> None:
    toolbox = skilldesk.Toolbox(skill_tools=Runner([quote, stage]))
    assert typed(turn.load("price-order").entry).is_unreviewed
    assert not turn.load("hedge").entry.is_unreviewed
    assert "skill_price-order" not in names(toolbox.specs(turn))
    refused = toolbox.call(turn, "skill_price-order", INPUTS)
    assert refused.is_error
    assert "nobody has reviewed it" in refused.text

    admin.update_settings(skilldesk.Scope.desk("fx"), review=True)
    admin.approve(desk.restore("price-order", reason="for review").revision)
    assert desk.load("price-order").entry.reviewed
    assert json.loads(toolbox.call(desk.turn(), "skill_price-order", INPUTS).text) == {"limit": 1.09, "lots": 5}


async def test_a_skill_tool_has_its_runners_time_out(turn):
    release = threading.Event()
    runner = AsyncRunner({"quote": lambda pair: release.wait(PATIENCE), "stage": stage}, timeout=0.05)
    toolbox = skilldesk.AsyncToolbox(skill_tools=runner, allow_unreviewed=True)
    result = await toolbox.call(turn, "skill_price-order", INPUTS)
    release.set()
    assert result.is_error
    assert "outcome is unknown" in result.text
