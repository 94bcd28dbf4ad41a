"""The package as a guest in a process: the GIL, Ctrl-C, exit and fork."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import skilldesk
from support import PATIENCE, ended, python


def loads(admin):
    return admin.usage(skill="hedge")[0].total.loads


def test_python_runs_while_a_call_waits(silent):
    admin = skilldesk.Client(silent.url, timeout=PATIENCE).admin()
    with ThreadPoolExecutor() as threads:
        call = threads.submit(admin.create_token, "auditor")
        # The call has connected and is never retried. Only this thread can end it, by hanging up.
        with silent.socket.accept()[0]:
            assert not call.done()
        assert isinstance(call.exception(PATIENCE), skilldesk.UnavailableError)


@pytest.mark.parametrize(
    "call",
    [
        "skilldesk.Client(timeout=600).desk('fx').catalog()",
        "import asyncio; asyncio.run(skilldesk.AsyncClient(timeout=600).desk('fx').catalog())",
    ],
)
def test_ctrl_c_ends_a_wait(silent, call):
    process = python(f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {call}", silent)
    with silent.socket.accept()[0]:
        process.send_signal(signal.SIGINT)
        code, _, errors = ended(process)
    assert (code, errors.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_a_subscription_works_on_after_ctrl_c(server):
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        updates = desk.subscribe().updates()
        try:
            for update in updates:
                print("waiting")
        except KeyboardInterrupt:
            desk.create("roll", "Rolls.", "Body.", reason="learnt")
            print(next(updates).upserted[0].name)
    """
    process = python(script, server)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert ended(process) == (0, "roll\n", "")


@pytest.mark.parametrize("calls", range(8))
def test_ctrl_c_at_any_point_of_a_wait_leaves_no_call_running(server, calls):
    desk, left = skilldesk.Client(server.url).desk("fx"), iter(range(calls))

    # Python looks for signals as it enters a function.
    def interrupt(frame, event, _):
        if event == "call" and "skilldesk" in frame.f_globals.get("__name__", "") and next(left, None) is None:
            raise KeyboardInterrupt

    with desk.subscribe() as subscription:
        updates = subscription.updates()
        next(updates)
        # The traceback is kept, as in an `except` block, and with it all that the frames refer to.
        with pytest.raises(KeyboardInterrupt) as _kept:
            sys.setprofile(interrupt)
            next(updates)
        desk.create("roll", "Rolls.", "Body.", reason="learnt")
        assert updates.next(timeout=PATIENCE).upserted[0].name == "roll"


@pytest.mark.parametrize(
    "script",
    [
        "skills = desk.subscribe(); skills.load('hedge')",
        "desk.subscribe().load('hedge')",
        """
        import asyncio
        async def main():
            global skills
            skills = await skilldesk.AsyncClient().desk("fx").subscribe()
            await skills.load("hedge")
        asyncio.run(main())
        """,
    ],
)
def test_an_exit_says_goodbye_and_reports_the_last_loads(server, admin, script):
    assert ended(python(script, server)) == (0, "", "")
    assert admin.subscribers().subscribers == ()
    assert loads(admin) == 1


def test_an_exit_is_quiet_while_daemon_threads_make_calls(server):
    script = """
        import threading
        skills, started = desk.subscribe(), threading.Barrier(5)
        def repeat(call):
            started.wait()
            while True:
                call()
        for call in skills.catalog, desk.catalog, skills.updates().next, lambda: skills.wait_for(1000):
            threading.Thread(target=repeat, args=[call], daemon=True).start()
        started.wait()
        skills.load("hedge")
    """
    for _ in range(5):
        assert ended(python(script, server)) == (0, "", "")


def test_a_forked_child_makes_its_own_client_and_leaves_its_parent_alone(server, admin):
    script = """
        import os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        with desk.subscribe() as skills:
            hedge = skills.load("hedge")
            if os.fork() == 0:
                for inherited in desk, skills:
                    try:
                        inherited.catalog()
                    except skilldesk.ForkError as error:
                        print(error.reason)
                print(skilldesk.Client().desk("fx").subscribe().load("hedge").render() == hedge.render())
                sys.exit()
            print(os.wait()[1])
            skills.wait_for(desk.create("roll", "Rolls.", "Body.", reason="learnt").revision)
    """
    assert ended(python(script, server)) == (0, "FORKED\nFORKED\nTrue\n0\n", "")
    assert loads(admin) == 2
