//! Every matcher by name. The built-in ones are entries like any other.

use indexmap::IndexMap;
use tfleet_base::bail;
use tfleet_base::error::{At, Error, Result};
use tfleet_config as config;
use tfleet_config::settings::MatcherEntry;
use tfleet_config::{Project, ProjectDir};

use super::compound::Compound;
use super::evaluation::{Matcher, Registered, Registry};
use super::names::{ByGlob, ByList, ByRegex, BySubnet};
use super::nested::{Comparison, Data, Nested};
use super::nodegroup::ByNodegroup;
use super::pattern::ByPattern;
use super::user;

impl Registry {
    pub fn built_in() -> Self {
        let nested = |data, comparison| Nested { data, comparison };
        let mut registry = Self(IndexMap::new());
        registry.add_built_in("glob", None, ByGlob);
        registry.add_built_in("pcre", Some('E'), ByRegex);
        registry.add_built_in("list", Some('L'), ByList);
        registry.add_built_in("grain", Some('G'), nested(Data::Facts, Comparison::Glob));
        registry.add_built_in("grain_pcre", Some('P'), nested(Data::Facts, Comparison::Regex));
        registry.add_built_in("pillar", Some('I'), nested(Data::Vars, Comparison::Glob));
        registry.add_built_in("pillar_pcre", Some('J'), nested(Data::Vars, Comparison::Regex));
        registry.add_built_in("pillar_exact", None, nested(Data::Vars, Comparison::Exact));
        registry.add_built_in("ipcidr", Some('S'), BySubnet);
        registry.add_built_in("nodegroup", Some('N'), ByNodegroup);
        registry.add_built_in("compound", None, Compound);
        registry.add_built_in("pattern", None, ByPattern);
        registry
    }

    fn add_built_in(&mut self, name: &str, letter: Option<char>, matcher: impl Matcher + 'static) {
        let entry = Registered {
            letter,
            origin: "built in".to_owned(),
            matcher: Box::new(matcher),
        };
        self.0.insert(name.to_owned(), entry);
    }

    /// The built-in matchers, then those of the project's own `tfleet.toml`.
    pub fn of(project: &Project) -> Result<Self> {
        let mut registry = Self::built_in();
        for (name, settings) in &project.settings().matchers {
            registry
                .add_own(project, name, settings)
                .at(format_args!("{}: matchers.{name}", config::FILE))?;
        }
        Ok(registry)
    }

    fn add_own(&mut self, project: &ProjectDir, name: &str, settings: &MatcherEntry) -> Result<()> {
        let built_in = self.0.shift_remove(name);
        let letter = settings.letter.or(built_in.as_ref().and_then(|entry| entry.letter));
        let only_sets_letter = settings.python.is_none() && settings.command.is_empty();
        let entry = match built_in {
            Some(built_in) if only_sets_letter => Registered { letter, ..built_in },
            _ => {
                let matcher = user::UserMatcher::new(project, name, settings)?;
                let overrides = if built_in.is_some() {
                    ", overriding the built-in one"
                } else {
                    ""
                };
                let origin = format!("{}: {}{overrides}", config::FILE, matcher.shown);
                Registered {
                    letter,
                    origin,
                    matcher: Box::new(matcher),
                }
            }
        };
        if let Some(letter) = letter {
            self.check_letter(letter)?;
        }
        self.0.insert(name.to_owned(), entry);
        Ok(())
    }

    fn check_letter(&self, letter: char) -> Result<()> {
        if !letter.is_ascii_uppercase() {
            bail!("`{letter}` cannot be a matcher's letter"; "use a capital from A to Z");
        }
        if let Ok(owner) = self.by_letter(letter) {
            bail!("the letter {letter} belongs to `{owner}`";
                "choose another, or name this matcher `{owner}` to override it");
        }
        Ok(())
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Registered)> {
        self.0.iter().map(|(name, entry)| (name.as_str(), entry))
    }

    pub(super) fn matcher(&self, name: &str) -> Result<&dyn Matcher> {
        let entry = self
            .0
            .get(name)
            .ok_or_else(|| Error::unknown("matcher", name, self.0.keys().map(String::as_str)))?;
        Ok(&*entry.matcher)
    }

    pub(super) fn by_letter(&self, letter: char) -> Result<&str> {
        if let Some((name, _)) = self.entries().find(|(_, entry)| entry.letter == Some(letter)) {
            return Ok(name);
        }
        let mut known = Vec::new();
        for (name, entry) in self.entries() {
            if let Some(letter) = entry.letter {
                known.push(format!("{letter}@ ({name})"));
            }
        }
        bail!("no matcher has the letter {letter}"; "use {}", known.join(", "))
    }
}
