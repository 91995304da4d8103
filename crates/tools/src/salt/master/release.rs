//! All that one sync publishes, as the files that the master keeps of it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::maps::QuickMap;
use tfleet_base::parallel::both;
use tfleet_base::stage::Stage;
use tfleet_base::{digest, json, yaml};

use super::agent;
use super::connection::{Master, TERMS};
use super::files::ProjectFiles;
use super::manifest::{Manifest, VERSION};
use super::observation::Observation;
use super::pillars::Pillars;
use super::verdicts::OwnMatchers;
use crate::enrollment::{File, Identity, Line, refuse_stale_or_partial};
use crate::salt::nodegroups;

/// What there is to publish, as far as it does not depend on what the master has.
pub struct Content<'a> {
    files: ProjectFiles,
    groups: BTreeMap<&'a str, Vec<&'a str>>,
    pillars: Pillars<'a>,
    own_matchers: OwnMatchers,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Publish,
    /// Only a dry run sees it.
    Preview,
}

pub struct Release<'a> {
    pub manifest: Manifest,
    code_digest: String,
    code: &'a ProjectFiles,
    /// Each file's content is in pieces, to spare a copy.
    files: Vec<(&'static str, Vec<Cow<'a, [u8]>>)>,
}

impl<'a> Content<'a> {
    pub fn of(master: &Master<'a>) -> Result<Self> {
        let _stage = Stage::start("working out the minions' pillars");
        let (project, loaded) = (master.context.project, master.context.loaded);
        refuse_stale_or_partial(project, loaded, &TERMS)?;
        let files = if master.settings.publishes_files() {
            ProjectFiles::read(project)?
        } else {
            ProjectFiles::default()
        };
        let mut groups = BTreeMap::new();
        let mut by_host: QuickMap<&str, Vec<&str>> = QuickMap::default();
        for (name, members) in nodegroups::members(loaded, &master.members) {
            // As under salt-ssh, a nodegroup in the project's Salt settings hides a group.
            if files.nodegroups.contains_key(name) && !loaded.fleet.nodegroups.contains_key(name) {
                continue;
            }
            let members = members.at(format_args!("the nodegroup `{name}`"))?;
            for member in &members {
                by_host.entry(member).or_default().push(name);
            }
            groups.insert(name, members);
        }
        let nodegroups = Vec::from_iter(
            files
                .nodegroups
                .values()
                .flat_map(json::strings_in)
                .map(|it| format!("{it}:")),
        );
        let own_matchers = OwnMatchers::of(
            project,
            loaded,
            files.state_files().chain(nodegroups.iter().map(String::as_str)),
        );
        let of_files = files.digest_for_refresh() + &digest::fingerprint(serde_json::to_vec(&own_matchers)?);
        let pillars = Pillars::of(project, loaded, &master.members, &by_host, &of_files)?;
        Ok(Self {
            files,
            groups,
            pillars,
            own_matchers,
        })
    }

    pub fn warn_of_what_stays_here(&self) {
        for name in &self.files.other_external_pillars {
            log::warn!("the project's external pillar `{name}` is not published; add it to the master's own settings");
        }
    }

    /// The minions in `withheld` get nothing.
    pub fn release(
        &self,
        identity: &Identity,
        observation: &Observation,
        withheld: &[&str],
        purpose: Purpose,
    ) -> Result<Release<'_>> {
        let withheld: HashSet<&str> = withheld.iter().copied().collect();
        let lines: Vec<&Line> = self
            .pillars
            .lines
            .iter()
            .filter(|it| !withheld.contains(it.name))
            .collect();
        let mut terms = BTreeMap::new();
        for (&group, members) in &self.groups {
            let members: Vec<&str> = members.iter().copied().filter(|it| !withheld.contains(it)).collect();
            terms.insert(group, nodegroups::list_term(&members));
        }
        let mut manifest = self.manifest(identity, observation, purpose);
        let names: Vec<&str> = lines.iter().map(|line| line.name).collect();
        let (nodegroups, top) = both(
            || nodegroups_file(&manifest, &identity.name, &terms),
            || top_file(&manifest, &names, &terms, purpose),
        );
        let top = top?;
        let code_digest = self.files.digest();
        let digests: String = lines.iter().map(|line| line.digest.as_str()).collect();
        manifest.digest = digest::fingerprint([&*digests, &code_digest, &top].concat());

