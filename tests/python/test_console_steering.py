"""Releases, write-offs and forms in Chromium, checked against the command line."""

import re

import pytest
from browsing import assert_fits, column, fact, send_form, sign_in, subscribe, sync_once, tab_to
from playwright.sync_api import expect


def staged_release(firm, approvals=0):
    firm.install("roll", "Roll early.")
    firm.set_policy(approvals=approvals, stages=[{"desks": ["fx"], "bake": "1h"}, {"desks": ["rates"]}])
    [release] = firm.install("roll", "Roll late.")["releases"]
    return release


def test_a_release_is_approved_followed_and_steered(page, guarded):
    admin = guarded.issue("admin --name=risk")
    release = staged_release(guarded, approvals=1)
    sign_in(page, guarded, admin, "/releases")

    def shown():
        return guarded.json("release", "show", str(release))

    expect(column(page, "Status")).to_have_text(["It waits for approval, and has 0 of 1."])
    assert_fits(page)
    tab_to(page, page.get_by_role("link", name=f"{release}: roll"))
    page.keyboard.press("Enter")
    expect(page.locator("td.removed")).to_have_text(["Roll early."])
    expect(page.locator("td.added")).to_have_text(["Roll late."])
    send_form(page, "Approve", "within the limits")
    expect(fact(page, "Approvals")).to_contain_text(re.compile("1 of 1.*risk.*within the limits"))
    expect(page.locator("#live > .notice")).to_contain_text("waits for a desk of its stage to confirm it")
    assert sync_once(guarded, "fx", "canary") == 0
    expect(page.locator("#live > .notice")).to_contain_text("bake to end")
    expect(page.locator("#live > .notice")).to_contain_text(shown()["detail"].removeprefix("it"))
    expect(page.locator("#live > .notice time")).to_have_attribute("datetime", shown()["until"])
    expect(column(page, "Desks")).to_have_text(["fx", "rates", "all others"])
    expect(column(page, "Progress")).to_have_text(["now", "to come", "to come"])

    for desk, outcomes in {"fx": ["success"] * 3 + ["failure"], "credit": ["success"] * 2}.items():
        for outcome in outcomes:
            guarded.run("outcome", "roll", outcome, f"--desk={desk}")
    expect(page.locator("figure")).to_contain_text(re.compile(r"Old\s*0 of 2 failed.*New\s*1 of 4 failed \(25%\)"))
    counts = {"name": "roll", "new_successes": 3, "new_failures": 1, "old_successes": 2, "old_failures": 0}
    assert shown()["outcomes"] == [counts]
    assert [bar.get_attribute("width") for bar in page.locator("rect.failed").all()] == ["0.00", "25.00"]
    assert_fits(page)

    for button, state, desks in [
        ("Pause", "paused", ["fx"]),
        ("Resume", "staged", ["fx"]),
        ("Advance past stage 1", "staged", ["fx", "rates"]),
        # Its folder has not been synced since.
        ("Abort", "aborted", ["fx"]),
    ]:
        send_form(page, button, "by the runbook")
        expect(page.locator("#live > .notice .badge")).to_have_text(state)
        expect(fact(page, "May still have it" if state == "aborted" else "Given to").get_by_role("link")).to_have_text(
            desks
        )
        assert (shown()["state"], shown()["desks"]) == (state, desks)
    assert "Roll early." in guarded.run("show", "roll", "--desk=fx")
    page.goto(guarded.console + "/releases?all=on")
    expect(column(page, "Status").filter(has_text="aborted by risk: by the runbook")).to_have_count(1)


def test_a_waiver_is_not_shown_as_an_approval(page, guarded):
    release = staged_release(guarded, approvals=2)
    guarded.run("review", "approve", str(release), "--waive", "--reason=an outage")
    sign_in(page, guarded, guarded.token, f"/releases/{release}")
    expect(fact(page, "Approvals")).to_have_text(re.compile(r"^0 of 2\s*waived by admin-token-file: an outage"))
    page.goto(f"{guarded.console}/review/{release}")
    expect(page.get_by_role("heading", level=1).locator(".badge")).to_have_text("waived")
    expect(page.get_by_text("Waived by admin-token-file: an outage")).to_be_visible()


def test_a_skill_that_only_a_canary_is_given_leads_to_its_release(page, guarded):
    guarded.set_policy(stages=[{"desks": ["fx"]}])
    [release] = guarded.install("roll", "Roll early.")["releases"]
    sign_in(page, guarded, guarded.token, "/skills/roll")
    expect(page.get_by_role("link", name=f"release {release}")).to_have_attribute("href", f"/releases/{release}")


