//! The files that a module's `local_file` resources write, as far as its code tells.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use serde_json::{Map, Value};
use tfleet_base::files::paths;
use tfleet_base::{files, json, limits};

use super::{Folder, assigned, declarations, local_modules, module_files, read_code, single};

pub const LOCAL_FILE_TYPES: [&str; 2] = ["local_file", "local_sensitive_file"];
/// The attributes that hold such a file's text.
pub const CONTENT_KEYS: [&str; 2] = ["content", "sensitive_content"];
/// Locals may refer to each other, even in a circle.
const DEEPEST_REFERENCE: usize = 8;

/// Absolute paths, with a `*` for each part that only Terraform can evaluate.
pub fn local_files(folder: &Folder) -> Vec<PathBuf> {
    let root = paths::resolved(&folder.dir);
    let (mut found, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![root.clone()]);
    while let Some(dir) = pending.pop() {
        if seen.insert(dir.clone()) {
            found.extend(of_module(folder, &root, &dir));
            pending.extend(local_modules(&dir));
        }
    }
    found
}

fn of_module(folder: &Folder, root: &Path, dir: &Path) -> Vec<PathBuf> {
    let files = module_files(dir).unwrap_or_default();
    let names_type = |text: String| LOCAL_FILE_TYPES.iter().any(|kind| text.contains(kind));
    if !files
        .iter()
        .any(|file| files::read_text(file, limits::CONFIG_BYTES).is_ok_and(names_type))
    {
        return Vec::new();
    }
    let mut code = serde_json::json!({});
    for tree in files.iter().filter_map(|file| read_code(file).ok()) {
        json::merge(&mut code, tree);
    }
    let names = named_values(folder, root, dir, &code);
    let blocks = LOCAL_FILE_TYPES
        .iter()
        .flat_map(|kind| json::members(&code["resource"][kind]))
        .map(|(_, block)| single(block));
    blocks
        .filter(|block| CONTENT_KEYS.iter().any(|key| !block[key].is_null()))
        .filter_map(|block| block["filename"].as_str())
        .map(|name| without_dots(&root.join(interpolate(name, &names, 0))))
        .collect()
}

/// By the expression that gives each, such as `var.name`.
fn named_values(folder: &Folder, root: &Path, dir: &Path, code: &Value) -> Map<String, Value> {
    let declared = declarations(dir).unwrap_or_default();
    let mut variables = Map::from_iter(declared.iter().map(|(name, it)| (name.clone(), it["default"].clone())));
    if dir == root {
        variables.extend(assigned(folder, &declared).unwrap_or_default());
    }
    let mut names = Map::from_iter(variables.into_iter().map(|(name, it)| (format!("var.{name}"), it)));
    names.extend(json::members(single(&code["locals"])).map(|(name, it)| (format!("local.{name}"), it.clone())));
    for (name, path) in [("path.module", dir), ("path.root", root), ("path.cwd", root)] {
        names.insert(name.to_owned(), path.display().to_string().into());
    }
    names
}

fn interpolate(template: &str, names: &Map<String, Value>, depth: usize) -> String {
    let (Some((before, rest)), true) = (template.split_once("${"), depth < DEEPEST_REFERENCE) else {
        return template.to_owned();
    };
    let mut open = 1;
    let end = rest.find(|c| {
        open += i32::from(c == '{') - i32::from(c == '}');
        open == 0
    });
    let (expression, after) = end.map_or((rest, ""), |end| (rest[..end].trim(), &rest[end + 1..]));
    let argument = expression.strip_prefix("abspath(").and_then(|it| it.strip_suffix(')'));
    let expression = argument.unwrap_or(expression);
    let quoted = expression.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    let value = match quoted.or(names.get(expression).and_then(Value::as_str)) {
        Some(text) => interpolate(text, names, depth + 1),
        None => "*".to_owned(),
    };
    format!("{before}{value}{}", interpolate(after, names, depth))
}

/// The folders on the way may not exist before the apply.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for step in paths::resolved(path).components() {
        if step == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(step);
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_is_followed_through_paths_variables_and_locals() {
        let dir = tempfile::tempdir().unwrap();
        let root = paths::resolved(dir.path());
        std::fs::create_dir(root.join("infra")).unwrap();
        for (name, expected) in [
            (r#""${path.module}/../new/../ansible/hosts""#, "ansible/hosts"),
            ("var.file", "infra/given.ini"),
            ("local.file", "out/given.ini"),
            (r#"abspath("${path.root}/a.ini")"#, "infra/a.ini"),
            (r#""${terraform.workspace}/hosts""#, "infra/*/hosts"),
        ] {
            let code = format!(
                "variable \"file\" {{ default = \"given.ini\" }}\nlocals {{ file = \"../out/${{var.file}}\" }}\n\
                 resource \"local_file\" \"a\" {{\n content = \"\"\n filename = {name}\n}}\n"
            );
            std::fs::write(root.join("infra/main.tf"), code).unwrap();
            assert_eq!(local_files(&Folder::plain(&root.join("infra"))), [root.join(expected)]);
        }
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn any_template_ends_even_if_a_local_refers_to_itself(template in r#"(\$\{|\}|local\.a|"|é|/){0,12}"#) {
            let names = Map::from_iter([("local.a".to_owned(), "${local.a}".into())]);
            let text = interpolate(&template, &names, 0);
            let is_plain = !template.contains("${");
            prop_assert!(!is_plain || text == template);
        }
    }
}
