//! Imports point down the layers, and the lowest are pure.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top down. A module may use those in its own row and below.
const LAYERS: [&[&str]; 12] = [
    &["main", "cli"],
    &["server", "sync", "mcp"],
    &["grpc", "web", "executor"],
    &["client"],
    &["wire"],
    &["watch", "fleet", "allowance"],
    &["coordinator"],
    &["store", "workspace", "archive", "tls", "metrics"],
    &["state"],
    &["catalog", "prompt", "portable", "search", "pipeline", "mining", "flags", "show"],
    &["skill"],
    &["error"],
];
const FIRST_PURE: usize = 8;
const IMPURE: [&str; 11] =
    ["tokio", "tonic", "sled", "notify::", "async ", "fs::", "net::", "process::", "thread::", "env::var", "::now("];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.file_stem().unwrap() != "tests" && !path.ends_with("lib.rs"));
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

#[test]
fn imports_point_down_and_the_lowest_layers_are_pure() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut faults, mut imports) = (Vec::new(), 0);
    for path in sources(&src) {
        let inside = path.strip_prefix(&src).unwrap();
        let own = layer(inside.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs"))
            .expect("a module has no layer");
        let text = fs::read_to_string(&path).unwrap();
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            for used in
                line.split("crate::").skip(1).map(|rest| rest.split(|c: char| !c.is_alphanumeric()).next().unwrap())
            {
                imports += 1;
                // Anything else at the crate's root could be from any layer.
                if !["Error", "Reason", "Result"].contains(&used) && layer(used).is_none_or(|layer| layer < own) {
                    faults.push(format!("{}: {line}", inside.display()));
                }
            }
            let leaves_its_module =
                line.contains(&"super::".repeat(inside.iter().count())) && !line.ends_with("use super::*;");
            let is_impure = own >= FIRST_PURE && IMPURE.iter().any(|word| line.replace("lfs::", "").contains(word));
            if is_impure || leaves_its_module || (line.contains("serde_yaml") && inside != "skill/yaml.rs") {
                faults.push(format!("{}: {line}", inside.display()));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
    assert!(imports > 100);
}
