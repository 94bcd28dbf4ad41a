//! What `install` takes from a source: one of a skill's copies, one of a marketplace's plugins, and nothing stale.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};
use skilldesk::Bundle;

use crate::support::*;

fn put_json(firm: &Firm, path: &str, value: Value) {
    write(firm.path(path), value.to_string());
}

/// The skills that `install source --package NAME` gives.
fn plugin(firm: &Firm, name: &str) -> Vec<String> {
    assert!(!firm.told(&format!("install source --package {name}")).contains("warning"));
    let names = firm.names("fx");
    firm.ok(&format!("remove {name} --package"));
    names
}

#[test]
fn identical_copies_are_one_skill_to_an_install_and_not_to_check() {
    let firm = Firm::serving(&[]);
    for folder in ["skills", "examples", ".claude/skills"] {
        put_body(firm.path("source").join(folder), "fixing", "[a](../style.md)");
    }
    assert_eq!(firm.told("install source"), "installed fixing\n");
    firm.fails(1, "check source", "skipped: 2");

    write(firm.path("source/skills/style.md"), "");
    firm.ok("install source --replace");
    assert!(firm.files("fixing").contains(&".linked/style.md".into()));
}

#[test]
fn of_the_copies_for_each_host_one_is_taken_by_rule_or_by_flag() {
    let firm = Firm::serving(&[]);
    let in_order = ["plugin/skills", ".agents/skills", ".claude/skills", ".acme/skills", "dist/cursor"];
    for folder in in_order {
        put_body(firm.path("source").join(folder), "design", folder);
    }
    write(firm.path("source/windsurf/design/SKILL.md"), "");
    firm.ok("install source --prefer ./.claude/");
    assert_eq!(firm.body("design", "fx"), ".claude/skills");
    firm.fails(1, "install source --prefer .cladue", "to install is in a folder \".cladue\"");
    firm.fails(1, "install source --prefer windsurf --replace", "windsurf/design/SKILL.md");
    for folder in in_order {
        let told = firm.told("install source --replace");
        assert!(told.contains(&format!("took source/{folder}/design/SKILL.md, and not ")), "{told}");
        assert_eq!(firm.body("design", "fx"), folder);
        fs::remove_dir_all(firm.path("source").join(folder)).unwrap();
    }
}

#[test]
fn two_skills_that_only_share_a_name_stop_an_install_until_one_is_chosen() {
    let firm = Firm::serving(&[]);
    put_body(firm.path("source/skills/.curated"), "start", "Curated.");
    put_body(firm.path("source/skills/.experimental"), "start", "Experimental.");
    firm.fails(1, "install source", "is named start too, and differs");
    firm.ok("install source --prefer .experimental");
    assert_eq!(firm.body("start", "fx"), "Experimental.");
}

#[test]
fn a_marketplace_gives_each_plugin_its_own_skills() {
    let firm = Firm::serving(&[]);
    let plugins = json!([
        {"name": "office", "source": "./", "skills": ["./skills/sheet"]},
        {"name": "art", "source": "./", "skills": "./skills/poster"},
        {"name": "Risk Tools", "source": "risk", "skills": ["./more"]},
        {"name": "single", "source": "./plugins/alone"},
        {"name": "far", "source": {"source": "github", "repo": "firm/far"}},
        {"name": "climber", "source": "../elsewhere"},
        {"name": "linker", "source": "./out"},
        {"name": "gone", "source": "./", "skills": ["./skills/absent"]},
    ]);
    put_json(
        &firm,
        "source/.claude-plugin/marketplace.json",
        json!({"metadata": {"pluginRoot": "./plugins"}, "plugins": plugins}),
    );
    put_json(&firm, "source/plugins/risk/.claude-plugin/plugin.json", json!({"name": "risk", "skills": "./extra"}));
    let skills = [
        "skills/sheet",
        "skills/poster",
        "plugins/alone",
        "plugins/risk/skills/var",
        "plugins/risk/more/limit",
        "plugins/risk/extra/stress",
    ];
    for (folder, name) in skills.map(|path| path.rsplit_once('/').unwrap()) {
        put_skill(firm.path("source").join(folder), name, "D");
    }
    assert_eq!(plugin(&firm, "office"), ["sheet"]);
    assert_eq!(plugin(&firm, "art"), ["poster"]);
    assert_eq!(plugin(&firm, "risk-tools"), ["limit", "stress", "var"]);
    assert_eq!(plugin(&firm, "single"), ["alone"]);
    firm.ok("install source");
    assert_eq!(firm.names("fx").len(), skills.len());

    put_skill(firm.path("elsewhere/skills"), "private", "D");
    std::os::unix::fs::symlink("../elsewhere", firm.path("source/out")).unwrap();
    firm.fails(1, "install source --package ofice", "has no plugin \"ofice\", only office, art");
    firm.fails(1, "install source --package far", "not in this source, but at \"firm/far\"");
    firm.fails(1, "install source --package climber", "is outside");
    firm.fails(1, "install source --package linker", "is not in the source");
    firm.fails(1, "install source --package gone", "the plugin lists this folder, which is not there");
    write(firm.path("source/.claude-plugin/marketplace.json"), "{\n\"plugins\": [");
    firm.fails(1, "install source --package office", "marketplace.json: line 2: not valid JSON");
}

