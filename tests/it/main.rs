//! tfleet as its users run it, against the real programs. `scripts/test` installs those.

mod ansible;
mod backends;
mod discovery;
mod docs;
mod driver;
mod encryption;
mod faults;
mod formats;
mod limits;
mod matchers;
mod migration;
mod packages;
mod properties;
mod provider;
mod puppet;
mod puppet_apply;
mod puppetdb;
mod render;
mod salt;
mod secrets;
mod sources;
mod ssh;
mod support;
mod targets;
mod up;

#[test]
fn every_test_file_is_listed() {
    let listed = include_str!("main.rs");
    for entry in std::fs::read_dir(support::repository().join("tests/it")).unwrap() {
        let name = entry.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        assert!(name == "main" || listed.contains(&format!("mod {name};")), "{name} is not run");
    }
}
