//! The flags that say what kind of target a command was given.

use clap_complete::ArgValueCandidates;
use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_inventory::select::Target;

use super::candidates::{host_candidates, target_candidates};

#[derive(clap::Args)]
pub struct TargetArgs {
    /// A glob, or a compound expression such as 'web* and G@os:Debian' [default: every host]
    #[arg(add = ArgValueCandidates::new(target_candidates))]
    target: Option<String>,
    #[command(flatten)]
    kind: TargetKind,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kinds of target")]
pub struct TargetKind {
    /// A regex on the name
    #[arg(short = 'E', long, group = "kind")]
    pcre: bool,
    /// Names, separated by commas
    #[arg(short = 'L', long, group = "kind")]
    list: bool,
    /// A fact and a glob: os:Debian
    #[arg(short = 'G', long, group = "kind")]
    grain: bool,
    /// A fact and a regex
    #[arg(short = 'P', long, group = "kind")]
    grain_pcre: bool,
    /// A var and a glob
    #[arg(short = 'I', long, group = "kind")]
    pillar: bool,
    /// A var and a regex
    #[arg(short = 'J', long, group = "kind")]
    pillar_pcre: bool,
    /// An address or a subnet
    #[arg(short = 'S', long, group = "kind")]
    ipcidr: bool,
    /// A nodegroup, or else a group
    #[arg(short = 'N', long, group = "kind")]
    nodegroup: bool,
    /// A compound expression
    #[arg(short = 'C', long, group = "kind")]
    compound: bool,
    /// An Ansible pattern: 'web:&prod:!canary'
    #[arg(long, group = "kind")]
    pattern: bool,
    /// Any matcher by name; `tfleet matchers` lists them
    #[arg(long, group = "kind", value_name = "NAME")]
    matcher: Option<String>,
    /// What separates the keys of a fact or a var
    #[arg(long, default_value = ":", value_name = "TEXT")]
    delimiter: String,
}

impl TargetArgs {
    pub fn target(&self) -> Result<Option<Target<'_>>> {
        self.kind.of(self.target.as_deref())
    }

    /// Words that select the same hosts.
    pub fn as_typed(&self) -> Result<Vec<String>> {
        let Some(target) = self.target()? else {
            return Ok(Vec::new());
        };
        let mut words = Vec::new();
        if target.matcher != Target::guess(target.expression).matcher {
            words.push(format!("--matcher={}", target.matcher));
        }
        if target.delimiter != ":" {
            words.push(format!("--delimiter={}", target.delimiter));
        }
        words.push(target.expression.to_owned());
        Ok(words)
    }
}

impl TargetKind {
    pub fn of<'a>(&'a self, expression: Option<&'a str>) -> Result<Option<Target<'a>>> {
        let flags = [
            (self.pcre, "pcre"),
            (self.list, "list"),
            (self.grain, "grain"),
            (self.grain_pcre, "grain_pcre"),
            (self.pillar, "pillar"),
            (self.pillar_pcre, "pillar_pcre"),
            (self.ipcidr, "ipcidr"),
            (self.nodegroup, "nodegroup"),
            (self.compound, "compound"),
            (self.pattern, "pattern"),
        ];
        let matcher = flags
            .into_iter()
            .find_map(|(given, name)| given.then_some(name))
            .or(self.matcher.as_deref());
        match (matcher, expression) {
            (Some(matcher), Some(expression)) => Ok(Some(Target {
                matcher,
                expression,
                delimiter: &self.delimiter,
            })),
            (Some(matcher), None) => {
                bail!("the {matcher} target is missing"; "the flag only sets the kind; the target follows it")
            }
            (None, expression) => Ok(expression.map(Target::guess)),
        }
    }
}

/// Completes an argument that is one host's name.
pub fn one_host() -> ArgValueCandidates {
    ArgValueCandidates::new(host_candidates)
}