#[test]
fn a_plugin_gets_no_skill_that_a_sibling_lists_inside_its_own() {
    let firm = Firm::serving(&[]);
    let plugins = [("outer", json!(["./skills/a"])), ("inner", json!(["./skills/a/b"])), ("bare", json!([]))];
    let plugins = plugins.map(|(name, skills)| json!({"name": name, "source": "./", "skills": skills}));
    put_json(&firm, "source/.github/plugin/marketplace.json", json!({"plugins": plugins}));
    put_skill(firm.path("source/skills"), "a", "D");
    put_skill(firm.path("source/skills/a"), "b", "D");
    assert_eq!([plugin(&firm, "outer"), plugin(&firm, "inner")], [["a"], ["b"]]);
    firm.fails(1, "install source --package bare", "the plugin bare has no skills");
}

#[test]
fn a_plugin_that_picks_among_its_folders_gets_no_others() {
    let firm = Firm::serving(&[]);
    put_skill(firm.path("source/skills"), "plain", "D");
    put_skill(firm.path("source/skills/stable"), "new", "D");
    put_skill(firm.path("source/skills/deprecated"), "old", "D");
    put_json(&firm, "source/.claude-plugin/plugin.json", json!({"name": "kit", "skills": ["./skills/stable/new"]}));
    assert_eq!(plugin(&firm, "any-name"), ["new", "plain"]);
    let own_address = json!({"name": "kit", "source": {"source": "github", "repo": "firm/kit"}});
    put_json(&firm, "source/.claude-plugin/marketplace.json", json!({"plugins": [own_address]}));
    assert_eq!(plugin(&firm, "kit"), ["new", "plain"]);
}

#[tokio::test]
async fn a_replacement_removes_what_its_own_origin_has_lost_and_nothing_else() {
    let firm = Firm::serving(&[]);
    for (folder, name) in [("a/fx", "roll"), ("a/fx", "moved"), ("a/rates", "curve"), ("b", "moved"), ("c", "labelled")]
    {
        put_skill(firm.path(folder), name, "D");
    }
    for source in ["a --path fx", "a --path rates", "b --replace", "a --path fx --package kept"] {
        firm.ok(&format!("install {source}"));
    }
    fs::remove_dir_all(firm.path("a/fx")).unwrap();
    put_skill(firm.path("a/fx"), "roll-forward", "D");
    firm.ok("install a --path fx");
    assert_eq!(firm.json("locate roll").as_array().unwrap().len(), 2);
    let written = firm.json("install ./a/ --path fx --replace");
    assert_eq!(written["warnings"], json!(["removed roll, which the source no longer gives"]));
    assert_eq!(firm.names("fx"), ["curve", "moved", "roll-forward", "roll"]);

    // A label is no place, and two jobs may give the same.
    for folder in ["b", "c"] {
        let bundle = Bundle::skills(firm.path(folder)).unwrap().origin("nightly").replace(true);
        assert_eq!(firm.client().admin().install(&bundle, "").await.unwrap().warnings, [""; 0]);
    }
    assert_eq!(firm.names("fx"), ["curve", "labelled", "moved", "roll-forward", "roll"]);
}

#[test]
fn a_zips_names_are_read_as_utf8_or_refused() {
    let firm = Firm::serving(&[]);
    // The name is put in afterwards, so that the zip does not mark it as UTF-8.
    let zip_with = |name: &[u8; 6]| {
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        for path in ["rules/SKILL.md", "rules/XXXXXX.md"] {
            zip.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
            zip.write_all(b"---\nname: rules\ndescription: D\n---\nDo it.\n").unwrap();
        }
        let bytes = zip.finish().unwrap().into_inner();
        write(firm.path("rules.zip"), regex::bytes::Regex::new("XXXXXX").unwrap().replace_all(&bytes, name));
    };
    zip_with(b"\xb9\xe6\xd4\xf2\xb1\xed");
    firm.fails(1, "install rules.zip", "is not UTF-8");
    zip_with("规则".as_bytes().try_into().unwrap());
    firm.ok("install rules.zip");
    assert_eq!(firm.files("rules"), ["规则.md"]);
}
