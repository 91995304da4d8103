//! The manual's links lead somewhere, its files are valid, and its limits are the real ones.

use serde_json::{Value, json};
use tfleet_base::{limits, toml, yaml};
use tfleet_config::Settings;

use crate::support::manual::{code_blocks, page, page_names};
use crate::support::{Run, Sandbox, repository};

fn links_in(text: &str) -> Vec<&str> {
    text.split("](")
        .skip(1)
        .map(|rest| rest.split(')').next().unwrap())
        .collect()
}

fn anchor_of(heading: &str) -> String {
    heading
        .trim_start_matches(['#', ' '])
        .to_lowercase()
        .replace(['`', '.', '[', ']', '\''], "")
        .replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let others = [
        "ARCHITECTURE.md",
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "benches/README.md",
    ];
    for name in page_names().into_iter().chain(others.map(String::from)) {
        for link in links_in(&page(&name)) {
            if link.contains("://") {
                continue;
            }
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let mut path = repository().join(&name);
            if !file.is_empty() {
                path.set_file_name(file);
            }
            assert!(path.exists(), "{name}: {link}");
            if !anchor.is_empty() {
                let text = std::fs::read_to_string(&path).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|heading| anchor_of(heading) == anchor), "{name}: {link}");
            }
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = page("README.md");
    for name in page_names().iter().skip(1) {
        assert!(links_in(&readme).contains(&name.as_str()), "{name}");
    }
}

fn validate(schema: &str, document: Value) -> Run {
    let script =
        "import json, jsonschema, sys; jsonschema.validate(json.load(sys.stdin), json.load(open(sys.argv[1])))";
    let schema = repository().join(format!("docs/reference/{schema}.schema.json"));
    Sandbox::new().feed(
        &format!("python3 -c '{script}' {}", schema.display()),
        document.to_string(),
    )
}

#[test]
fn the_schemas_accept_the_manuals_files() {
    for name in page_names() {
        for block in code_blocks(&page(&name)) {
            if block.language == "toml" {
                toml::parse::<Settings>(block.body).unwrap();
                validate("settings", toml::parse(block.body).unwrap()).ok();
            } else if block.language == "yaml" {
                validate("fleet", yaml::parse(block.body).unwrap()).ok();
            }
        }
    }
}

#[test]
fn the_schemas_refuse_a_misspelt_key() {
    for (schema, document, key) in [
        ("settings", json!({"ansible": {"template": true}}), "template"),
        ("fleet", json!({"hosts": {"a": {"adress": "x"}}}), "adress"),
    ] {
        let run = validate(schema, document).exits(1);
        assert!(run.err.contains("ValidationError") && run.err.contains(key), "{run}");
    }
}

#[test]
fn the_stated_limits_are_the_real_ones() {
    let mebibytes = |bytes: usize| format!("{} MiB", bytes >> 20);
    let real = [
        ("A state,", mebibytes(limits::STATE_BYTES)),
        ("Resources, instances and outputs", limits::STATE_ENTRIES.to_string()),
        ("A fleet document", mebibytes(limits::DOCUMENT_BYTES)),
        ("Values in one fleet document", limits::DOCUMENT_VALUES.to_string()),
        ("Text that YAML aliases", mebibytes(limits::DOCUMENT_BYTES)),
        ("`tfleet.toml`", mebibytes(limits::CONFIG_BYTES)),
        ("Levels of nesting", limits::NESTING.to_string()),
        ("Hosts", limits::HOSTS.to_string()),
        ("Bytes in a host's or group's name", limits::NAME_BYTES.to_string()),
        ("Depth of groups", limits::GROUP_DEPTH.to_string()),
        ("Depth of the folders", limits::FOLDER_DEPTH.to_string()),
        ("Files in the repository", limits::SEARCHED_FILES.to_string()),
        ("Bytes in a target", limits::TARGET_BYTES.to_string()),
        ("Terms in a target", limits::TARGET_TERMS.to_string()),
        ("Keys in one fact", limits::TARGET_KEYS.to_string()),
        ("A compiled regex", mebibytes(limits::REGEX_BYTES)),
        ("Backtracking steps", limits::REGEX_STEPS.to_string()),
        (
            "Iterations of a state's key derivation",
            limits::PBKDF2_ITERATIONS.to_string(),
        ),
        ("Rounds of Puppet", limits::PUPPET_ROUNDS.to_string()),
        ("Jump hosts", limits::JUMP_HOSTS.to_string()),
        (
            "One line of a program's output",
            format!("{} KiB", limits::OUTPUT_LINE_BYTES >> 10),
        ),
        ("A receipt", format!("{} MiB", limits::RECEIPT_BYTES >> 20)),
        ("Paths that one step", limits::WATCHED_PATHS.to_string()),
        ("States and pillar files", mebibytes(limits::PUBLISHED_BYTES)),
        ("Runs whose logs", limits::LOGGED_RUNS.to_string()),
        ("Runs that the team's history", limits::RECORDED_RUNS.to_string()),
        ("Programs' output", format!("{} MiB", limits::LOGGED_OUTPUT_BYTES >> 20)),
        ("Bytes of a plan as Markdown", limits::MARKDOWN_BYTES.to_string()),
    ];
    let text = page("docs/reference/limits.md");
    let rows: Vec<&str> = text.lines().filter(|line| line.starts_with("| ")).skip(1).collect();
    assert_eq!(rows.len(), real.len());
    for (row, (label, limit)) in rows.into_iter().zip(real) {
        let is_right = row.starts_with(&format!("| {label}")) && row.ends_with(&format!("| {limit} |"));
        assert!(is_right, "expected `{label}` with {limit}, found {row}");
    }
}
