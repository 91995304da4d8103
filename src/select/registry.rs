//! Every matcher by name. The built-in ones are entries like any other.

use indexmap::IndexMap;

use super::compound::Compound;
use super::names::{ByGlob, ByList, ByRegex, BySubnet};
use super::nested::{Data, Nested, Test};
use super::nodegroup::ByNodegroup;
use super::pattern::ByPattern;
use super::{Matcher, user};
use crate::base::error::{At, Error, Result, bail};
use crate::config::{
    Project, {self},
};

pub struct Registry(IndexMap<String, Registered>);

pub struct Registered {
    pub letter: Option<char>,
    pub origin: String,
    matcher: Box<dyn Matcher>,
}

impl Registry {
    pub fn built_in() -> Self {
        let matchers: [(&str, Option<char>, Box<dyn Matcher>); _] = [
            ("glob", None, Box::new(ByGlob)),
            ("pcre", Some('E'), Box::new(ByRegex)),
            ("list", Some('L'), Box::new(ByList)),
            ("grain", Some('G'), Box::new(Nested(Data::Facts, Test::Glob))),
            ("grain_pcre", Some('P'), Box::new(Nested(Data::Facts, Test::Regex))),
            ("pillar", Some('I'), Box::new(Nested(Data::Vars, Test::Glob))),
            ("pillar_pcre", Some('J'), Box::new(Nested(Data::Vars, Test::Regex))),
            ("pillar_exact", None, Box::new(Nested(Data::Vars, Test::Exact))),
            ("ipcidr", Some('S'), Box::new(BySubnet)),
            ("nodegroup", Some('N'), Box::new(ByNodegroup)),
            ("compound", None, Box::new(Compound)),
            ("pattern", None, Box::new(ByPattern)),
        ];
        let register = |(name, letter, matcher): (&str, _, _)| {
            (name.to_owned(), Registered { letter, origin: "built in".to_owned(), matcher })
        };
        Self(matchers.into_iter().map(register).collect())
    }

    /// The built-in matchers, then those of the project's own `tfleet.toml`.
    pub fn of(project: &Project) -> Result<Self> {
        let mut registry = Self::built_in();
        for (name, settings) in &project.settings.matchers {
            let place = format!("{}: matchers.{name}", config::FILE);
            let letter = settings.letter.or_else(|| registry.0.get(name)?.letter);
            let entry = match (settings.python.is_some(), settings.command.is_empty(), registry.0.shift_remove(name)) {
                // Only a letter: the built-in matcher of this name gets it.
                (false, true, Some(built_in)) => Registered { letter, ..built_in },
                (_, _, overridden) => {
                    let matcher = user::Program::new(project, name, settings).at(&place)?;
                    let overrides = if overridden.is_some() { ", overriding the built-in one" } else { "" };
                    let origin = format!("{}: {}{overrides}", config::FILE, matcher.shown);
                    Registered { letter, origin, matcher: Box::new(matcher) }
                }
            };
            if let Some(letter) = letter {
                registry.check_letter(letter).at(&place)?;
            }
            registry.0.insert(name.clone(), entry);
        }
        Ok(registry)
    }

    fn check_letter(&self, letter: char) -> Result<()> {
        if !letter.is_ascii_uppercase() {
            bail!("`{letter}` cannot be a matcher's letter"; "use a capital from A to Z");
        }
        match self.by_letter(letter) {
            Ok(owner) => {
                bail!("the letter {letter} belongs to `{owner}`";
                    "choose another, or name this matcher `{owner}` to override it")
            }
            Err(_) => Ok(()),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Registered)> {
        self.0.iter().map(|(name, entry)| (name.as_str(), entry))
    }

    pub(super) fn matcher(&self, name: &str) -> Result<&dyn Matcher> {
        let entry =
            self.0.get(name).ok_or_else(|| Error::unknown("matcher", name, self.0.keys().map(String::as_str)))?;
        Ok(&*entry.matcher)
    }

    pub(super) fn by_letter(&self, letter: char) -> Result<&str> {
        match self.entries().find(|(_, entry)| entry.letter == Some(letter)) {
            Some((name, _)) => Ok(name),
            None => {
                let known = self.entries().filter_map(|(name, entry)| Some(format!("{}@ ({name})", entry.letter?)));
                bail!("no matcher has the letter {letter}"; "use {}", known.collect::<Vec<_>>().join(", "))
            }
        }
    }
}
