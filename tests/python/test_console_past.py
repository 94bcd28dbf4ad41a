"""The pages that compliance relies on, in Chromium, checked against the command line."""

import json
import re
import signal
import subprocess
from datetime import date, timedelta
from urllib.parse import parse_qs, urlsplit

from browsing import assert_fits, column, fact, open_tab, sign_in, subscribe, sync_once, tab_to
from playwright.sync_api import expect


def changes(firm):
    """Oldest first."""
    lines = map(json.loads, firm.run("audit", "--json").splitlines())
    return [line for line in lines if line["kind"] == "change"][::-1]


def version(firm, name, desk, *flags):
    return firm.json("show", name, f"--desk={desk}", *flags)["content_digest"][:12]


def row_of(page, desk):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=desk, exact=True))


def test_a_date_means_all_of_its_day(page, guarded):
    guarded.run("overlay", "set", "hedge", "--desk=fx", "--note=At most 5 lots.")
    first, last = changes(guarded)
    day = date.fromisoformat(last["time"][:10])
    sign_in(page, guarded, guarded.token, f"/audit?skill=hedge&since={first['time'][:10]}&until={day}")
    expect(column(page, "Action")).to_have_text(["overlay", "scan"])
    with page.expect_download() as download:
        page.get_by_role("link", name="JSON lines").click()
    printed = guarded.run("audit", "--skill=hedge", f"--until={day}T23:59:59.999999Z", "--json")
    assert download.value.path().read_text() == printed

    page.goto(f"{guarded.console}/skills/hedge/text?desk=fx&at={day}")
    expect(fact(page, "Revision")).to_have_text(str(last["revision"]))
    page.goto(f"{guarded.console}/skills/hedge/changes?from={first['time'][:10]}&at={day}")
    expect(page.get_by_role("heading", level=2)).to_have_text("From revision 0 to revision 2")
    eve = date.fromisoformat(first["time"][:10]) - timedelta(days=1)
    for bound in (f"until={eve}", f"until={eve}+23:59", f"since={day + timedelta(days=1)}"):
        page.goto(f"{guarded.console}/audit?{bound}")
        expect(page.get_by_text("Nothing matches.")).to_be_visible()


def test_the_exact_text_has_the_overlays_of_any_desk_and_time(page, guarded):
    guarded.run("overlay", "set", "hedge", "--firm", "--note=Tell risk.")
    then = guarded.json("overlay", "set", "hedge", "--desk=fx", "--note=At most 5 lots.")["revision"]
    guarded.run("overlay", "set", "hedge", "--desk=fx", "--note=At most 50 lots.")
    guarded.run("revoke", "hedge")
    sign_in(page, guarded, guarded.issue("auditor"), f"/skills/hedge?desk=fx&at={then}")
    page.get_by_role("link", name="the exact text").click()
    expect(page.locator("pre")).to_contain_text("At most 5 lots.")

    for desk, at in [("fx", then), ("rates", then), ("fx", changes(guarded)[then]["time"]), ("fx", 1)]:
        page.get_by_label("Desk", exact=True).fill(desk)
        page.get_by_label("As of").fill(str(at))
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert page.locator("pre").text_content() + "\n" == guarded.run("show", "hedge", f"--desk={desk}", f"--at={at}")
    assert_fits(page)
    page.get_by_role("link", name="See it as it is now").click()
    expect(page.get_by_text(re.compile("There is no text to show.*revoked"))).to_be_visible()


def test_a_past_page_has_nothing_of_the_present_that_is_not_marked(page, guarded):
    then = guarded.json("desk", "set", "--desk=fx", "--join=macro")["revision"]
    guarded.run("desk", "set", "--desk=fx", "--join=credit")
    revoked = guarded.json("revoke", "hedge")["revision"]
    sign_in(page, guarded, guarded.token, f"/skills/hedge?desk=fx&at={then}")
    expect(page.locator("h1 .badge")).to_have_text(["now: revoked"])

    def links_to_the_present():
        links = page.locator("main a").evaluate_all("links => links.map(link => [link.textContent, link.href])")
        return [text for text, to in links if parse_qs(urlsplit(to).query).get("at") != [str(then)]]

    assert links_to_the_present() == ["See it as it is now"]
    open_tab(page, "Desks")
    expect(row_of(page, "fx")).to_contain_text(
        re.compile(f"macro.*this version.*{version(guarded, 'hedge', 'fx', '--at=1')}")
    )
    assert links_to_the_present() == ["See it as it is now"]
    open_tab(page, "History")
    assert "revoke" not in column(page, "Action").all_inner_texts()
    for tab in ("Usage", "Revoke"):
        open_tab(page, tab)
        expect(page.get_by_text("This tab is current.")).to_be_visible()
    page.goto(f"{guarded.console}/desks/fx?at={then}")
    assert links_to_the_present() == ["Subscribers", "Proposals", "Audit", "Evidence", "See it as it is now"]
    expect(page.get_by_role("navigation", name="More about this desk")).to_contain_text("Current:")

    guarded.run("reinstate", "hedge")
    page.goto(f"{guarded.console}/skills/hedge?at={revoked}")
    expect(page.locator("h1 .badge")).to_have_text(["revoked", "now: reinstated"])


