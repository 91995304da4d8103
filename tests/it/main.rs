//! tfleet as its users run it, against the real programs. `scripts/test` installs those.

mod adoption;
mod ansible;
mod ansible_step;
mod backend_azure;
mod backend_hcp;
mod backend_s3;
mod backends;
mod before_destroy;
mod budgets;
mod budgets_lab;
mod changes;
mod children;
mod connections;
mod contents;
mod cp;
mod discovery;
mod discovery_providers;
mod discovery_settings;
mod disruptions;
mod docs;
mod driver;
mod edits;
mod encryption;
mod environments;
mod faults;
mod formats;
mod host_keys;
mod init;
mod inventories;
mod lab;
mod large_states;
mod limits;
mod logins;
mod logs;
mod manual;
mod matchers;
mod migration;
mod packages;
mod plan;
mod plan_property;
mod plan_puppet;
mod properties;
mod provider;
mod puppet;
mod puppet_apply;
mod puppet_lab;
mod puppet_model;
mod puppet_server_lab;
mod puppet_store;
mod puppet_sync;
mod puppetdb;
mod receipts;
mod reference;
mod render;
mod rendering;
mod right_host;
mod rollback;
mod rolling;
mod rolling_faults;
mod rollout_lab;
mod rollouts;
mod salt;
mod salt_keys;
mod salt_master_lab;
mod salt_peers;
mod salt_step;
mod salt_sync;
mod saved_plans;
mod screen;
mod secrets;
mod simulation_contract;
mod sources;
mod ssh;
mod status;
mod strict_keys;
mod support;
mod targets;
mod team;
mod team_lab;
mod team_stores;
mod terragrunt;
mod undone_work;
mod up;
mod verbose;
mod watching;

#[test]
fn every_test_file_is_listed() {
    let listed = include_str!("main.rs");
    for entry in std::fs::read_dir(support::repository().join("tests/it")).unwrap() {
        let name = entry.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        assert!(
            name == "main" || listed.contains(&format!("mod {name};")),
            "{name} is not run"
        );
    }
}
