//! Any bytes, as a SKILL.md and as a skill.toml, must give a skill or a skip.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| skilldesk::read_manifest_bytes(bytes));
