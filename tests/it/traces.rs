//! Traces, and the skills that are mined from them.

use serde_json::json;
use skilldesk::Trace;

use crate::support::*;

fn add(firm: &Firm, tools: &[&str]) {
    let line = json!({"outcome": 1, "tools": tools}).to_string() + "\n";
    assert!(firm.feed("traces add - --desk fx", line.repeat(3)).status.success());
}

#[test]
fn the_example_goes_from_traces_to_a_skill_on_every_desk() {
    let firm = Firm::serving(&[]);
    let path = format!("{}:{}", BINARY.rsplit_once('/').unwrap().0, std::env::var("PATH").unwrap());
    let done = firm
        .program(&["sh", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/learn/learn.sh")])
        .env("PATH", path)
        .output()
        .unwrap();
    assert!(
        done.status.success()
            && String::from_utf8_lossy(&done.stdout).contains(r#"{"pair": "USDCHF", "lots": 1, "type": "limit"}"#),
        "{done:?}"
    );
    assert_eq!(firm.json("usage")[0]["runs"], 2);
    assert_eq!(firm.json("traces mine --desk fx --propose"), json!([]));
}

#[test]
fn a_bad_line_is_named_and_the_good_ones_are_kept_however_the_file_was_saved() {
    let firm = Firm::serving(&[]);
    let long = format!(r#"{{"query": "{}", "tools": []}}"#, "x".repeat(1 << 20));
    let lines =
        [r#"{"id": "é", "tools": ["a"]}"#, "", "{oops", &long, r#"{"id": "é", "tools": ["b"]}"#, r#"{"tools": ["c"]}"#];
    let wide = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let forms = [
        lines.join("\n").into(),
        format!("\u{feff}{}\r\n", lines.join("\r\n")).into(),
        lines.join("\r").into(),
        wide(format!("\u{feff}{}", lines.join("\r\n"))),
    ];
    for (index, bytes) in forms.into_iter().enumerate() {
        let output = firm.feed(&format!("traces add - --desk d{index} --json"), bytes);
        assert_failure(&output, 1, "2 lines of stdin were not added, from line 3 on");
        assert!(String::from_utf8_lossy(&output.stderr).contains("line 4: it is over the limit of 1 MiB"));
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap(),
            json!({"added": 2, "known": 1, "bad_lines": [3, 4]})
        );
        let kept = firm.ok(&format!("traces list --desk d{index}"));
        assert_eq!(
            kept.lines().map(|line| line.parse::<Trace>().unwrap().tools.remove(0).name).collect::<Vec<_>>(),
            ["a", "c"]
        );
    }
    assert_failure(&firm.feed("traces add - --desk fx", b"{\"tools\": [\"\xff\"]}"), 1, "line 1 of stdin");
    assert_eq!(
        firm.feed("traces add - --desk d0", [lines[0], lines[5]].join("\n")).stdout,
        b"1 added, and 1 seen before\n"
    );
}

#[test]
fn mining_again_proposes_nothing_that_is_there_pending_or_rejected() {
    let mut firm = Firm::serving(&["g-h"]);
    write(
        firm.installed().join("ours.toml"),
        "[skill]\nname = 'ours'\n[[skill.steps]]\ntool_name = 'i'\n[[skill.steps]]\ntool_name = 'j'",
    );
    firm.ok("rescan");
    for tools in [["a", "b"], ["c", "d"], ["e", "f"], ["g", "h"], ["i", "j"]] {
        add(&firm, &tools);
    }
    let proposed = firm.json("traces mine --desk fx --propose");
    assert!(
        names(&proposed)[..3] == ["a-b", "c-d", "e-f"]
            && names(&proposed)[3].starts_with("g-h-")
            && proposed[4].is_null(),
        "{proposed}"
    );
    assert_eq!(firm.names("fx"), ["g-h", "ours"]);
    firm.ok(&format!("review approve {}", proposed[0]["proposal"]));
    firm.ok(&format!("review reject {} --reason no", proposed[1]["proposal"]));
    firm.serve(&[]);
    add(&firm, &["k", "l"]);
    let mined = firm.json("traces mine --desk fx");
    assert_eq!(
        itertools::join(mined.as_array().unwrap().iter().map(|one| one["state"].as_str().unwrap()), " "),
        "present rejected pending pending present new"
    );
    assert_eq!(names(&firm.json("traces mine --desk fx --propose")), ["k-l"]);
    assert_eq!(firm.json("traces mine --desk fx --min-count 4"), json!([]));
    assert_eq!(firm.json("traces mine --desk rates"), json!([]));

    write(firm.path("out/a-b/skill.toml"), "[skill]\nname = 'a-b'\ndescription = 'Edited.'");
    firm.ok("traces mine --desk fx --out out");
    let written = firm.json("check out --strict");
    assert_eq!((names(&written["skills"]).len(), written["skills"][0]["description"].as_str()), (6, Some("Edited.")));
}

#[tokio::test]
async fn traces_outlive_a_purge_and_are_erased_when_cleared_or_old() {
    let mut firm = Firm::serving(&[]);
    let client = firm.client();
    let record = async |desk: &str, word: &str| {
        let mut trace = Trace::new(1.0).call("quote", &json!({"word": word}));
        trace.id = Some("same".into());
        client.desk(desk).unwrap().add_traces([trace]).await.unwrap().added
    };
    assert_eq!((record("fx", "marimba").await, record("fx2", "vibraphone").await), (1, 1));
    assert!(
        client
            .desk("fx")
            .unwrap()
            .add_traces([Trace::new(1.0), Trace::new(2.0)])
            .await
            .unwrap_err()
            .message()
            .starts_with("trace 2: ")
    );
    firm.ok("agent create other --desk fx --description Mine. --body-file - --reason why");
    firm.ok("purge other --desk fx --yes");
    assert!(firm.stores("marimba"));
    assert_eq!(firm.ok("traces clear --desk fx --yes"), "1 erased\n");
    assert_eq!((firm.stores("marimba"), firm.stores("vibraphone"), record("fx", "xylophone").await), (false, true, 1));
    firm.serve(&["--retention", "1ms"]);
    eventually("the sweep", || {
        (!firm.stores("vibraphone") && firm.ok("traces list --desk fx2").is_empty()).then_some(())
    });
    until("the id to be forgotten", async || (record("fx2", "again").await == 1).then_some(())).await;
}
