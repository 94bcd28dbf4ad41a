//! `status`.

use serde_json::{Value, json};

use crate::support::*;

fn ids(status: &Value) -> Vec<&str> {
    status["subscribers"].as_array().unwrap().iter().map(|one| one["id"].as_str().unwrap()).collect()
}

#[test]
fn status_says_who_has_what_and_is_filtered_and_paged() {
    let mut firm = Firm::guarded(&["hedge"], &[]);
    put_skill(firm.installed(), "feed", "D\nrequires: {programs: no-such-program}");
    write(firm.package("risk").join("broken/SKILL.md"), "");
    write(firm.workspace.join(".git/HEAD"), "ab".repeat(20));
    firm.ok("rescan");
    firm.ok("desk set --desk fx --join macro");
    let (auditor, reviewer) = (firm.issue("auditor"), firm.issue("reviewer --group macro"));
    let mut watches: Vec<_> = ["fx --id a", "fx --id b", "rates --id c"]
        .iter()
        .map(|who| firm.spawn(&format!("watch --desk {who}")))
        .collect();
    // An auditor watches as an observer, and displaces nobody.
    assert!(firm.spawn(&format!("watch --desk fx --id a --token {auditor}")).lines().next().is_some());
    let settled = |firm: &Firm, flags: &str, expected: &[&str]| {
        eventually(flags, || (ids(&firm.json(&format!("status {flags}"))) == expected).then_some(()))
    };
    settled(&firm, "", &["a", "b", "c"]);
    settled(&firm, "--lagging", &[]);

    let status = firm.json("status");
    let first = &status["subscribers"][0];
    assert_eq!(
        json!([first["connected"], first["acked_revision"], first["hidden"][0]["missing"]]),
        json!([true, 5, ["program no-such-program"]])
    );
    let installed =
        json!({"location": "shared/skills/installed", "readable": true, "skills": 2, "commit": "ab".repeat(20)});
    assert_eq!(
        json!([status["roots"][0], status["skipped_count"], status["store"]["writable"]]),
        json!([installed, 1, true])
    );
    assert!(firm.ok("status").contains("feed (program no-such-program)"));

    for (flags, expected) in
        [("--desk rates", &["c"][..]), ("--group macro", &["a", "b"]), (&format!("--token {reviewer}"), &["a", "b"])]
    {
        assert_eq!(ids(&firm.json(&format!("status {flags}"))), expected);
    }
    assert_eq!(names(&firm.json(&format!("desk list --token {reviewer}"))), ["fx"]);
    let page = firm.json("status --limit 2");
    let next = firm.json(&format!("status --limit 2 --page {}", page["next_page"].as_str().unwrap()));
    assert_eq!(json!([ids(&page), page["total"], ids(&next), next["next_page"]]), json!([["a", "b"], 3, ["c"], null]));

    // One drops off, and lags only once its own desk changes. Another stops reading.
    watches.remove(0);
    settled(&firm, "--dropped", &["a"]);
    watches[1].signal("STOP");
    firm.ok("overlay set hedge --desk rates --note N");
    settled(&firm, "--lagging", &["c"]);
    firm.ok("overlay set hedge --desk fx --note N");
    settled(&firm, "--lagging", &["a", "c"]);
    assert!(firm.json("status --lagging")["subscribers"][0]["lag_seconds"].as_f64().unwrap() > 0.0);

    let mut server = firm.server.take().unwrap();
    server.signal("TERM");
    server.exit_code();
    firm.serve(&["--admin-token-file", "token"]);
    settled(&firm, "--lagging --dropped", &["a", "c"]);
    firm.serve(&["--admin-token-file", "token", "--subscriber-linger", "10ms"]);
    settled(&firm, "", &["b"]);
}
