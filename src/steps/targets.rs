//! Tells a group that is empty here from a misspelt one, which would keep a step off its hosts without a word.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use fancy_regex::Regex;
use tfleet_base::error::{At, Result, suggestion};
use tfleet_base::{error, files, limits};
use tfleet_config as config;
use tfleet_config::{
    Project, {self},
};
use tfleet_inventory::declare::cloud::group_name_in_any_script;
use tfleet_inventory::load::Loaded;
use walkdir::WalkDir;

use crate::steps::step::{Step, budget_place};

/// Those of the files that can declare a group.
const EXTENSIONS: [&str; 11] = [
    "tf", "tofu", "tfvars", "hcl", "json", "yaml", "yml", "ini", "tftpl", "tpl", "tmpl",
];
/// How discovery starts the names of its groups.
const PREFIXES: [&str; 3] = ["tag", "type", "module"];

/// Refuses a step's or a budget's target with a group that none of `fleets` has, and that nothing in the project could define.
pub fn refuse_unknown_groups<'a>(
    project: &Project,
    steps: impl IntoIterator<Item = &'a Step>,
    fleets: &[&Loaded],
) -> Result<()> {
    let of_steps = steps.into_iter().map(|step| (step.place.clone(), &step.target));
    let budgets = project.settings().budgets.iter().enumerate();
    let mut names = None;
    for (place, target) in of_steps.chain(budgets.map(|(number, budget)| (budget_place(number), &budget.target))) {
        for group in absent_groups(target.as_deref(), fleets).at(&place)? {
            if !names.get_or_insert_with(|| Names::in_project(project)).can_make(&group) {
                let known: BTreeSet<&str> = fleets
                    .iter()
                    .flat_map(|it| it.fleet.group_and_nodegroup_names())
                    .collect();
                let error = error!("nothing defines a group `{group}`"; "{} (if it is only empty here, define it \
                    under [groups] in {})", suggestion(&group, known), config::FILE);
                return Err(error.at(&place));
            }
        }
    }
    Ok(())
}

fn absent_groups(target: Option<&str>, fleets: &[&Loaded]) -> Result<Vec<String>> {
    let (Some(target), Some((first, others))) = (target, fleets.split_first()) else {
        return Ok(Vec::new());
    };
    let mut absent = first.evaluate_rule(target)?.absent_groups;
    for loaded in others {
        let there = loaded.evaluate_rule(target)?.absent_groups;
        absent.retain(|group| there.contains(group));
    }
    Ok(absent)
}

/// What the code and the settings of any environment spell out, in the form of a group's name.
#[derive(Default)]
struct Names {
    whole: HashSet<String>,
    /// The keys of plain values, which can only be a part of a name.
    keys: HashSet<String>,
    prefixes: Vec<String>,
}

impl Names {
    fn in_project(project: &Project) -> Self {
        let settings = project.settings();
        let keyed = settings.keyed_groups.iter().filter_map(|rule| rule.prefix.clone());
        let mut names = Self {
            prefixes: keyed.chain(PREFIXES.map(str::to_owned)).collect(),
            ..Self::default()
        };
        let of_environments = settings.environments.values().flat_map(|it| &it.sources);
        for source in settings.sources.iter().chain(of_environments).map(|entry| &entry.0) {
            names
                .whole
                .extend(source.groups.iter().map(|group| group_name_in_any_script(group)));
            if let Some(path) = source.path() {
                names.read_all(&project.absolute(path));
            }
        }
        names.read_all(project.dir());
        let code = project.absolute(settings.terraform.dir());
        if code != project.absolute(".") {
            names.read_all(&code);
        }
        names
    }

    fn read_all(&mut self, root: &Path) {
        let walk = WalkDir::new(root).max_depth(limits::FOLDER_DEPTH).into_iter();
        let is_ours = |name: &str| [".git", "node_modules", config::PRIVATE_DIR].contains(&name);
        for entry in walk
            .filter_entry(|it| !is_ours(&it.file_name().to_string_lossy()))
            .flatten()
        {
            let has_extension = entry
                .path()
                .extension()
                .is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known));
            if has_extension || entry.depth() == 0 {
                self.read(&files::read_text(entry.path(), limits::CONFIG_BYTES).unwrap_or_default());
            }
        }
    }

    fn read(&mut self, text: &str) {
        // What is quoted, the key of a map or a list, and an item of a list or a section.
        const WHOLE: &str = r#"["']([^"'\s]+)["']|([\w-]+)\s*[=:]\s*(?=[{\[]|$)|(?:^\s*-|[\[,])\s*([\w-]+)"#;
        static PATTERNS: LazyLock<[Regex; 2]> =
            LazyLock::new(|| [WHOLE, r"([\w-]+)\s*[=:]"].map(|it| Regex::new(it).expect("it is a valid regex")));
        for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', '/'])) {
            for (pattern, names) in PATTERNS.iter().zip([&mut self.whole, &mut self.keys]) {
                for found in pattern.captures_iter(line).flatten() {
                    let name = found.iter().skip(1).flatten().next();
                    names.extend(name.map(|name| group_name_in_any_script(name.as_str())));
                }
            }
        }
    }

    fn can_make(&self, group: &str) -> bool {
        let group = group_name_in_any_script(group);
        let mut rests = self
            .prefixes
            .iter()
            .filter_map(|prefix| group.strip_prefix(prefix)?.strip_prefix('_'));
        self.whole.contains(&group) || rests.any(|rest| self.is_one_or_two(rest))
    }

    /// Such as a tag's key and its value.
    fn is_one_or_two(&self, text: &str) -> bool {
        let is_known = |part: &str| self.whole.contains(part) || self.keys.contains(part);
        is_known(text)
            || text
                .match_indices('_')
                .any(|(at, _)| is_known(&text[..at]) && is_known(&text[at + 1..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_one_that_the_code_spells_out() {
        let mut names = Names {
            prefixes: PREFIXES.map(str::to_owned).to_vec(),
            ..Names::default()
        };
        names.read(
            "resource \"aws_instance\" \"db\" {\n  count = var.dbs\n  # \"old\"\n  tags = { Role = \"front-end\" }\n}",
        );
        names.read("[cache:children]\ngroups: [queue, mail]\n  - search\nhosts: wbe\n");
        for group in [
            "db",
            "type_aws_instance",
            "tag_Role_front_end",
            "cache",
            "queue",
            "mail",
            "search",
        ] {
            assert!(names.can_make(group), "{group}");
        }
        for group in ["dbs", "old", "count", "tag_Role_front", "wbe"] {
            assert!(!names.can_make(group), "{group}");
        }
    }
}