        let whole = |text: String| vec![Cow::Owned(text.into_bytes())];
        let files = vec![
            ("manifest.json", whole(serde_json::to_string(&manifest)?)),
            ("environments.json", whole(served_environments(&manifest).to_string())),
            ("nodegroups.conf", whole(nodegroups)),
            ("names", whole(names.iter().flat_map(|name| [name, "\n"]).collect())),
            ("top.sls", whole(top)),
            ("tfleet-no-states.sls", whole("{}\n".to_owned())),
            ("shared", vec![Cow::Borrowed(&self.pillars.shared[..])]),
            (
                "minions",
                lines.iter().map(|line| Cow::Borrowed(&line.text[..])).collect(),
            ),
        ];
        Ok(Release {
            manifest,
            code_digest,
            code: &self.files,
            files,
        })
    }

    /// A plain name stays with whoever has it, so that a second fleet never changes what a command means.
    fn manifest(&self, identity: &Identity, observation: &Observation, purpose: Purpose) -> Manifest {
        let others = || identity.others(&observation.fleets).map(|(_, fleet)| &fleet.manifest);
        let taken: HashSet<&String> = others()
            .flat_map(|it| &it.nodegroups)
            .chain(&observation.own_nodegroups)
            .collect();
        let groups: Vec<String> = self.groups.keys().map(|&name| name.to_owned()).collect();
        let prefix = if purpose == Purpose::Preview { "check." } else { "" };
        let mut environments = IndexMap::new();
        for environment in self.files.state_environments() {
            let suffix = if environment == "base" {
                String::new()
            } else {
                format!(".{environment}")
            };
            environments.insert(
                environment.to_owned(),
                format!("{prefix}tfleet-{}{suffix}", identity.name),
            );
        }
        let is_free = |name: &&String| purpose == Purpose::Publish && !others().any(|it| it.aliases.contains(name));
        Manifest {
            version: VERSION,
            digest: String::new(),
            origin: identity.origin.clone(),
            aliases: environments.keys().filter(is_free).cloned().collect(),
            environments,
            nodegroups: groups.iter().filter(|name| !taken.contains(name)).cloned().collect(),
            groups,
            salts_nodegroups: self.files.nodegroups.clone(),
            masters_nodegroups: observation.own_nodegroups.clone(),
            pillar_environments: self
                .files
                .pillar_environments()
                .into_iter()
                .map(str::to_owned)
                .collect(),
            pillar_settings: self.files.pillar_settings.clone(),
            modules_digest: self.files.modules_digest(),
            own_matchers: self.own_matchers.clone(),
            reads_mine: self.files.read_mine(),
        }
    }
}

impl Release<'_> {
    /// The list of its files for the agent, and their content. Code that the master has is left out.
    pub fn to_send(&self, observation: &Observation) -> (Value, Vec<&[u8]>) {
        let code = (!observation.code.contains(&self.code_digest)).then(|| self.code.files.iter());
        let own = self
            .files
            .iter()
            .map(|(path, pieces)| (*path, pieces.iter().map(|piece| &**piece).collect()));
        File::to_send(&self.code_digest, code, own)
    }
}

fn top_file(manifest: &Manifest, names: &[&str], terms: &BTreeMap<&str, String>, purpose: Purpose) -> Result<String> {
    let mut nodegroups = manifest.salts_nodegroups.clone();
    nodegroups.extend(terms.iter().map(|(&name, term)| (name.to_owned(), json!([term]))));
    let fleet = json!({
        "environments": manifest.environments,
        "has_modules": manifest.modules_digest.is_some(),
        "masters_nodegroups": manifest.masters_nodegroups,
        "is_preview": purpose == Purpose::Preview,
        "minions": names,
        "own_matchers": manifest.own_matchers,
        "nodegroups": nodegroups,
    });
    // Python reads a JSON string as the same text.
    let literal = serde_json::to_string(&fleet.to_string())?;
    Ok(format!(
        "#!py\n{}\n\nFLEET = __import__(\"json\").loads({literal})\n",
        agent::top_file()
    ))
}

/// For each name on the master, the project's name for it, and whether it is an alias.
fn served_environments(manifest: &Manifest) -> Value {
    let own = manifest
        .environments
        .iter()
        .map(|(name, published)| (published, json!([name, false])));
    let aliases = manifest.aliases.iter().map(|name| (name, json!([name, true])));
    own.chain(aliases).collect()
}

/// Each group is there under the fleet's name, and under its plain name if that is the fleet's.
fn nodegroups_file(manifest: &Manifest, fleet: &str, terms: &BTreeMap<&str, String>) -> String {
    let plain: HashSet<&str> = manifest.nodegroups.iter().map(String::as_str).collect();
    let mut nodegroups = Map::new();
    for (&name, term) in terms {
        nodegroups.insert(format!("{fleet}.{name}"), term.as_str().into());
        if plain.contains(name) {
            nodegroups.insert(name.to_owned(), term.as_str().into());
        }
    }
    json_that_is_yaml(&json!({"nodegroups": nodegroups}))
}

/// The agent reads it as JSON, and Salt as YAML, which takes some characters for line breaks or refuses them.
fn json_that_is_yaml(value: &Value) -> String {
    let mut text = value.to_string();
    let unprintable: HashSet<char> = text.chars().filter(|&c| yaml::is_unprintable(c)).collect();
    for c in unprintable {
        text = text.replace(c, &format!("\\u{:04x}", u32::from(c)));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_yaml_would_misread_is_escaped_and_other_text_is_not() {
        let text = json_that_is_yaml(&json!({"a\u{2028}b": "é\u{feff}\u{85}\n"}));
        assert_eq!(text, r#"{"a\u2028b":"é\ufeff\u0085\n"}"#);
    }
}
