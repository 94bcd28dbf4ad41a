//! A skill that an agent wrote gets none of the host's tools until it is reviewed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use skilldesk::{Local, Runner, Skills, SubscribeOptions, Tool, ToolResult, ToolSpec, Toolbox, Turn};

use crate::support::*;

const WITHHELD: &str = "withholds \"order\", since an agent wrote the skill";

/// The host's tool `order`, and how often it was called.
fn order() -> (Tool, Arc<AtomicUsize>) {
    let calls = Arc::<AtomicUsize>::default();
    let counted = Arc::clone(&calls);
    let code = move |_| {
        counted.fetch_add(1, Ordering::Relaxed);
        std::future::ready(Ok("placed".into()))
    };
    (Tool::new(ToolSpec::new("order", "Places an order.", json!({})), code), calls)
}

/// Each step is a line such as `tool_name = 'order'`.
fn pipeline(name: &str, steps: &[&str]) -> String {
    let steps: String = steps.iter().map(|step| format!("[[skill.steps]]\n{step}\n")).collect();
    format!("[skill]\nname = '{name}'\ndescription = 'Steps.'\n{steps}")
}

/// Makes a write of desk fx's, and gives its revision.
fn agent(firm: &Firm, line: &str) -> Value {
    firm.json(&format!("agent {line} --desk fx --reason why"))["revision"].clone()
}

/// Makes a write under review, and approves it.
fn approved(firm: &Firm, line: &str) -> Value {
    firm.ok("desk set --desk fx --review on");
    let revision = firm.json(&format!("review approve {}", agent(firm, line)))["revision"].clone();
    firm.ok("desk set --desk fx --review off");
    revision
}

/// An unreviewed skill `mine`, which names `order`.
fn create_mine(firm: &Firm) {
    agent(firm, "create mine --description D --body-file -");
    agent(firm, "patch mine --old 'name: mine' --new 'name: mine\nallowed-tools: order(fx:*)'");
}

async fn offers(toolbox: &Toolbox, turn: &Turn, tool: &str) -> bool {
    toolbox.specs(turn).await.unwrap().iter().any(|spec| spec.name == tool)
}

async fn load(toolbox: &Toolbox, turn: &Turn, name: &str) -> String {
    let ToolResult { text, is_error, .. } = toolbox.call(turn, "load_skill", json!({"name": name})).await;
    assert!(!is_error, "{text}");
    text
}

async fn assert_withheld(toolbox: &Toolbox, turn: &Turn, tool: &str, unreviewed: &str) {
    assert!(!offers(toolbox, turn, tool).await, "{tool}");
    let result = toolbox.call(turn, tool, json!({})).await;
    assert!(result.is_error && result.text.contains(&format!("{WITHHELD} {unreviewed} ")), "{tool}: {result:?}");
}

#[tokio::test]
async fn a_named_tool_comes_with_an_approval_and_goes_with_the_next_change() {
    let firm = Firm::serving(&[]);
    create_mine(&firm);
    let (desk, (tool, calls)) = (firm.client().desk("fx").unwrap(), order());
    let toolbox = Toolbox::default().tool(tool.clone()).unwrap();
    let turn = desk.turn().await.unwrap();
    assert!(load(&toolbox, &turn, "mine").await.contains(WITHHELD));
    assert_withheld(&toolbox, &turn, "order", "mine").await;
    let tools = toolbox.tools_of(&turn, &turn.peek("mine").await.unwrap().entry);
    assert_eq!((tools.found.len(), tools.missing.len(), tools.withheld), (0, 0, vec!["order".to_owned()]));
    assert!(firm.ok("explain mine --desk fx").contains("nobody has reviewed this version"));
    assert_eq!(calls.load(Ordering::Relaxed), 0);

    let trusting = Toolbox::default().allow_unreviewed(true).tool(tool).unwrap();
    assert!(!load(&trusting, &turn, "mine").await.contains(WITHHELD));
    assert_eq!(trusting.call(&turn, "order", json!({})).await.text, "placed");

    approved(&firm, "patch mine --old Own --new Good");
    let turn = desk.turn().await.unwrap();
    assert_eq!(toolbox.call(&turn, "order", json!({})).await.text, "placed");
    let patch = json!({"name": "mine", "old_text": "Good", "new_text": "Bold", "reason": "why"});
    assert!(toolbox.call(&turn, "skill_patch", patch).await.text.contains("gets none of the host's tools"));
    assert_withheld(&toolbox, &desk.turn().await.unwrap(), "order", "mine").await;
}

