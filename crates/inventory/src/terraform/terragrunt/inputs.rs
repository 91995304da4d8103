//! All that can decide where a unit keeps its state, found without running Terragrunt. It errs on the side of too much.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tfleet_base::files::paths;
use tfleet_base::{digest, env, files, limits};

const SETTINGS_ENDINGS: [&str; 5] = [".hcl", ".json", ".yaml", ".yml", ".tfvars"];
/// What Terragrunt itself reads, and what decides whose account `get_aws_account_id()` gives.
const VARIABLE_PREFIXES: [&str; 2] = ["TG_", "TERRAGRUNT_"];
const AWS_LOGIN_VARIABLES: [&str; 4] = ["AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_ROLE_ARN", "AWS_CONFIG_FILE"];

/// `None` if the settings run a program or name a variable indirectly, so that only a run can tell what they give.
pub fn fingerprint(unit: &Path) -> Option<String> {
    let unit = paths::resolved(unit);
    let texts = files_read(&unit);
    let mut variables = Vec::new();
    for text in texts.iter().filter(|(file, _)| is_hcl(file)).map(|(_, text)| text) {
        for line in code_lines(text) {
            if line.contains("run_cmd(") {
                return None;
            }
            if line.contains("get_aws_") {
                variables.extend(AWS_LOGIN_VARIABLES);
            }
        }
        for call in text.split("get_env(").skip(1) {
            let (name, _) = call
                .trim_start()
                .trim_start_matches('\\')
                .strip_prefix('"')?
                .split_once(['"', '\\'])?;
            if name.contains('$') {
                return None;
            }
            variables.push(name);
        }
    }
    let counts = |name: &str| variables.contains(&name) || VARIABLE_PREFIXES.iter().any(|it| name.starts_with(it));
    let environment = BTreeMap::from_iter(env::all().filter(|(name, _)| counts(name)));
    Some(digest::fingerprint(format!("{unit:?} {texts:?} {environment:?}")))
}

/// The HCL in the unit and above it, and the files that any of those may name.
fn files_read(unit: &Path) -> BTreeMap<PathBuf, String> {
    let has_hcl = |folder: &&Path| paths::names_in(folder).iter().any(|name| is_hcl(Path::new(name)));
    let top = paths::repository_of(unit)
        .or_else(|| unit.ancestors().filter(has_hcl).last())
        .unwrap_or(unit);
    let folders: Vec<&Path> = unit.ancestors().take_while(|folder| folder.starts_with(top)).collect();
    let mut unread: Vec<PathBuf> = Vec::new();
    for folder in &folders {
        unread.extend(
            paths::names_in(folder)
                .iter()
                .map(|name| folder.join(name))
                .filter(|it| is_hcl(it)),
        );
    }
    let mut texts = BTreeMap::new();
    while let Some(file) = unread.pop() {
        if texts.contains_key(&file) || !file.is_file() {
            continue;
        }
        let text = files::read_text(&file, limits::CONFIG_BYTES).unwrap_or_default();
        if is_hcl(&file) {
            for pattern in code_lines(&text).flat_map(patterns_in) {
                for folder in folders.iter().copied().chain(file.parent()) {
                    let found = paths::matching(&folder.join(&pattern))
                        .into_iter()
                        .map(|it| paths::resolved(&it));
                    // A wildcard is only a guess, and must not lead all over this computer.
                    unread.extend(found.filter(|it| it.starts_with(top) || !pattern.contains('*')));
                }
            }
        }
        texts.insert(file, text);
    }
    texts
}

fn is_hcl(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    !name.starts_with('.') && (name.ends_with(".hcl") || name.ends_with(".hcl.json"))
}

fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#') && !line.starts_with("//"))
}

/// The paths that a line may name, from some folder that we do not know. A `*` stands for each interpolation.
fn patterns_in(line: &str) -> Vec<String> {
    let mut patterns = Vec::new();
    for text in strings_in(line) {
        let is_read = SETTINGS_ENDINGS.iter().any(|ending| text.ends_with(ending)) || line.contains("file(");
        // One at the start is most often a folder above the unit, and those are all tried.
        let pattern = text.strip_prefix("*/").unwrap_or(&text);
        if is_read && !pattern.trim_matches(['*', '/', '.']).is_empty() {
            patterns.push(pattern.to_owned());
        }
    }
    patterns
}

