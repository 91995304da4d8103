//! Generates `docs/reference` from the source, and fails if the committed pages differ.

use std::collections::BTreeSet;

use clap::{Arg, Command, CommandFactory};
use serde_json::Value;
use snapbox::{Assert, Data};
use tfleet_inventory::declare::cloud::MachineTypes;
use tfleet_inventory::declare::schema::{RESOURCE_TYPES, Role};

use crate::support::{Run, Sandbox, repository};

#[track_caller]
fn assert_current(name: &str, generated: &str) {
    let committed = Data::read_from(&repository().join("docs/reference").join(name), None);
    Assert::new()
        .action_env("SNAPSHOTS")
        .eq(generated, committed.is(snapbox::data::DataFormat::Text).raw());
}

fn new_page(title: &str) -> String {
    format!("# {title}\n\n<!-- Generated from the source by tests/it/reference.rs. -->\n")
}

fn schema(of: &str) -> Run {
    Sandbox::new().run(&format!("tfleet schema {of}")).ok()
}

#[test]
fn schemas() {
    for of in ["fleet", "settings"] {
        assert_current(&format!("{of}.schema.json"), &schema(of).out);
    }
}

#[test]
fn commands() {
    let mut root = tfleet::cli::Cli::command();
    root.build();
    assert_current(
        "commands.md",
        &(new_page("Commands") + &describe_command(&mut root, &[])),
    );
}

/// `inherited` are the flags that the commands above it have described.
fn describe_command(command: &mut Command, inherited: &[Arg]) -> String {
    let name = command.get_bin_name().unwrap_or("tfleet").to_owned();
    let usage = command.render_usage().to_string().replace("Usage: ", "");
    let mut text = format!("\n## {name}\n\n{}.\n\n`{usage}`\n", command.get_about().unwrap());

    let mut rows = String::new();
    let mut takes_a_target = false;
    for argument in command.get_arguments() {
        if argument.get_help_heading() == Some("Kinds of target") {
            takes_a_target = true;
        } else if argument.get_id() != "help" && !argument.is_hide_set() && !inherited.contains(argument) {
            rows += &format!("| `{argument}` | {} |\n", meaning_of(argument));
        }
    }
    if !rows.is_empty() {
        text += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
    }
    if takes_a_target {
        text += "\nIt takes the flags for the [kinds of target](targets.md).\n";
    }

    let globals: Vec<Arg> = command
        .get_arguments()
        .filter(|argument| argument.is_global_set())
        .cloned()
        .collect();
    for subcommand in command.get_subcommands_mut() {
        if !subcommand.is_hide_set() && subcommand.get_name() != "help" {
            text += &describe_command(subcommand, &globals);
        }
    }
    text
}

fn meaning_of(argument: &Arg) -> String {
    let mut sentences = Vec::new();
    if let Some(help) = argument.get_help() {
        sentences.push(help.to_string());
    }
    let values: Vec<String> = argument
        .get_possible_values()
        .iter()
        .map(|it| format!("`{}`", it.get_name()))
        .collect();
    if argument.get_action().takes_values() && !values.is_empty() {
        sentences.push(format!("One of {}", values.join(", ")));
    }
    if let Some(variable) = argument.get_env() {
        sentences.push(format!("Also `{}`", variable.display()));
    }
    sentences.join(". ")
}

#[test]
fn settings() {
    let root = schema("settings").json();
    assert_current(
        "settings.md",
        &(new_page("Settings in tfleet.toml") + &describe_table("", &root, &root)),
    );
}

fn describe_table(path: &str, table: &Value, root: &Value) -> String {
    let heading = match path.strip_suffix("[]") {
        Some(list) => format!("`[[{list}]]`"),
        None if path.is_empty() => "Top level".to_owned(),
        None => format!("`[{path}]`"),
    };
    let mut text = format!("\n## {heading}\n\n| Key | Meaning |\n|---|---|\n");
    let settings = table["properties"].as_object().unwrap();
    for (key, setting) in settings {
        text += &format!(
            "| `{key}` | {} |\n",
            setting["description"].as_str().unwrap().replace('\n', " ")
        );
    }
    for (key, setting) in settings {
        let inner = table_of(setting, root);
        let is_described_above =
            !path.is_empty() && inner.is_some() && inner == table_of(&root["properties"][key], root);
        if let Some((inner, suffix)) = inner.filter(|_| !is_described_above) {
            text += &describe_table(format!("{path}.{key}{suffix}").trim_start_matches('.'), inner, root);
        }
    }
    text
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

#[test]
fn resources() {
    let mut text = new_page("Terraform resources");
    for resource in &RESOURCE_TYPES {
        text += &format!(
            "\n## `{}`\n\n{}\n\n| Attribute | Type | Meaning |\n|---|---|---|\n",
            resource.name, resource.doc
        );
        for attribute in resource.attributes() {
            let mut kind = attribute.kind.description().to_owned();
            if attribute.required {
                kind += ", required";
            }
            if attribute.is_secret() {
                kind += ", sensitive";
            }
            if attribute.role == Role::Id {
                kind += ", computed";
            }
            let mut meaning = attribute.doc.to_owned();
            if attribute.role == Role::Priority {
                meaning += &format!(" Default: {}.", resource.default_priority);
            }
            text += &format!("| `{}` | {kind} | {meaning} |\n", attribute.name);
        }
    }
    assert_current("resources.md", &text);
}

#[test]
fn machines() {
    let mut text = new_page("Machine types that discovery knows")
        + "\nA type that starts with `data.` counts only with `data_sources = true`.\n"
        + "\n| Type | Has these facts | Also looks at |\n|---|---|---|\n";
    let with_data_sources = serde_json::from_value(serde_json::json!({"data_sources": true})).unwrap();
    for (name, machine_type) in &MachineTypes::new(&with_data_sources).unwrap().types {
        let joins = machine_type.paths().into_iter().flat_map(|path| path.joins());
        let joined_types: BTreeSet<String> = joins.map(|join| format!("`{}`", join.kind)).collect();
        let facts = [
            ("zone", machine_type.zone.is_some()),
            ("size", machine_type.size.is_some()),
            ("image", machine_type.image.is_some()),
            ("state", machine_type.state.is_some()),
            ("windows", machine_type.windows.is_some()),
        ];
        let facts = Vec::from_iter(facts.iter().filter(|(_, has)| *has).map(|(fact, _)| *fact)).join(", ");
        text += &format!("| `{name}` | {facts} | {} |\n", Vec::from_iter(joined_types).join(", "));
    }
    assert_current("machines.md", &text);
}