#[tokio::test]
async fn no_pipeline_with_an_unreviewed_skill_in_it_calls_a_tool_unless_the_host_asks() {
    let mut firm = Firm::new();
    write(firm.installed().join("firms/skill.toml"), pipeline("firms", &["tool_name = 'order'"]));
    write(firm.installed().join("borrows/skill.toml"), pipeline("borrows", &["skill_name = 'direct'"]));
    firm.serve(&[]);
    let create = |name: &str, steps: &[&str]| {
        write(firm.path("skill.toml"), pipeline(name, steps));
        format!("create {name} --toml-file skill.toml")
    };
    agent(&firm, "create prose --description D --body-file -");
    agent(&firm, &create("direct", &["tool_name = 'order'"]));
    agent(&firm, &create("wraps", &["skill_name = 'firms'"]));
    agent(&firm, &create("toolless", &["skill_name = 'prose'"]));
    approved(&firm, &create("outer", &["tool_name = 'order'", "skill_name = 'direct'"]));
    approved(&firm, &create("quotes", &["skill_name = 'prose'", "tool_name = 'order'"]));
    approved(&firm, &create("good", &["skill_name = 'firms'"]));

    let (subscription, (tool, calls)) = (firm.client().desk("fx").unwrap().subscribe().await.unwrap(), order());
    let (turn, runner) = (subscription.turn().await.unwrap(), Runner::default().tool(tool));
    let toolbox = Toolbox::default().skill_tools(runner.clone());
    let withheld = [("direct", "direct"), ("wraps", "wraps"), ("outer", "direct"), ("quotes", "prose")];
    for (name, unreviewed) in withheld {
        assert_withheld(&toolbox, &turn, &format!("skill_{name}"), unreviewed).await;
        assert!(load(&toolbox, &turn, name).await.contains(WITHHELD), "{name}");
    }
    // The firm's pipeline never resolves a step to an agent's skill.
    assert!(toolbox.call(&turn, "skill_borrows", json!({})).await.is_error);
    assert_eq!(calls.load(Ordering::Relaxed), 0);

    for name in ["skill_firms", "skill_good", "skill_toolless", "skill_prose"] {
        assert!(offers(&toolbox, &turn, name).await && !toolbox.call(&turn, name, json!({})).await.is_error, "{name}");
    }
    let trusting = toolbox.allow_unreviewed(true);
    for (name, _) in withheld {
        assert!(!trusting.call(&turn, &format!("skill_{name}"), json!({})).await.is_error, "{name}");
    }
    assert_eq!(runner.run(&turn, "direct", [("unused", "")]).await.unwrap().output, "placed");
    write(firm.path("tools.json"), json!({"commands": {"order": ["echo", "placed"]}}).to_string());
    assert_eq!(firm.ok("run direct --desk fx --tools tools.json"), "placed\n");
}

#[tokio::test]
async fn the_skills_in_a_local_agent_folder_are_unreviewed() {
    let firm = Firm::new();
    put_skill(firm.path("agent"), "mine", "D\ntools: [order]");
    let turn = Local::default().agent_folder(firm.path("agent")).turn().await.unwrap();
    let toolbox = Toolbox::default().tool(order().0).unwrap();
    load(&toolbox, &turn, "mine").await;
    assert_withheld(&toolbox, &turn, "order", "mine").await;
}

