//! The words in a playbook or a template that may be paths of files on this computer.

use std::collections::BTreeSet;

/// Their values are paths on the host, or prose. One that is also a path here is usually the run's own output.
const KEYS_OF_OTHER_TEXT: [&str; 7] = ["dest", "path", "creates", "removes", "chdir", "msg", "hosts"];
/// Of a command, only the program counts.
const KEYS_OF_COMMANDS: [&str; 4] = ["shell", "command", "raw", "cmd"];
/// Their values count even without a dot or a slash.
const KEYS_OF_PATHS: [&str; 4] = ["src", "dir", "script", "file"];
const STARTS_OF_LOGIN_VARS: [&str; 2] = ["ansible_ssh_", "ansible_private_key"];
const FOLDER_VARS: [&str; 3] = ["playbook_dir", "role_path", "inventory_dir"];

/// Each is relative, and has a `*` wherever it had a template.
pub fn paths_named_in(text: &str) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for line in without_logins(text).filter(|line| !line.trim_start().starts_with('#')) {
        let (plain, expressions) = without_templates(line);
        add_values(&plain, &mut paths);
        for expression in expressions {
            // Such as the file of a lookup.
            for literal in expression.split(['\'', '"']).skip(1).step_by(2) {
                paths.extend(as_path(literal.trim_start_matches('/')));
            }
        }
    }
    paths
}

/// The keys and lists of keys that a login names differ from one person to the next, and are no code.
fn without_logins(text: &str) -> impl Iterator<Item = &str> {
    let mut indent_of_login = None;
    text.lines().filter(move |line| {
        let indent = line.len() - line.trim_start().len();
        indent_of_login.take_if(|outer| indent <= *outer);
        if STARTS_OF_LOGIN_VARS
            .iter()
            .any(|start| line.trim_start().starts_with(start))
        {
            indent_of_login.get_or_insert(indent);
        }
        indent_of_login.is_none()
    })
}

/// The line with a wildcard or a folder in place of each `{{ }}`, and what those held.
fn without_templates(line: &str) -> (String, Vec<&str>) {
    let mut plain = String::new();
    let mut expressions = Vec::new();
    let mut rest = line;
    while let Some((before, after)) = rest.split_once("{{") {
        let (expression, after) = after.split_once("}}").unwrap_or((after, ""));
        plain += before;
        plain += if FOLDER_VARS.contains(&expression.trim()) {
            "."
        } else {
            "*"
        };
        expressions.push(expression);
        rest = after;
    }
    (plain + rest, expressions)
}

fn add_values(line: &str, paths: &mut BTreeSet<String>) {
    let spaced = line.replace('=', ": ").replace('>', " dest: ");
    let words = spaced.split(|c: char| c.is_whitespace() || "\"',[]{}()".contains(c));
    let mut key = "";
    for word in words.filter(|word| !word.is_empty()) {
        if let Some(name) = word.strip_suffix(':') {
            key = name.rsplit('.').next().unwrap_or(name);
        } else if KEYS_OF_PATHS.contains(&key) || word.contains(['.', '/']) && !KEYS_OF_OTHER_TEXT.contains(&key) {
            paths.extend(as_path(word));
        }
        if KEYS_OF_COMMANDS.contains(&key) && !word.ends_with(':') {
            key = "path";
        }
    }
}

fn as_path(word: &str) -> Option<String> {
    // A var in front may be any folder, and the rest is looked for in the usual ones.
    let path = word.trim_start_matches("*/");
    let is_elsewhere = path.starts_with(['/', '~']) || path.contains("://");
    (!is_elsewhere && path.contains(char::is_alphanumeric)).then(|| path.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_files_of_a_login_are_no_code() {
        let vars = "ansible_ssh_common_args: >-\n  -i keys/id\nansible_private_key_file: keys/id\nmotd: files/motd";
        assert_eq!(Vec::from_iter(paths_named_in(vars)), ["files/motd"]);
    }

    fn paths(text: &str) -> Vec<String> {
        paths_named_in(text).into_iter().collect()
    }

    #[test]
    fn a_source_counts_in_each_style_and_a_destination_in_none() {
        for text in [
            "copy: src=app dest=out/app",
            "copy: {src: app, dest: out/app}",
            "copy:\n  src: 'app'\n  dest: \"{{ playbook_dir }}/out\"",
        ] {
            assert_eq!(paths(text), ["app"], "{text}");
        }
    }

    #[test]
    fn a_template_in_a_path_is_a_wildcard_and_a_lookup_names_its_file() {
        assert_eq!(
            paths("include_tasks: '{{ playbook_dir }}/os/{{ os }}.yml'"),
            ["./os/*.yml"]
        );
        assert_eq!(paths("msg: \"{{ lookup('file', 'VERSION') }}\""), ["VERSION", "file"]);
    }

    #[test]
    fn a_command_names_its_program_and_not_what_it_writes() {
        assert_eq!(paths("shell: bin/build -o out/app"), ["bin/build"]);
        assert_eq!(paths("  echo done >> out/log"), [""; 0]);
    }

    #[test]
    fn comments_urls_and_paths_of_the_host_name_nothing() {
        assert_eq!(paths("# see README.md\nsrc: /etc/hosts\nurl: https://a/b.c"), [""; 0]);
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn no_text_yields_a_path_that_starts_outside_the_project(text in "(src: |[a-b/~*.{}'\" \n=>é]){0,30}") {
            for path in paths_named_in(&text) {
                prop_assert!(!path.starts_with(['/', '~']), "{path}");
            }
        }
    }
}
