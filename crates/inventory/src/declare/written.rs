//! A source that a `local_file` writes. Git mostly ignores the file, so it is read from the state, which has its text.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tfleet_base::error::{At, Result};
use tfleet_base::files::paths;
use tfleet_base::{digest, env};
use tfleet_config::tfcode::{CONTENT_KEYS, LOCAL_FILE_TYPES, without_dots};
use tfleet_config::{Project, Source};
use tfleet_model::fleet::{Declarations, Entry, Layers, Sensitivity, WrittenFile, unknown};
use tfleet_model::state::{Instance, Mode, Resource, State};

use super::file;
use super::interpolations::Interpolations;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct WrittenText {
    pub text: String,
    is_sensitive: bool,
}

impl WrittenText {
    /// That of a `local_file`. The provider marks `sensitive_content` even where it is not used.
    pub fn of(kind: &str, attributes: &Value, is_marked: impl Fn(&str) -> bool) -> Option<Self> {
        let key = CONTENT_KEYS.iter().find(|key| attributes[key].is_string())?;
        Some(Self {
            text: attributes[key].as_str()?.to_owned(),
            is_sensitive: kind.contains("sensitive") || is_marked(key),
        })
    }

    fn is_known(&self) -> bool {
        !unknown::is_marker(&self.text.as_str().into())
    }
}

/// The sources of a project that the state of one source may write.
#[derive(Default)]
pub struct WritableSources {
    /// Where Terraform runs, which a `filename` starts from.
    dir: PathBuf,
    /// Each as the settings name it, and from the project folder.
    files: Vec<(PathBuf, PathBuf)>,
}

impl WritableSources {
    pub fn of(project: &Project, source: &Source) -> Self {
        let others = project.sources().iter();
        let others = others.filter(|other| other.member_of.is_none() && other.from != source.from);
        let files = others.filter_map(Source::path).filter(|path| !path.is_dir());
        Self {
            dir: match source.terraform_folder() {
                Some(dir) => dir.to_owned(),
                None => project.absolute(project.settings().terraform.dir()),
            },
            files: files
                .map(|path| (path.to_owned(), paths::way(project.dir(), path)))
                .collect(),
        }
    }

    /// What a cache of the state depends on.
    pub fn names(&self) -> Vec<&Path> {
        self.files.iter().map(|(_, own)| own.as_path()).collect()
    }

    /// The source that a resource writes.
    pub fn written_by(&self, resource: &Resource, instance: &Instance) -> Result<Option<&Path>> {
        if self.files.is_empty() || resource.mode != Mode::Managed || !LOCAL_FILE_TYPES.contains(&&*resource.kind) {
            return Ok(None);
        }
        let attributes = instance.attributes_where(|name| name == "filename")?;
        let name = attributes.get("filename").and_then(Value::as_str);
        Ok(name.and_then(|name| self.with_filename(name)))
    }

    fn with_filename(&self, name: &str) -> Option<&Path> {
        let written = without_dots(&self.dir.join(env::expand_home(name.as_ref())));
        // An absolute name is that of the clone which made the last apply.
        let is_it = |(path, own): &&(PathBuf, PathBuf)| {
            let inside = PathBuf::from_iter(own.components().filter(|step| *step != Component::ParentDir));
            written == without_dots(path) || Path::new(name).is_absolute() && written.ends_with(inside)
        };
        self.files.iter().find(is_it).map(|(path, _)| path.as_path())
    }

    fn texts(&self, state: &State, stale: &Interpolations) -> Result<Vec<(&Path, WrittenText)>> {
        let mut texts = Vec::new();
        if self.files.is_empty() || state.resources.is_empty() {
            return Ok(texts);
        }
        for resource in &state.resources {
            for instance in resource.current() {
                let Some(path) = self.written_by(resource, instance)? else {
                    continue;
                };
                let (attributes, marks) = (instance.attributes()?.into(), instance.marks()?);
                let written = WrittenText::of(&resource.kind, &attributes, |key| marks.touches(&[key]));
                texts.extend(written.map(|it| (path, it)));
            }
        }
        for (name, old) in &stale.replaced {
            if let Some(path) = self.with_filename(name)
                && !texts.iter().any(|(own, written)| *own == path && written.is_known())
            {
                texts.push((path, old.clone()));
            }
        }
        Ok(texts)
    }

    pub fn read(&self, state: &State, label: &str, stale: &Interpolations, into: &mut Declarations) -> Result<()> {
        for (path, written) in self.texts(state, stale).at(label)? {
            into.written.push(WrittenFile {
                path: path.to_owned(),
                fingerprint: digest::fingerprint(&written.text),
            });
            if written.text.trim().is_empty() || !written.is_known() {
                continue;
            }
            let current = stale.bring_up_to_date(&written.text, state).at(label)?;
            let source: Arc<str> = format!("{label}: {}", path.display()).into();
            let mut declared = file::read(&current.text, &source)?;
            declared.hosts.retain(|host| !current.has_lost(host));
            if written.is_sensitive {
                let of_hosts = declared.hosts.iter_mut().map(|host| &mut host.vars);
                of_hosts
                    .chain(declared.groups.iter_mut().map(|group| &mut group.vars))
                    .for_each(mark_as_possible_secrets);
            }
            into.hosts.extend(declared.hosts);
            into.groups.extend(declared.groups);
            into.nodegroups.extend(declared.nodegroups);
            into.targeted.extend(declared.targeted);
            into.exports.extend(declared.exports);
        }
        Ok(())
    }
}

/// That of a `local_file`, by its attributes.
pub fn text_of(attributes: &Value) -> Option<&str> {
    CONTENT_KEYS.iter().find_map(|key| attributes[key].as_str())
}

fn mark_as_possible_secrets(vars: &mut Layers) {
    let marked = |entry: &Entry| Entry {
        sensitivity: match entry.sensitivity {
            Sensitivity::Public => Sensitivity::Possible,
            own => own,
        },
        ..entry.clone()
    };
    *vars = Vec::from_iter(vars.entries().iter().map(marked)).into();
}