/// The quoted texts of a line, those within interpolations included.
fn strings_in(line: &str) -> Vec<String> {
    let mut ended = Vec::new();
    // Each open text, and whether we are within one of its interpolations.
    let mut open: Vec<(String, bool)> = Vec::new();
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        match (open.last_mut(), c) {
            (None | Some((_, true)), '"') => open.push((String::new(), false)),
            (Some((_, is_within @ true)), '}') => *is_within = false,
            (None | Some((_, true)), _) => {}
            (Some(_), '"') => ended.extend(open.pop().map(|(text, _)| text)),
            (Some((text, is_within)), '$') if chars.peek() == Some(&'{') => {
                text.push('*');
                *is_within = true;
            }
            (Some((text, _)), _) => text.push(c),
        }
    }
    ended
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn folder_with(contents: &[(&str, &str)]) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in contents {
            files::write(&dir.path().join(name), text.as_bytes(), files::FileMode::Public).unwrap();
        }
        dir
    }

    const UNIT: &str = r#"
        include "root" { path = find_in_parent_folders("root.hcl") }
        include "common" { path = "${dirname(find_in_parent_folders("root.hcl"))}/_common/app.hcl" }
    "#;

    #[test]
    fn each_file_that_the_settings_may_read_counts_and_no_other() {
        let files = [
            (".git/HEAD", "", false),
            (
                "live/root.hcl",
                "locals { env = yamldecode(file(\"vars/${local.name}.yaml\")) }",
                true,
            ),
            ("live/vars/stage.yaml", "", true),
            (
                "live/_common/app.hcl",
                "locals { bucket = file(\"${get_repo_root()}/BUCKET\") }",
                true,
            ),
            ("BUCKET", "", true),
            ("live/stage/env.hcl", "", true),
            ("live/stage/app/terragrunt.hcl", UNIT, true),
            ("live/stage/db/terragrunt.hcl", "", false),
            ("live/README.md", "", false),
        ];
        let dir = folder_with(&files.map(|(name, text, _)| (name, text)));
        let unit = dir.path().join("live/stage/app");
        for (name, text, counts) in files {
            let before = fingerprint(&unit).unwrap();
            std::fs::write(dir.path().join(name), format!("{text}\n")).unwrap();
            assert_eq!(fingerprint(&unit).unwrap() != before, counts, "{name}");
        }
    }

    #[test]
    fn a_wildcard_does_not_lead_out_of_the_repository() {
        let unit = "a = file(\"${a}/../../${b}/${c}.yaml\")\npath = \"${a}/../${b}/${c}\"";
        let dir = folder_with(&[
            ("repo/.git/HEAD", ""),
            ("repo/unit/terragrunt.hcl", unit),
            ("other/a.yaml", ""),
            ("repo/b/c", ""),
        ]);
        let unit = paths::resolved(&dir.path().join("repo/unit"));
        assert_eq!(
            Vec::from_iter(files_read(&unit).into_keys()),
            [unit.join("terragrunt.hcl")]
        );
    }

    #[test]
    fn settings_that_only_a_run_can_evaluate_have_none() {
        for (text, has_one) in [
            ("a = run_cmd(\"git\", \"branch\")", false),
            ("# a = run_cmd(\"git\")", true),
            ("a = get_env(local.name)", false),
            ("a = get_env(\"${local.name}_KEY\")", false),
            ("a = get_env(\"KEY\", \"none\")", true),
        ] {
            let dir = folder_with(&[("terragrunt.hcl", text), (".git/HEAD", "")]);
            assert_eq!(fingerprint(dir.path()).is_some(), has_one, "{text}");
        }
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn a_name_is_found_at_any_depth_of_interpolation(name in "[a-z/]{1,9}", depth in 0..4usize, noise in "\\PC{0,9}") {
            let nested = (0..depth).fold(format!("\"{name}\""), |inner, _| format!("\"${{f({inner})}}/x\""));
            let line = format!("a = {nested} {noise}");
            prop_assert!(strings_in(&line).contains(&name));
        }
    }
}
