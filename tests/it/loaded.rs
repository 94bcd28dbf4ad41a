//! A skill once a model has loaded it: its pages, its folder, and the news of its withdrawal.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use skilldesk::{Local, Revision, Roots, Runner, Skills, SubscribeOptions, Subscription, ToolResult, Toolbox};

use crate::support::*;

fn with_scripts(names: &[&str]) -> Firm {
    let mut firm = Firm::new();
    for name in names {
        put_body(firm.installed(), name, &format!("Run {name}.sh."));
        write(firm.installed().join(name).join("run.sh"), format!("echo {name}"));
    }
    firm.serve(&[]);
    firm
}

async fn subscribe(firm: &Firm, max_age: Duration) -> Subscription {
    let mut options = SubscribeOptions::default();
    (options.cache, options.max_age) = (Some(firm.path("cache")), max_age);
    firm.client().desk("fx").unwrap().subscribe_with(options).await.unwrap()
}

async fn call(toolbox: &Toolbox, skills: &impl Skills, tool: &str, arguments: Value) -> ToolResult {
    toolbox.call(&skills.turn().await.unwrap(), tool, arguments).await
}

async fn folder(skills: &impl Skills, name: &str) -> PathBuf {
    skills.turn().await.unwrap().folder(name).await.unwrap().unwrap()
}

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_goes_before_its_revocation_is_confirmed_and_at_a_close() {
    let firm = with_scripts(&["hedge", "roll"]);
    let skills = subscribe(&firm, DAY).await;
    let (hedge, roll) = (folder(&skills, "hedge").await, folder(&skills, "roll").await);
    assert_eq!(std::fs::read_to_string(hedge.join("run.sh")).unwrap(), "echo hedge");
    write(hedge.join("run.sh"), "echo edited");
    assert_eq!(std::fs::read_to_string(folder(&skills, "hedge").await.join("run.sh")).unwrap(), "echo hedge");
    firm.ok("overlay set roll --desk fx --note Slowly.");
    firm.ok("revoke hedge --wait");
    assert_eq!((hedge.exists(), roll.exists()), (false, true));
    skills.close().await;
    assert!(!roll.exists());

    let local = Local::new(Roots::default().workspace(&firm.workspace));
    assert_eq!(folder(&local, "roll").await, firm.installed().join("roll").canonicalize().unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_goes_when_its_catalog_is_too_old() {
    let mut firm = with_scripts(&["hedge"]);
    let skills = subscribe(&firm, Duration::from_secs(1)).await;
    let hedge = folder(&skills, "hedge").await;
    firm.server = None;
    eventually("the folder to go", || (!hedge.exists()).then_some(()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_model_is_told_once_that_the_version_it_loaded_is_revoked_though_another_has_its_name() {
    let firm = with_scripts(&["hedge", "roll", "quote"]);
    let (desk, subscription) = (firm.client().desk("fx").unwrap(), subscribe(&firm, DAY).await);
    let (asking, following) = (Toolbox::default(), Toolbox::default());
    for name in ["hedge", "roll"] {
        call(&asking, &desk, "load_skill", json!({"name": name})).await;
        call(&following, &subscription, "load_skill", json!({"name": name})).await;
    }
    let digest = firm.json("show hedge --desk fx")["digest"].as_str().unwrap().to_owned();
    for name in ["hedge", "roll"] {
        put_body(firm.installed(), name, &format!("Mended {name}."));
    }
    firm.ok("rescan");
    firm.ok("revoke quote");
    firm.ok(&format!("revoke hedge --digest {digest} --wait"));
    for times in [1, 0] {
        let search = json!({"query": "nothing"});
        let results = [
            call(&asking, &desk, "search_skills", search.clone()).await,
            call(&following, &subscription, "absent", search).await,
        ];
        for ToolResult { text, .. } in results {
            assert_eq!(text.matches("which you loaded").count(), times, "{text}");
            assert_eq!(text.starts_with("[The skill hedge") && text.contains("its new version"), times == 1, "{text}");
        }
    }
}

#[tokio::test]
async fn the_pages_of_a_long_skill_are_of_one_version_and_count_as_one_load() {
    let firm = Firm::serving(&[]);
    firm.publish("long", &"One more step.\n".repeat(3000));
    let (skills, toolbox) = (subscribe(&firm, DAY).await, Toolbox::default());
    let first = call(&toolbox, &skills, "load_skill", json!({"name": "long"})).await.text;
    let offset = first.trim_end_matches(".]").rsplit(' ').next().unwrap();
    let rest = json!({"name": "long", "offset": offset});
    assert!(call(&toolbox, &skills, "load_skill", rest.clone()).await.text.ends_with("</skill_content>"));

    let file = |offset| json!({"name": "long", "path": "SKILL.md", "offset": offset});
    let reader = Toolbox::default();
    call(&reader, &skills, "read_skill_file", file(0)).await;

    skills.wait_for(Revision(firm.publish("long", &"Another step.\n".repeat(3000)))).await.unwrap();
    let refused = call(&toolbox, &skills, "load_skill", rest).await;
    assert!(refused.is_error && refused.text.contains("with no offset"), "{refused:?}");
    assert!(call(&reader, &skills, "read_skill_file", file(100)).await.text.contains("with no offset"));
    skills.close().await;
    assert_eq!(firm.json("usage")[0]["loads"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_works_by_the_tools_and_from_the_folder_until_its_skill_is_withdrawn() {
    let mut firm = Firm::new();
    let root = firm.installed();
    put_body(&root, "memo", "[1](../_shared/style.md) [2](parts/roll/run.sh) [3](../hedge/run.sh) [4](../wire/run.sh)");
    write(root.join("_shared/style.md"), "[Back](../memo/parts/roll/run.sh)");
    put_body(root.join("memo/parts"), "roll", "Roll.");
    put_body(&root, "hedge", "Hedge.");
    write(root.join("wire/SKILL.md"), "---\nname: wire\ndescription: D\ndisable-model-invocation: true\n---\nWire.\n");
    for skill in ["memo/parts/roll", "hedge", "wire"] {
        write(root.join(skill).join("run.sh"), format!("echo {skill}"));
    }
    firm.serve(&[]);
    let (skills, toolbox) = (subscribe(&firm, DAY).await, Toolbox::default());
    let read =
        async |path: &str| call(&toolbox, &skills, "read_skill_file", json!({"name": "memo", "path": path})).await;
    let on_desk = "[1](.linked/_shared/style.md) [2](../roll/run.sh) [3](../hedge/run.sh)";
    let loaded = call(&toolbox, &skills, "load_skill", json!({"name": "memo"})).await.text;
    assert!(loaded.contains(on_desk) && !loaded.contains("links.json"), "{loaded}");
    assert!(firm.client().desk("fx").unwrap().load("memo").await.unwrap().body.contains(on_desk));

    let memo = folder(&skills, "memo").await;
    for (path, text) in [
        (".linked/_shared/style.md", "[Back](../../../roll/run.sh)"),
        ("../roll/run.sh", "echo memo/parts/roll"),
        ("../hedge/run.sh", "echo hedge"),
    ] {
        assert_eq!(read(path).await.text, text);
        assert_eq!(std::fs::read_to_string(memo.join(path)).unwrap(), text);
    }
    assert_eq!(read("parts/roll/run%2Esh#top").await.text, "echo memo/parts/roll");
    assert_eq!(read("${CLAUDE_SKILL_DIR}/../hedge/run.sh").await.text, "echo hedge");
    firm.ok("revoke hedge --wait");
    for path in ["../hedge/run.sh", "../wire/run.sh", "../../memo/SKILL.md"] {
        assert!(read(path).await.is_error && !memo.join(path).exists(), "{path}");
    }

    let local = Local::new(Roots::default().workspace(&firm.workspace));
    assert!(local.load("memo").await.unwrap().body.contains("[1](../_shared/style.md)"));
    let style = call(&toolbox, &local, "read_skill_file", json!({"name": "memo", "path": "../_shared/style.md"})).await;
    assert!(style.text.ends_with("[Back](../memo/parts/roll/run.sh)"), "{style:?}");
}

#[tokio::test]
async fn no_pipeline_gives_a_model_a_skill_for_people() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "wire", "Wires.\ndisable-model-invocation: true");
    write(
        firm.installed().join("via.toml"),
        "[skill]\nname = 'via'\ndescription = 'D'\n[[skill.steps]]\nskill_name = 'wire'\n",
    );
    firm.serve(&[]);
    let (desk, toolbox) = (firm.client().desk("fx").unwrap(), Toolbox::default().skill_tools(Runner::default()));
    assert!(toolbox.specs(&desk.turn().await.unwrap()).await.unwrap().iter().all(|spec| spec.name != "skill_via"));
    let refused = call(&toolbox, &desk, "skill_via", json!({})).await;
    assert!(refused.is_error && refused.text.contains("only a person"), "{refused:?}");
}
