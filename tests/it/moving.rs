//! `import` and `export`: a firm moving in, and leaving.

use serde_json::json;

use crate::support::*;

const OPTIMIZED: &str =
    "[optimized]\nskill_name = 'hedge'\ndescription = 'Tuned.'\n[[optimized.few_shot]]\ninput = 'in'\noutput = 'out'\n";

#[test]
fn desks_folders_are_warned_of_until_they_are_imported() {
    let mut firm = Firm::new();
    put_skill(firm.installed(), "hedge", "D");
    let desks = firm.workspace.join("desks");
    put_skill(desks.join("fx/skills/agent"), "roll", "Needs: a repair");
    put_skill(desks.join("fx/skills/agent"), "hedge", "Shadowed.");
    put_skill(desks.join("rates/skills/agent/.archive"), "old", "D");
    write(desks.join("fx/learning/hedge/optimized.toml"), OPTIMIZED);
    firm.serve(&[]);
    for said in [firm.log(), firm.ok("check --workspace workspace"), firm.ok("inventory")] {
        assert!(said.contains("holds 2 of desks' own skills") && said.contains("run `skilldesk import "), "{said}");
    }
    let written = firm.json("import workspace");
    assert!(
        written["revision"] == 2 && written["warnings"][0].as_str().unwrap().contains("hedge is shadowed"),
        "{written}"
    );
    assert_eq!((firm.names("fx"), firm.names("rates")), (vec!["hedge".into(), "roll".into()], vec!["hedge".into()]));
    assert_eq!(firm.json("show hedge --desk fx")["description"], "Tuned.");
    assert_eq!(firm.json("agent list --desk rates")[0]["standing"], "archived");
    assert_eq!(
        (firm.json("locate hedge").as_array().unwrap().len(), &firm.json("inventory")["warnings"]),
        (1, &json!([]))
    );

    assert_eq!(firm.ok("import workspace"), "revision 2 (unchanged)\n");
    put_skill(desks.join("fx/skills/agent"), "roll", "Another.");
    firm.fails(1, "import workspace", "desk fx has another skill named roll already; use --replace");
    assert_eq!(firm.ok("import workspace --replace"), "revision 3\n");
    put_skill(desks.join("FX Spot/skills/agent"), "lost", "D");
    firm.fails(1, "import workspace", "rename the folder");
}

#[test]
fn overlay_files_go_to_the_scope_that_is_given_and_keep_its_note() {
    let firm = Firm::serving(&["hedge"]);
    firm.ok("desk set --desk fx --join macro");
    firm.ok("overlay set hedge --group macro --note Kept.");
    write(firm.path("tuned/Hedge/optimized.toml"), format!("\u{feff}{}", OPTIMIZED.replace('\n', "\r\n")));
    firm.fails(1, "import tuned", "say whose it is");
    firm.fails(1, "import tuned --group marco", "did you mean macro?");
    firm.ok("import tuned --group macro");
    let overlay = &firm.json("overlay show --group macro")[0];
    assert_eq!(
        json!([overlay["description"], overlay["note"], overlay["examples"]]),
        json!(["Tuned.", "Kept.", [{"input": "in", "output": "out"}]])
    );
    write(firm.path("tuned/other/optimized.toml"), "[optimized]\ndescription = oops\n");
    firm.fails(1, "import tuned --firm", "tuned/other/optimized.toml: line 2");
}

#[test]
fn an_export_imported_into_an_empty_store_gives_the_same_catalogs() {
    let mut firm = Firm::serving(&["hedge", "screen"]);
    write(firm.path("source/No Header/SKILL.md"), "Just text.\r\n");
    write(firm.path("source/flat.toml"), "[skill]\nname = 'venv'\ndescription = 'D'\n");
    put_skill(firm.path("source"), "翻訳", "Needs: a repair");
    put_skill(firm.path("package"), "curve", "D\ndepends: hedge");
    for line in [
        "install source",
        "install package --package 'Rates \"EU\"'",
        "agent create roll --desk fx --description D --body-file - --reason r",
        "agent put-file roll bin/go.sh --file - --executable --desk fx --reason r",
        "agent create old --desk 007 --description D --body-file - --reason r",
        "agent archive old --desk 007 --reason r",
        "desk set --firm --deny scr*",
        "desk set --group null --allow package:rates-eu,hedge",
        "desk set --desk fx --join null",
        "desk set --desk none --allow '' --capabilities ''",
        "overlay set hedge --firm --note 'One: 1.10\n  - two' --example ' 007' null",
        "overlay set roll --desk fx --description true",
        "desk set --desk none --declare",
    ] {
        firm.ok(line);
    }
    let everything = |firm: &Firm| {
        let of_desk = |desk| {
            let catalog = firm.json(&format!("list --desk {desk}"));
            let [own, settings, overlays] =
                ["agent list", "desk show", "overlay show"].map(|line| firm.json(&format!("{line} --desk {desk}")));
            json!([catalog["skills"], catalog["hidden"], own, settings, overlays])
        };
        ["fx", "007", "none", "other"].map(of_desk)
    };
    let before = everything(&firm);
    assert_eq!(firm.ok("export out"), "revision 14\n");
    firm.fails(1, "export out", "not empty");
    assert_eq!(firm.ok("import out"), "revision 14 (unchanged)\n");
    firm.serve(&["--data", "empty"]);
    assert_eq!(firm.ok("import out"), "revision 2\n");
    assert_eq!(everything(&firm), before);
    assert_eq!(firm.names("other"), ["hedge", "no-header", "venv", "翻訳", "curve"]);
}
