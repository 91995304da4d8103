//! Adds settings to `tfleet.toml`, and keeps all that the user has written there.

use serde_json::Value;
use tfleet_base::error::{Error, Result};
use tfleet_base::{files, json};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike};

const HEADING: &str = "\
# This file marks the project's folder. Every setting is optional;
# `tfleet schema settings` describes them all.
";
const SOURCES: &str = "sources";

/// A key that has a value keeps it, but `sources` gains the entries that it lacks.
pub fn add(old: &str, settings: &Value) -> Result<String> {
    // A file of comments alone would have them moved to its end.
    let is_blank = old
        .lines()
        .all(|line| line.trim().is_empty() || line.trim_start().starts_with('#'));
    let mut document: DocumentMut = if is_blank { "" } else { old }.parse().map_err(Error::from_cause)?;
    let before = document.to_string();
    add_to_table(document.as_table_mut(), settings, false);
    let added = document.to_string();
    let start = if old.is_empty() { HEADING } else { old };
    Ok(match (added == before, is_blank) {
        (true, _) => start.to_owned(),
        (false, true) => files::with_line_ends_of(old, &format!("{}\n\n{added}", start.trim_end())),
        (false, false) => files::with_line_ends_of(old, &added),
    })
}

fn add_to_table(table: &mut dyn TableLike, settings: &Value, is_inline: bool) {
    for (key, value) in json::members(settings) {
        match table.get_mut(key) {
            Some(item) if value.is_object() => {
                let is_inline = item.is_inline_table();
                if let Some(inner) = item.as_table_like_mut() {
                    add_to_table(inner, value, is_inline);
                }
            }
            Some(item) if key == SOURCES => add_sources(item, json::items(value)),
            Some(_) => {}
            None if json::members(value).count() == 0 && value.is_object() => {}
            None if is_inline => drop(table.insert(key, Item::Value(as_value(value)))),
            None => drop(table.insert(key, as_item(key, value))),
        }
    }
}

fn add_sources(listed: &mut Item, more: &[Value]) {
    for entry in more {
        let from = entry.as_str().or(entry["from"].as_str());
        if let Some(array) = listed.as_array_mut() {
            let from_of = |it: &toml_edit::Value| {
                it.as_str()
                    .or(it.as_inline_table().and_then(|it| it.get("from")?.as_str()))
                    .map(str::to_owned)
            };
            if !array.iter().any(|known| from_of(known).as_deref() == from) {
                array.push(as_value(entry));
            }
        } else if let Some(tables) = listed.as_array_of_tables_mut()
            && !tables
                .iter()
                .any(|known| known.get("from").and_then(Item::as_str) == from)
        {
            tables.push(as_table(&if entry.is_object() {
                entry.clone()
            } else {
                serde_json::json!({"from": from})
            }));
        }
    }
}

fn as_item(key: &str, value: &Value) -> Item {
    match value {
        Value::Object(_) if key != "vars" => Item::Table(as_table(value)),
        Value::Array(entries) if key != SOURCES && entries.first().is_some_and(Value::is_object) => {
            Item::ArrayOfTables(ArrayOfTables::from_iter(entries.iter().map(as_table)))
        }
        _ => Item::Value(as_value(value)),
    }
}

fn as_table(settings: &Value) -> Table {
    let mut table = Table::new();
    table.set_implicit(true);
    add_to_table(&mut table, settings, false);
    table
}

fn as_value(value: &Value) -> toml_edit::Value {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) if let Some(whole) = number.as_i64() => whole.into(),
        Value::Array(items) => Array::from_iter(items.iter().map(as_value)).into(),
        Value::Object(map) => InlineTable::from_iter(map.iter().map(|(key, it)| (key.as_str(), as_value(it)))).into(),
        other => json::unquoted(other).into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_users_text_and_values_stay() {
        let old = "# mine\r\nsources = [ { from = 'a' } ] # why\r\nansible = { dir = 'own' }\r\n";
        let more = json!({"sources": ["a", "b"], "ansible": {"dir": "found", "playbook": "p.yml"}, "salt": {}});
        let new = add(old, &more).unwrap();
        assert!(
            new.starts_with("# mine\r\nsources = [ { from = 'a' }") && new.contains("# why\r\n"),
            "{new}"
        );
        let expected = json!({"sources": [{"from": "a"}, "b"], "ansible": {"dir": "own", "playbook": "p.yml"}});
        assert_eq!(toml::from_str::<Value>(&new).unwrap(), expected);
        assert_eq!(add(&new, &more).unwrap(), new);
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn any_name_and_any_path_is_read_back(name in "\\PC{1,8}", path in ".{0,12}") {
            let settings = json!({"sources": [path], "environments": {name: {"dir": path, "steps": [{"ansible": [path]}]}}});
            prop_assert_eq!(toml::from_str::<Value>(&add("", &settings).unwrap()).unwrap(), settings);
        }
    }
}
