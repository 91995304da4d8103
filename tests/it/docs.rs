//! The manual is true: its commands run, its links lead somewhere, and its references are generated.

use std::fmt::Write;

use clap::CommandFactory;
use serde_json::Value;
use tfleet::base::limits;
use tfleet::declare::cloud::MachineTypes;
use tfleet::declare::schema::{RESOURCE_TYPES, Role};

use crate::salt::Loopback;
use crate::support::{Sandbox, TERRAFORM, repository};

fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

/// Writes each `file=` block and runs each `console` block, in order.
fn follow(sandbox: &Sandbox, name: &str) {
    let (text, mut commands) = (page(name), 0);
    for (info, body) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
        if let Some((_, file)) = info.split_once("file=") {
            sandbox.write(file, body);
        }
        for step in format!("\n{body}").split("\n$ ").skip(1).filter(|_| info == "console") {
            let mut lines = step.lines();
            sandbox.feed(lines.next().unwrap(), "yes\n").ok().says(&lines.collect::<Vec<_>>());
            commands += 1;
        }
    }
    assert!(commands > 0, "{name} has no command");
}

#[test]
fn the_pages_that_need_no_machines() {
    for name in ["README.md", "docs/declaring.md", "docs/discovery.md", "docs/targets.md", "docs/render.md"] {
        follow(&Sandbox::with(TERRAFORM), name);
    }
}

#[test]
fn the_guides_on_the_loopback_example() {
    for name in ["docs/salt.md", "docs/ansible.md", "docs/puppet.md", "docs/up.md", "docs/ssh.md"] {
        let example = Loopback::start(Sandbox::with(TERRAFORM));
        example.0.install("salt/bin/salt-ssh").install_ansible().write("environment.conf", "modulepath = modules");
        follow(&example.0, name);
    }
}

fn pages() -> Vec<String> {
    let names = std::fs::read_dir(repository().join("docs"))
        .unwrap()
        .map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    names.filter(|name| name.ends_with(".md")).chain(["README.md".to_owned()]).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for name in pages() {
        for link in page(&name)
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() {
                repository().join(&name)
            } else {
                repository().join(&name).with_file_name("").join(file)
            };
            assert!(path.exists(), "{name}: {link}");
            let slug = |heading: &str| {
                heading
                    .trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(['`', '.', '[', ']'], "")
                    .replace(' ', "-")
            };
            let has_heading = || {
                std::fs::read_to_string(&path)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(anchor.is_empty() || has_heading(), "{name}: {link}");
        }
    }
}

#[test]
fn the_schemas_accept_the_manuals_files_and_refuse_a_misspelt_key() {
    let sandbox = Sandbox::new();
    let validate = |schema: &str, value: Value| {
        let script =
            "import json, jsonschema, sys; jsonschema.validate(json.load(sys.stdin), json.load(open(sys.argv[1])))";
        sandbox.feed(
            &format!("python3 -c '{script}' {}/docs/reference/{schema}.schema.json", repository().display()),
            value.to_string(),
        )
    };
    for text in pages().iter().map(|name| page(name)) {
        for (info, body) in text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')) {
            if info.starts_with("toml") {
                tfleet::base::toml::parse::<tfleet::config::Settings>(body).unwrap();
                validate("settings", tfleet::base::toml::parse(body).unwrap()).ok();
            } else if info.starts_with("yaml") {
                validate("fleet", tfleet::base::yaml::parse(body).unwrap()).ok();
            }
        }
    }
    validate("settings", serde_json::json!({"ansible": {"template": true}})).exits(1);
    validate("fleet", serde_json::json!({"hosts": {"a": {"adress": "x"}}})).exits(1);
}

#[test]
fn the_stated_limits_are_the_real_ones() {
    let mib = |bytes: usize| format!("{} MiB", bytes >> 20);
    let real = [
        mib(limits::STATE_BYTES),
        limits::STATE_ENTRIES.to_string(),
        mib(limits::DOCUMENT_BYTES),
        limits::DOCUMENT_VALUES.to_string(),
        mib(limits::CONFIG_BYTES),
        limits::NESTING.to_string(),
        limits::HOSTS.to_string(),
        limits::NAME_BYTES.to_string(),
        limits::GROUP_DEPTH.to_string(),
        limits::TARGET_BYTES.to_string(),
        limits::TARGET_TERMS.to_string(),
        limits::TARGET_KEYS.to_string(),
        mib(limits::REGEX_BYTES),
        limits::REGEX_STEPS.to_string(),
        limits::PBKDF2_ITERATIONS.to_string(),
        limits::PUPPET_ROUNDS.to_string(),
        limits::JUMP_HOSTS.to_string(),
        format!("{} KiB", limits::OUTPUT_LINE_BYTES >> 10),
    ];
    let text = page("docs/limits.md");
    assert_eq!(text.lines().filter_map(|line| line.split('|').nth(2)).skip(2).map(str::trim).collect::<Vec<_>>(), real);
}