#[test]
fn an_approval_belongs_to_the_version_that_was_shown() {
    let mut firm = Firm::serving(&[]);
    let is_reviewed = |firm: &Firm| firm.json("agent list --desk fx")[0]["reviewed"] == true;
    let unreviewed = agent(&firm, "create mine --description D --body-file -");
    approved(&firm, "archive mine");
    agent(&firm, "restore mine");
    assert!(!is_reviewed(&firm), "the approval of an archiving showed no contents");

    let reviewed = approved(&firm, "patch mine --old Own --new Good");
    for write in ["patch mine --old Good --new Good", "restore mine", "archive mine", "restore mine"] {
        agent(&firm, write);
        assert!(is_reviewed(&firm), "{write}");
    }
    approved(&firm, "archive mine");
    firm.serve(&[]);
    assert!(is_reviewed(&firm));

    let roll_back = |to: &Value| firm.ok(&format!("rollback mine --desk fx --to {to} --reason back"));
    roll_back(&unreviewed);
    assert!(!is_reviewed(&firm));
    for write in ["put-file mine notes.md --file -", "patch mine --old Good --new Bold"] {
        roll_back(&reviewed);
        assert!(is_reviewed(&firm));
        agent(&firm, write);
        assert!(!is_reviewed(&firm), "{write}");
    }
    let then = |revision| firm.json(&format!("list --desk fx --at {revision}"))["skills"][0]["reviewed"].clone();
    assert_eq!([then(&unreviewed), then(&reviewed)], [false, true]);
}

#[test]
fn a_reviewer_is_shown_all_that_nobody_has_reviewed() {
    let firm = Firm::serving(&[]);
    write(firm.path("body"), format!("First.\n{}Last.\n", "More.\n".repeat(20)));
    agent(&firm, "create mine --description D --body-file body");
    agent(&firm, "put-file mine notes.md --file -");
    firm.ok("desk set --desk fx --review on");
    let first = agent(&firm, "patch mine --old First --new Second");
    let shown = firm.ok(&format!("review show {first}"));
    assert!(["-First.", "+Second.", " Last.", "+Own steps."].iter().all(|line| shown.contains(line)), "{shown}");

    firm.ok(&format!("review approve {first}"));
    assert!(firm.ok(&format!("review show {first}")).contains(" Last."));
    let shown = firm.ok(&format!("review show {}", agent(&firm, "patch mine --old Second --new Third")));
    assert!(shown.contains("+Third.") && !shown.contains("Last.") && !shown.contains("notes.md"), "{shown}");
}

#[test]
fn under_review_a_restore_proposes_an_unreviewed_skill_once_and_shows_all_of_it() {
    let firm = Firm::serving(&[]);
    create_mine(&firm);
    let restore = || firm.json("agent restore mine --desk fx --reason why");
    assert_eq!(restore()["outcome"], "unchanged");
    firm.ok("desk set --desk fx --review on");
    let id = restore()["revision"].clone();
    assert_eq!(restore()["warnings"], json!(["a proposal of mine waits already"]));
    assert!(firm.ok(&format!("review show {id}")).contains("+allowed-tools: order"));
    firm.ok(&format!("review approve {id}"));
    assert_eq!(restore()["outcome"], "unchanged");
    assert_eq!(firm.json("agent list --desk fx")[0]["reviewed"], true);
}

#[tokio::test]
async fn an_approval_that_changes_no_file_reaches_a_subscriber_and_its_cache() {
    let mut firm = Firm::serving(&[]);
    create_mine(&firm);
    let desk = firm.client().desk("fx").unwrap();
    let mut options = SubscribeOptions::default();
    options.cache = Some(firm.path("cache"));
    let subscription = desk.subscribe_with(options.clone()).await.unwrap();
    let mut updates = subscription.updates();
    let before = Arc::clone(&next(&mut updates).await.upserted[0]);
    assert!(subscription.load("mine").await.unwrap().entry.is_unreviewed());

    let revision = approved(&firm, "restore mine");
    subscription.wait_for(skilldesk::Revision(revision.as_u64().unwrap())).await.unwrap();
    let update = next(&mut updates).await;
    assert_eq!(summary(&update), "+mine");
    assert!(update.upserted[0].reviewed && update.upserted[0].digest == before.digest);
    assert!(subscription.load("mine").await.unwrap().entry.reviewed);

    subscription.close().await;
    firm.server = None;
    let desk = skilldesk::Client::builder(firm.url()).timeout(std::time::Duration::from_millis(200)).build();
    let alone = desk.unwrap().desk("fx").unwrap().subscribe_with(options).await.unwrap();
    let (toolbox, turn) = (Toolbox::default().tool(order().0).unwrap(), alone.turn().await.unwrap());
    load(&toolbox, &turn, "mine").await;
    assert!(turn.is_stale() && offers(&toolbox, &turn, "order").await);
}
