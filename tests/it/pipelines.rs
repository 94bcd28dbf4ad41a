//! Running skills, and the events of runs.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use skilldesk::{Draft, EventKind, EventQuery, Local, Reason, RunOutcome, Runner, Skills, Tool, ToolSpec, Toolbox};

use crate::support::*;

/// Each step is `callee|template|output_key`, and may stop short. A callee that begins with `@` is a skill.
fn steps(steps: &[&str]) -> String {
    let table = |step: &&str| {
        let keys = [if step.starts_with('@') { "skill_name" } else { "tool_name" }, "arguments_template", "output_key"];
        let lines =
            keys.iter().zip(step.trim_start_matches('@').split('|')).map(|(key, value)| format!("{key} = '{value}'\n"));
        format!("[[skill.steps]]\n{}", lines.collect::<String>())
    };
    steps.iter().map(table).collect()
}

fn manifest(name: &str, list: &[&str]) -> String {
    format!("[skill]\nname = '{name}'\ndescription = 'Steps.'\n{}", steps(list))
}

/// A running firm with these pipelines, and a `tools.json` whose tools are these scripts, with `echo` and `mark`.
fn firm(pipelines: &[(&str, &[&str])], scripts: &[(&str, &str)]) -> Firm {
    let mut firm = Firm::new();
    for (name, list) in pipelines {
        write(firm.installed().join(name).join("skill.toml"), manifest(name, list));
    }
    let scripts = [("echo", "cat"), ("mark", "touch marked")].iter().chain(scripts);
    let commands: Value =
        scripts.map(|(name, script)| (*name, json!(["sh", "-c", script.replace("skilldesk", BINARY)]))).collect();
    write(firm.path("tools.json"), json!({"commands": commands}).to_string());
    firm.serve(&[]);
    firm
}

fn run(line: &str) -> String {
    format!("run {line} --desk fx --tools tools.json")
}

fn events(firm: &Firm, flags: &str) -> Vec<Value> {
    firm.ok(&format!("events --json {flags}")).lines().map(|line| line.parse().unwrap()).collect()
}

fn brief(events: &[Value]) -> String {
    let words = |event: &Value| {
        itertools::join(["kind", "step", "called", "outcome"].iter().filter_map(|key| event[key].as_str()), " ")
    };
    itertools::join(events.iter().map(words), ", ")
}

fn tool(name: &str, code: impl Fn(Value) -> Result<String, String> + Send + Sync + 'static) -> Tool {
    Tool::new(ToolSpec::new(name, "", json!({})), move |arguments| std::future::ready(code(arguments)))
}