def test_an_advance_from_a_stale_page_does_not_end_the_next_stage(page, guarded):
    release = staged_release(guarded)
    sign_in(page, guarded, guarded.token, f"/releases/{release}")
    guarded.run("release", "advance", str(release), "--reason=checked")
    send_form(page, "Advance past stage 1", "checked too")
    expect(page.get_by_role("alert")).to_contain_text("is in stage 2 by now")
    assert guarded.json("release", "show", str(release))["stage"] == 2


@pytest.mark.parametrize(("role", "buttons"), [("publisher", ["Pause", "Abort"]), ("auditor", [])])
def test_a_release_offers_only_the_steps_of_the_callers_role(page, guarded, role, buttons):
    token = guarded.issue(role)
    sign_in(page, guarded, token, f"/releases/{staged_release(guarded)}")
    expect(fact(page, "Stage")).to_have_text("1 of 3")
    expect(fact(page, "Given to")).to_have_text("fx" if role == "auditor" else re.compile("^Desks that your role"))
    expect(page.get_by_role("main").get_by_role("button")).to_have_text(buttons)


def test_an_unconfirmed_copy_is_written_off_and_no_other(page, guarded):
    for desk, folder in [("rates", "wiped"), ("rates", "kept"), ("fx", "other")]:
        assert sync_once(guarded, desk, folder) == 0
    guarded.run("revoke", "hedge")
    sign_in(page, guarded, guarded.token, "/fleet/confirmations?skill=hedge")
    page.get_by_role("row").filter(has_text="/wiped").get_by_role("link", name="Write off").click()
    expect(page.get_by_label("/wiped")).to_be_checked()
    expect(page.get_by_label("/kept")).not_to_be_checked()
    assert_fits(page)
    send_form(page, "Write off", "the machine was wiped")

    expect(column(page, "Where")).to_have_text([re.compile("/other$"), re.compile("/kept$")])
    assert [one["unconfirmed_count"] for one in guarded.json("revocations")["revocations"]] == [2]
    assert "the machine was wiped" in guarded.run("audit")
    expect(page.get_by_text("Copies written off since the revocation: 1.")).to_be_visible()
    assert [one["written_off_count"] for one in guarded.json("revocations")["revocations"]] == [1]

    page.get_by_role("row").filter(has_text="/kept").get_by_role("link", name="Write off").click()
    page.get_by_label("/kept").uncheck()
    send_form(page, "Write off", "by mistake")
    expect(page.get_by_role("alert")).to_contain_text("no copy is ticked")
    assert [one["unconfirmed_count"] for one in guarded.json("revocations")["revocations"]] == [2]


def sign_in_again(page, firm):
    page.get_by_label("Token").fill(firm.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Your session had ended, so nothing was done.")


def test_a_form_that_is_sent_after_its_session_has_ended_comes_back_as_it_was_typed(page, guarded):
    reason = "It doubles the size: <b>限度</b> & more.\n" * 20
    sign_in(page, guarded, guarded.token, "/skills/hedge/revoke?desk=fx")
    digest = guarded.json("show", "hedge", "--desk=fx")["content_digest"]
    page.get_by_label("Only version").check()
    page.context.clear_cookies()
    send_form(page, "Revoke", reason)
    sign_in_again(page, guarded)
    assert guarded.json("revocations")["revocations"] == [] and "doubles" not in page.url
    expect(page.get_by_label("Reason")).to_have_value(reason)
    expect(page.get_by_label("Only version")).to_be_checked()
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Confirmations for hedge")
    assert [one["content_digest"] for one in guarded.json("revocations")["revocations"]] == [digest]

    # This form is sent to a path that has no page.
    page.goto(guarded.console + "/skills/hedge/revoke")
    page.context.clear_cookies()
    send_form(page, "Reinstate", "mended")
    sign_in_again(page, guarded)
    assert [area.input_value() for area in page.get_by_label("Reason").all()] == ["", "mended"]


def test_a_live_page_keeps_what_was_typed_when_its_session_ends(page, guarded):
    sign_in(page, guarded, guarded.token, f"/releases/{staged_release(guarded)}")
    page.get_by_label("Reason").fill("odd fills")
    page.context.clear_cookies()
    expect(page.get_by_role("status")).to_contain_text("your session has ended")
    page.get_by_role("button", name="Pause").click()
    sign_in_again(page, guarded)
    expect(page.get_by_label("Reason")).to_have_value("odd fills")


def test_a_click_during_an_update_of_a_live_page_is_not_lost(page, guarded):
    subscribe(guarded, "fx")
    sign_in(page, guarded, guarded.token, "/fleet")
    page.get_by_role("link", name="fx", exact=True).hover()
    page.mouse.down()
    guarded.run("overlay", "set", "hedge", "--desk=fx", "--note=n")
    expect(page.get_by_role("status")).to_contain_text("Paused")
    page.mouse.up()
    expect(page.get_by_role("heading", level=1)).to_have_text("Desk fx")