fn commands(command: &mut clap::Command, out: &mut String) {
    let is_root = command.get_name() == "tfleet";
    let name = command.get_bin_name().unwrap_or("tfleet").to_owned();
    let usage = command.render_usage().to_string().replace("Usage: ", "");
    write!(out, "\n## {name}\n\n{}.\n\n`{usage}`\n", command.get_about().unwrap()).unwrap();
    let is_inherited = |argument: &clap::Arg| {
        argument.is_global_set() && !is_root && !(name == "tfleet puppet" && argument.get_env().is_none())
    };
    let is_shown = |argument: &&clap::Arg| {
        !is_inherited(argument) && argument.get_id() != "help" && argument.get_help_heading() != Some("Kinds of target")
    };
    for (index, argument) in command.get_arguments().filter(is_shown).enumerate() {
        *out += if index == 0 { "\n| Argument | Meaning |\n|---|---|\n" } else { "" };
        let values: Vec<_> =
            argument.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
        let notes = [
            argument.get_help().map(ToString::to_string),
            (argument.get_action().takes_values() && !values.is_empty())
                .then(|| format!("One of {}", values.join(", "))),
            argument.get_env().map(|variable| format!("Also `{}`", variable.display())),
        ];
        writeln!(out, "| `{argument}` | {} |", notes.into_iter().flatten().collect::<Vec<_>>().join(". ")).unwrap();
    }
    if command.get_arguments().any(|argument| argument.get_id() == "pcre") {
        *out += "\nIt takes the flags for the [kinds of target](../targets.md).\n";
    }
    command
        .get_subcommands_mut()
        .filter(|sub| !sub.is_hide_set() && sub.get_name() != "help")
        .for_each(|sub| commands(sub, out));
}

/// The table that a setting holds, if any, with what its name needs after it.
fn table_of<'a>(schema: &'a Value, root: &'a Value) -> Option<(&'a Value, &'static str)> {
    match schema["$ref"].as_str() {
        Some(reference) => table_of(root.pointer(&reference[1..])?, root),
        None if schema["properties"].is_object() => Some((schema, "")),
        None if schema["anyOf"].is_array() => table_of(&schema["anyOf"][0], root),
        None if schema["items"].is_object() => Some((table_of(&schema["items"], root)?.0, "[]")),
        None if schema["additionalProperties"].is_object() => {
            Some((table_of(&schema["additionalProperties"], root)?.0, ".NAME"))
        }
        None => None,
    }
}

fn settings(path: &str, table: &Value, root: &Value, out: &mut String) {
    let heading = if path.is_empty() {
        "Top level".to_owned()
    } else {
        path.strip_suffix("[]").map_or(format!("`[{path}]`"), |list| format!("`[[{list}]]`"))
    };
    write!(out, "\n## {heading}\n\n| Key | Meaning |\n|---|---|\n").unwrap();
    let keys = table["properties"].as_object().unwrap();
    keys.iter().for_each(|(key, schema)| {
        writeln!(out, "| `{key}` | {} |", schema["description"].as_str().unwrap().replace('\n', " ")).unwrap()
    });
    for (key, (inner, suffix)) in keys.iter().filter_map(|(key, schema)| Some((key, table_of(schema, root)?))) {
        settings(format!("{path}.{key}{suffix}").trim_start_matches('.'), inner, root, out);
    }
}

fn resources(out: &mut String) {
    for resource in &RESOURCE_TYPES {
        write!(out, "\n## `{}`\n\n{}\n\n| Attribute | Type | Meaning |\n|---|---|---|\n", resource.name, resource.doc)
            .unwrap();
        for attribute in resource.attributes() {
            let notes = [
                (attribute.required, ", required"),
                (attribute.is_secret(), ", sensitive"),
                (attribute.role == Role::Id, ", computed"),
            ];
            let notes: String = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
            let default = if attribute.role == Role::Priority {
                format!(" Default: {}.", resource.default_priority)
            } else {
                String::new()
            };
            writeln!(
                out,
                "| `{}` | {}{notes} | {}{default} |",
                attribute.name,
                attribute.kind.description(),
                attribute.doc
            )
            .unwrap();
        }
    }
}

fn machines(out: &mut String) {
    let table = MachineTypes::new(&Default::default()).unwrap();
    *out += "\n| Type | Also looks at |\n|---|---|\n";
    for kind in table.types.keys() {
        let joins = table.types[kind].paths().into_iter().flat_map(|path| path.joins());
        let joins: std::collections::BTreeSet<_> = joins.map(|join| format!("`{}`", join.kind)).collect();
        writeln!(out, "| `{kind}` | {} |", Vec::from_iter(joins).join(", ")).unwrap();
    }
}

#[test]
fn the_reference_is_current() {
    let [fleet, own] = ["fleet", "settings"].map(|file| Sandbox::new().run(&format!("tfleet schema {file}")).ok());
    let document = |title: &str, write: &dyn Fn(&mut String)| {
        let mut out = format!("# {title}\n\n<!-- Generated from the source by tests/it/docs.rs. -->\n");
        write(&mut out);
        out
    };
    let all_commands = |out: &mut String| {
        let mut root = tfleet::cli::Cli::command();
        root.build();
        commands(&mut root, out);
    };
    for (name, text) in [
        ("commands.md", document("Commands", &all_commands)),
        ("settings.md", document("Settings in tfleet.toml", &|out| settings("", &own.json(), &own.json(), out))),
        ("resources.md", document("Terraform resources", &resources)),
        ("machines.md", document("Machine types that discovery knows", &machines)),
        ("fleet.schema.json", fleet.out.clone()),
        ("settings.schema.json", own.out.clone()),
    ] {
        let name = format!("docs/reference/{name}");
        if std::env::var_os("TFLEET_BLESS").is_some() {
            std::fs::write(repository().join(&name), &text).unwrap();
        }
        assert!(page(&name) == text, "{name} is stale: run TFLEET_BLESS=1 scripts/test reference");
    }
}