#[test]
fn nothing_runs_unless_all_of_it_can() {
    let pipelines: [(_, &[_]); 5] = [
        ("sized", &["mark", r#"echo|{"n": {lots}}"#]),
        ("outer", &["mark", "@exotic"]),
        ("exotic", &["fax"]),
        ("broken", &["mark", "echo|{a: 1}"]),
        ("wrapper", &["mark", "@sized"]),
    ];
    let firm = firm(&pipelines, &[]);
    firm.fails(1, &run("wrapper"), "needs a value for lots");
    firm.fails(1, &run("outer"), "calls \"fax\", but the tools file has no");
    firm.fails(1, &run("broken"), "step 2 is not JSON");
    firm.fails(1, "run sized --desk fx --arg lots=1", "no tools were given");
    firm.fails(2, &run("sized --arg lots=1 --arg lots=2"), "twice");
    write(firm.path("absent.json"), r#"{"commands": {"mark": ["touch", "marked"], "echo": ["no-such-program"]}}"#);
    firm.fails(1, "run sized --desk fx --arg lots=1 --tools absent.json", "no program \"no-such-program\"");
    firm.ok("desk set --firm --tools mark");
    firm.fails(1, &run("wrapper --arg lots=1"), "it calls echo, which the policy of the firm does not grant");
    assert!(!firm.path("marked").exists() && events(&firm, "").is_empty());
    assert!(firm.ok("check workspace/shared/skills/installed --json").contains("bad-template"));
    firm.ok("desk set --desk fx --tools mark,echo");
    assert_eq!(firm.ok(&run("wrapper --arg lots=1.50")), "{\"n\": 1.50}\n");
}

fn is_alive(firm: &Firm, file: &str) -> bool {
    let id = fs::read_to_string(firm.path(file)).unwrap();
    fs::read_to_string(format!("/proc/{}/stat", id.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_call_is_limited_is_made_once_and_leaves_no_process_behind() {
    let strays = "sleep 999 & echo $! > near; setsid sh -c 'echo $$ > draft; mv draft far; exec sleep 999' & until [ -e far ]; do sleep 0.01; done";
    let hang = format!("echo call >> calls; {strays}; sleep 999");
    let scripts = [
        ("stray", strays),
        ("hang", &hang),
        ("flood", "yes"),
        ("grumble", "echo no quotes >&2; exit 3"),
        ("token", "echo \"<$SKILLDESK_TOKEN>\""),
    ];
    let names = scripts.map(|(name, _)| [name]);
    let mut firm = firm(&names.iter().map(|name| (name[0], &name[..])).collect::<Vec<_>>(), &scripts);
    let all_gone = |firm: &Firm| {
        eventually("the strays to end", || (!is_alive(firm, "near") && !is_alive(firm, "far")).then_some(()));
        fs::remove_file(firm.path("far")).unwrap();
    };
    firm.ok(&run("stray"));
    all_gone(&firm);
    let mut running = firm.spawn(&run("hang"));
    eventually("the call", || firm.path("far").exists().then_some(()));
    running.signal("TERM");
    assert_eq!(running.exit_code(), Some(1));
    all_gone(&firm);
    firm.fails(
        1,
        &run("hang --tool-timeout 2s"),
        "step 1 (hang) failed: it did not answer within 2s, so its outcome is unknown",
    );
    all_gone(&firm);
    assert_eq!(fs::read_to_string(firm.path("calls")).unwrap(), "call\ncall\n");
    assert_eq!(
        brief(&events(&firm, "--skill hang")),
        "run-start, step 1 hang unknown, run-end unknown, run-start, step 1 hang unknown, run-end unknown"
    );
    firm.fails(1, &run("flood --max-output 100"), "over the limit of 100 bytes");
    firm.fails(1, &run("grumble"), "exit status: 3: no quotes");
    firm.token = "secret".into();
    assert_eq!(firm.ok(&run("token")), "<>\n");
}

#[test]
fn a_run_keeps_its_view_through_an_edit_and_stops_at_a_revocation() {
    let pipelines: [(_, &[_]); 3] =
        [("edits", &["edit", "@inner"]), ("stops", &["revoke", "mark", "@inner"]), ("inner", &[r#"echo|{"v": 1}"#])];
    let edit = "sed -i s/1/2/ workspace/shared/skills/installed/inner/skill.toml; skilldesk rescan; skilldesk revoke other --force --wait=60";
    let firm = firm(&pipelines, &[("edit", edit), ("revoke", "skilldesk revoke inner --wait=60")]);
    assert_eq!((firm.ok(&run("edits")), firm.ok(&run("inner"))), ("{\"v\": 1}\n".into(), "{\"v\": 2}\n".into()));
    firm.fails(1, &run("stops"), "stopped before step 2: skill stops is hidden: it depends on a skill that is hidden: it is revoked (stops -> inner)");
    assert!(!firm.path("marked").exists());
    assert_eq!(brief(&events(&firm, "--skill stops")), "run-start, step 1 revoke success, run-end stopped");
}

#[test]
fn a_run_ends_with_the_coordinator_down_and_its_events_arrive_afterwards_once() {
    let pipelines: [(_, &[_]); 2] = [("outer", &["wait", "@inner"]), ("inner", &["echo"])];
    let mut firm = firm(&pipelines, &[("wait", "touch began; until [ -e go ]; do sleep 0.01; done")]);
    let mut follower = firm.spawn("events --follow --json");
    let mut followed = follower.lines();
    let mut running = firm.spawn(&run("outer --cache cache"));
    assert!(followed.next().unwrap().contains("run-start"));
    firm.server = None;
    write(firm.path("go"), "");
    assert_eq!(running.exit_code(), Some(0));

    firm.serve(&[]);
    firm.ok(&run("inner --cache cache"));
    firm.ok(&run("inner --cache cache"));
    let (first, again) = (
        "run-start, step 1 wait success, step 2.1 echo success, step 2 inner success, run-end success",
        ", run-start, step 1 echo success, run-end success",
    );
    let listed = events(&firm, "");
    assert_eq!(brief(&listed), format!("{first}{again}{again}"));
    assert_eq!(followed.take(10).map(|line| line.parse().unwrap()).collect::<Vec<Value>>(), listed[1..]);
    assert_eq!(brief(&events(&firm, &format!("--run {}", listed[0]["run_id"].as_str().unwrap()))), first);
    let usage = &firm.json("usage --skill outer")[0];
    assert!(
        usage["runs"] == 1 && usage["failures"] == 0 && usage["mean_seconds"] == usage["longest_seconds"],
        "{usage}"
    );
}

#[test]
fn arguments_and_outputs_stay_on_the_desk_unless_it_opts_in_and_can_be_erased() {
    let mut firm = firm(&[], &[("fail", "cat >&2; false")]);
    for name in ["purged", "swept"] {
        let steps = manifest(name, &[r#"fail|{"a": "{word}"}"#]);
        assert!(
            firm.feed(&format!("agent create {name} --desk fx --toml-file - --reason why"), steps).status.success()
        );
    }
    firm.fails(1, &run("swept --arg word=xylophone"), "xylophone");
    for (name, word) in [("purged", "marimba"), ("swept", "vibraphone")] {
        firm.fails(1, &run(&format!("{name} --arg word={word} --report-payloads")), word);
    }
    assert_eq!(
        events(&firm, "--kind step").iter().map(|step| step["arguments"].as_str()).collect::<Vec<_>>(),
        [None, Some(r#"{"a": "marimba"}"#), Some(r#"{"a": "vibraphone"}"#)]
    );
    assert_eq!(firm.json("usage --skill swept")[0]["failures"], 2);
    let stored = |firm: &Firm| ["xylophone", "marimba", "vibraphone"].map(|word| firm.stores(word));
    assert_eq!(stored(&firm), [false, true, true]);
    firm.ok("purge purged --desk fx --yes");
    assert_eq!((stored(&firm), events(&firm, "").len()), ([false, false, true], 9));
    firm.serve(&["--retention", "1ms"]);
    eventually("the sweep", || events(&firm, "").is_empty().then_some(()));
    assert_eq!(stored(&firm), [false; 3]);
}

#[tokio::test]
async fn every_skill_is_a_tool_and_an_agent_can_write_a_pipeline() {
    let firm = firm(&[("create", &["echo"]), (&"long".repeat(16), &["absent"])], &[]);
    put_skill(firm.installed(), "prose", "Words.");
    put_skill(firm.installed(), "quiet", "Unseen.\ndisable-model-invocation: true");
    firm.ok("rescan");
    let subscription = firm.client().desk("fx").unwrap().subscribe().await.unwrap();
    let toolbox = Toolbox::default()
        .allow_unreviewed(true)
        .skill_tools(Runner::default())
        .tool(tool("echo", |arguments| Ok(arguments.to_string())))
        .unwrap();
    let call = async |name: &str, arguments| toolbox.call(&subscription.turn().await.unwrap(), name, arguments).await;
    let create = |name: &str, template: Value| json!({"name": name, "description": "Both.", "body": "Then tell the desk.", "reason": "why", "steps": [{"tool_name": "echo", "arguments_template": template}]});
    assert!(call("skill_create", create("bad", json!("{oops"))).await.text.contains("is not JSON"));
    assert!(!call("skill_create", create("both", json!(r#"{"n": {lots}}"#))).await.is_error);

    let specs = toolbox.specs(&subscription.turn().await.unwrap()).await.unwrap();
    let [create, long, prose, both] = &specs[5..] else { panic!("{specs:?}") };
    assert!(create.name.starts_with("skill_create_") && long.name.len() == 64 && prose.read_only && !both.read_only);
    assert_eq!(
        both.input_schema,
        json!({"type": "object", "properties": {"lots": {"type": "string"}}, "required": ["lots"]})
    );
    assert_eq!(call(&create.name, Value::Null).await.text, "{}");
    assert_eq!(call("skill_prose", json!({})).await.text + "\n", firm.ok("show prose --desk fx"));
    assert!(
        call("skill_both", json!({"lots": 5}))
            .await
            .text
            .ends_with("Then tell the desk.\n</skill_content>\n\nIts steps have run, and gave:\n{\"n\":5}")
    );
    for (name, words) in
        [("skill_both", "a value for lots"), (&long.name, "nothing was run"), ("skill_quiet", "no tool named")]
    {
        let result = call(name, json!({})).await;
        assert!(result.is_error && result.text.contains(words), "{result:?}");
    }

    firm.ok("desk set --desk fx --review on");
    let written = subscription.desk().create_pipeline("later", &manifest("later", &["echo"]), "why").await.unwrap();
    assert_eq!(written.outcome, skilldesk::Outcome::Proposed);
    assert_eq!(
        subscription.desk().create_pipeline("one", &manifest("other", &["echo"]), "why").await.unwrap_err().reason(),
        Reason::InvalidSkill
    );
}

#[tokio::test]
async fn a_desk_with_no_subscription_reports_its_run_when_that_ends() {
    let firm = firm(&[("price", &["quote"])], &[]);
    let (client, runner) = (firm.client(), Runner::default().tool(tool("quote", |_| Ok("1.09".into()))));
    let result =
        runner.run(&client.desk("fx").unwrap().turn().await.unwrap(), "price", [("unused", "1")]).await.unwrap();
    let (mut query, mut kinds) = (EventQuery::default(), Vec::new());
    (query.run_id, query.page_size) = (Some(result.run_id), 1);
    while kinds.is_empty() || query.page.is_some() {
        let page = client.admin().events(&query).await.unwrap();
        kinds.push(page.events[0].kind);
        query.page = page.next_page;
    }
    assert_eq!(kinds, [EventKind::RunEnd, EventKind::Step, EventKind::RunStart]);
}

#[tokio::test(start_paused = true)]
async fn a_host_hears_each_event_with_its_payload_and_a_skill_may_carry_its_tools() {
    let (local, heard) = (Local::default(), Arc::new(Mutex::new(Vec::new())));
    let draft = Draft::new("slow", "Steps.", "").file("skill.toml", steps(&[r#"own|{"a": {a}}|got"#, "hang"]));
    local.add_with_tools(draft, vec![tool("own", |arguments| Ok(arguments["a"].to_string()))]).unwrap();
    let (hang, log) = (Tool::new(ToolSpec::new("hang", "", json!({})), |_| std::future::pending()), Arc::clone(&heard));
    let runner = Runner::default().tool(hang).on_event(move |event| log.lock().unwrap().extend(event.run.clone()));
    let result = runner.run(&local.turn().await.unwrap(), "slow", [("a", "7")]).await.unwrap();
    assert_eq!((result.success, result.context["got"].as_str()), (false, "7"));
    let heard = heard.lock().unwrap();
    assert_eq!(
        (heard.len(), heard[1].arguments.as_deref(), heard[1].output.as_deref()),
        (4, Some(r#"{"a": 7}"#), Some("7"))
    );
    assert_eq!((heard[2].outcome, heard[2].duration), (Some(RunOutcome::Unknown), Some(Duration::from_secs(60))));
}