def test_a_past_page_explains_a_pin_as_it_stood_then(page, guarded):
    pinned = guarded.json("pin", "end-of-day", "--to=1", "--desk=fx")["revision"]
    guarded.write({"end-of-day/SKILL.md": "---\nname: end-of-day\ndescription: Newer.\n---\nClose the book.\n"})
    sign_in(page, guarded, guarded.token, f"/skills/end-of-day?desk=fx&at={pinned}")
    expect(fact(page, "Source")).to_contain_text("which is the newest version")
    page.get_by_role("link", name="See it as it is now").click()
    expect(fact(page, "Source")).to_contain_text("which holds back a newer version")


def test_the_desks_tab_gives_each_desks_version_and_whether_it_is_confirmed(page, guarded):
    guarded.create("mine", "roll", "My own way.")
    guarded.run("freeze", "--desk=mine")
    first = guarded.install("roll", "Roll early.")["revision"]
    guarded.run("pin", "roll", f"--to={first}", "--desk=pinned")
    guarded.run("desk", "set", "--desk=denied", "--deny=roll")
    (_, updates), (slow, _) = subscribe(guarded, "fx"), subscribe(guarded, "slow")
    old = version(guarded, "roll", "fx")
    sign_in(page, guarded, guarded.token, "/fleet")
    expect(column(page, "State")).to_have_text(["current", "current"])
    slow.send_signal(signal.SIGSTOP)
    second = guarded.install("roll", "Roll late.")["revision"]
    next(updates)
    expect(row_of(page, "fx").locator("td[data-column=Confirmed]")).to_have_text(str(second))

    page.goto(guarded.console + "/skills/roll/desks")
    expected = {
        "fx": "this version.*{}.*fx-agent confirmed",
        "slow": f"this version.*{{}}.*slow-agent not confirmed It still has {old}",
        "pinned": "another version.*{}.*no subscriber",
        "mine": "another skill agent {}",
    }
    for desk, words in expected.items():
        expect(row_of(page, desk)).to_contain_text(re.compile(words.format(version(guarded, "roll", desk))))
    expect(row_of(page, "denied")).to_contain_text(re.compile("hidden.*deny list"))
    assert_fits(page)

    page.goto(guarded.console + "/skills/venue-status/desks")
    hidden = {one["id"]: one["hidden"] for one in guarded.json("status")["subscribers"]}
    assert "venue-status" in json.dumps(hidden["fx-agent"])
    expect(row_of(page, "fx")).to_contain_text("fx-agent its machine hides it")

    # The audit seals the acks that wait.
    guarded.run("audit", "--desk=fx")
    page.goto(f"{guarded.console}/skills/roll/desks?at={second - 1}")
    expect(row_of(page, "fx")).to_contain_text(re.compile(f"this version.*{old}.*fx-agent confirmed"))
    page.goto(f"{guarded.console}/skills/roll/desks?at={second}")
    expect(row_of(page, "slow")).to_contain_text(f"not confirmed It still has {old}")


def test_the_desks_tab_knows_of_stopped_copies_and_of_a_skill_that_was_purged_later(page, guarded):
    given = guarded.install("leak", "It has a secret.")["revision"]
    digest = version(guarded, "leak", "fx")
    guarded.run("desk", "set", "--desk=fx", "--join=macro")
    assert sync_once(guarded, "fx", "skills") == 0
    guarded.run("revoke", "leak")
    sign_in(page, guarded, guarded.token, "/skills/leak/desks")
    expect(row_of(page, "fx")).to_contain_text(re.compile("hidden.*may have an older catalog: 1"))
    guarded.run("purge", "leak", "--yes", "--reason=a secret")
    page.goto(f"{guarded.console}/skills/leak/desks?at={given}")
    expect(row_of(page, "fx")).to_contain_text(f"this version installed {digest}")


def test_a_desk_that_may_be_mistyped_is_pointed_out(page, guarded):
    subscribe(guarded, "fx")
    sign_in(page, guarded, guarded.token)
    for path in ("/desks/{}", "/skills/hedge/text?desk={}", "/audit?desk={}"):
        for desk, warnings in [("fx", 0), ("fxx", 1)]:
            page.goto(guarded.console + path.format(desk))
            expect(page.get_by_text("Check the name.")).to_have_count(warnings)


