//! The catalog with no coordinator.

use skilldesk::{Draft, HostFacts, Local, Reason, Roots, Skills, Tier};

use crate::support::*;

#[tokio::test]
async fn folders_give_the_same_catalog_as_a_server_over_them() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "Installed.");
    put_skill(firm.installed(), "denied", "Installed.");
    put_skill(firm.installed(), "feed", "D\nrequires: {programs: no-such-program}");
    put_skill(firm.package("risk"), "hedge", "Shadowed.");
    put_skill(firm.package("risk"), "limits", "D\ndepends: hedge");
    write(firm.package("risk").join("limits/table.csv"), "a,b");
    firm.serve(&[]);
    firm.ok("desk set --desk fx --deny den*");
    firm.ok("agent create roll --desk fx --description Mine. --body-file - --reason r");
    write(firm.path("agent/roll/SKILL.md"), firm.ok("show roll --desk fx --file SKILL.md"));

    let local = Local::new(Roots::default().workspace(&firm.workspace))
        .agent_folder(firm.path("agent"))
        .deny(["den*"])
        .unwrap();
    let desk = firm.client().desk("fx").unwrap();
    let (here, there) = (local.catalog().await.unwrap(), desk.catalog().await.unwrap());
    assert_eq!((here.skills.len(), &here.skills, &here.hidden), (3, &there.skills, &there.hidden));
    for name in ["hedge", "limits", "roll", "denied", "feed", "hedg"] {
        assert_eq!(local.load(name).await, desk.load(name).await);
        assert_eq!(local.explain(name).await, desk.explain(name).await);
        assert_eq!(local.read_file(name, "table.csv").await, desk.read_file(name, "table.csv").await);
    }
}

#[tokio::test]
async fn folders_are_read_afresh_at_each_call() {
    let firm = Firm::new();
    let roots = Roots::default().installed(firm.installed()).package(firm.path("risk"));
    let local = Local::new(roots).agent_folder(firm.path("agent"));
    assert_eq!(local.catalog().await.unwrap_err().reason(), Reason::PathUnreadable);
    std::fs::create_dir(firm.path("risk")).unwrap();
    for (root, tier) in [
        (firm.path("agent"), Tier::Agent),
        (firm.path("risk/skills"), Tier::Package),
        (firm.installed(), Tier::Installed),
    ] {
        for description in ["One.", "Two."] {
            put_skill(&root, "hedge", description);
            let entry = local.load("hedge").await.unwrap().entry;
            assert_eq!((entry.tier, entry.description()), (tier, description));
        }
    }
}

#[tokio::test]
async fn skills_given_in_code_go_through_the_same_checks() {
    let local = Local::default().host(HostFacts::default()).allow(["tag:fx"]).unwrap();
    local.add(Draft::new("My Roll", "Rolls.", "Steps.").field("tags", "fx").executable("go.sh", "true")).unwrap();
    local.add(Draft::new("other", "Not allowed.", "")).unwrap();
    let refusal = |draft| local.add(draft).unwrap_err().reason();
    assert_eq!(refusal(Draft::new("my_roll", "Again.", "")), Reason::SkillExists);
    assert_eq!(refusal(Draft::new("", "Nameless.", "")), Reason::InvalidSkill);
    assert_eq!(refusal(Draft::new("gated", "D", "").field("requires", "jq")), Reason::InvalidSkill);

    assert_eq!(local.read_file("my-roll", "go.sh").await.unwrap(), "true");
    assert_eq!(local.explain("my-roll").await.unwrap().candidates[0].location, "skill://my-roll");
    assert_eq!(
        (local.get("other").is_some(), local.load("other").await.unwrap_err().reason()),
        (true, Reason::SkillHidden)
    );
    assert_eq!(local.remove("My Roll").unwrap().body, "Steps.");
    assert_eq!((local.get("my-roll"), local.remove("my-roll").unwrap_err().reason()), (None, Reason::SkillNotFound));
}