def test_a_shadowed_skill_is_marked_and_its_row_opens_its_own_version(page, guarded):
    guarded.create("fx", "roll", "The desk's way.")
    guarded.install("roll", "The firm's way.")
    sign_in(page, guarded, guarded.token, "/skills")
    for name, source, text in [("roll", "agent of fx", "The desk's way."), ("hedge", "rates", None)]:
        page.goto(guarded.console + "/skills")
        rows = page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))
        expect(rows.locator("td[data-column=Skill]")).to_have_text([name, f"{name} shadowed"])
        expect(rows.last.locator("td[data-column=From]")).to_contain_text(source)
        rows.last.get_by_role("link", name=name).click()
        expect(page.get_by_text("This skill is not the one in use under its name.")).to_be_visible()
        candidates = guarded.json("explain", name, "--desk=fx")["candidates"]
        [shadowed] = [one["content_digest"] for one in candidates if one["standing"] == "shadowed"]
        expect(fact(page, "Version")).to_contain_text(shadowed[:12])
        open_tab(page, "Files")
        page.get_by_role("link", name="SKILL.md").click()
        packaged = (guarded.folder / "workspace/shared/packages/rates/skills/hedge/SKILL.md").read_text()
        expect(page.locator("table.code")).to_contain_text(text or packaged.splitlines()[-1])
    page.goto(guarded.console + "/desks/fx/hidden")
    page.get_by_role("link", name="roll").click()
    expect(page.locator("article")).to_have_text("The desk's way.")


def test_any_two_versions_are_compared_with_who_changed_what_between_them(page, guarded):
    tokens = {name: guarded.issue(f"publisher --name={name}") for name in ("first", "second", "third", "fourth")}
    revisions = []
    for name, token in tokens.items():
        guarded.env["SKILLDESK_TOKEN"] = token
        revisions.append(guarded.install("roll", f"The {name} way.")["revision"])
    sign_in(page, guarded, guarded.token, "/skills/roll/history")
    page.get_by_label("From a revision").fill(str(revisions[0]))
    page.get_by_label("To", exact=True).fill(str(revisions[2]))
    page.keyboard.press("Enter")
    expect(column(page, "Actor")).to_have_text([re.compile("^third"), re.compile("^second")])
    printed = guarded.run("diff", "roll", f"--from={revisions[0]}", f"--to={revisions[2]}")
    for kind, mark in [("removed", "-"), ("added", r"\+")]:
        expect(page.locator(f"td.{kind}")).to_have_text(re.findall(f"^{mark}(The .*)", printed, re.MULTILINE))
    assert_fits(page)
    page.get_by_role("link", name="See the changes").first.click()
    expect(page.locator("td.removed")).to_have_text(["The second way."])


def test_the_audits_revisions_skills_desks_and_actors_are_links(page, guarded):
    admin = guarded.issue("admin --name=risk")
    flags = ["--desk=fx", "--note=At most 5 lots.", "--reason=the limit fell", f"--token={admin}"]
    revision = guarded.json("overlay", "set", "hedge", *flags)["revision"]
    guarded.run("overlay", "clear", "hedge", "--desk=fx")
    sign_in(page, guarded, guarded.token)

    def follow(name):
        page.goto(guarded.console + "/audit")
        link = page.get_by_role("row").filter(has_text="the limit fell").get_by_role("link", name=name, exact=True)
        tab_to(page, link)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    follow(str(revision))
    expect(fact(page, "Reason")).to_have_text("the limit fell")
    expect(fact(page, "Time").locator("time")).to_have_attribute("datetime", changes(guarded)[revision - 1]["time"])
    follow("fx")
    expect(page.get_by_text(f"This is how it was at revision {revision}, up to the next one.")).to_be_visible()
    follow("hedge")
    listed = guarded.json("history", "hedge", "--desk=fx")["changes"]
    expect(column(page, "Revision")).to_have_text([str(change["revision"]) for change in listed])
    follow(re.compile("^risk"))
    expect(column(page, "Revision")).to_have_text([str(revision)])


def test_a_desks_evidence_is_downloaded_and_verifies_by_the_command_on_the_page(page, guarded):
    guarded.run("overlay", "set", "hedge", "--desk=fx", "--note=At most 5 lots.")
    guarded.create("rates", "secret", "Only for rates.")
    sign_in(page, guarded, guarded.issue("auditor"), "/desks/fx")
    page.get_by_role("link", name="Evidence").click()
    expect(page.locator("pre")).to_contain_text(guarded.run("audit", "--public-key").strip())
    assert_fits(page)
    page.get_by_label("Until").fill(changes(guarded)[-1]["time"][:10])
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    download.value.save_as(guarded.folder / download.value.suggested_filename)

    script = 'skilldesk() { "$SKILLDESK_BINARY" "$@"; }\n' + page.locator("pre").text_content()
    done = subprocess.run(["sh", "-ec", script], cwd=guarded.folder, env=guarded.env, capture_output=True, check=False)
    assert done.returncode == 0 and b"desk fx's catalog" in done.stdout, done.stderr
    exported = b"".join(path.read_bytes() for path in (guarded.folder / "evidence-fx").rglob("*") if path.is_file())
    assert b"At most 5 lots." in exported and b"Only for rates." not in exported
