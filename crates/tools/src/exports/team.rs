//! Exports and facts in the team's record. The exports go with every read of the fleet, and the facts, which are far
//! larger, are a document of their own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfleet_base::error::Result;
use tfleet_base::files::Record;
use tfleet_inventory::load::team::{SharedFleet, TeamRecord, TeamView};
use tfleet_process::lease;

use super::Facts;
use super::nodes::{Commit, StoredNodes};

pub const FACTS: &str = "facts";

#[derive(Default, Deserialize, Serialize)]
struct NodeFacts {
    nodes: BTreeMap<String, Facts>,
}

impl Record for NodeFacts {}

pub struct TeamStore {
    pub record: Arc<TeamRecord>,
    pub view: TeamView,
    /// Where this clone has kept a store of its own. The next commit takes that over.
    pub earlier_file: PathBuf,
}

impl TeamStore {
    /// `earlier` is what that file holds. It counts only for the nodes that the team has nothing of.
    pub fn load(&self, mut earlier: StoredNodes, with_facts: bool) -> Result<StoredNodes> {
        if let Some(failure) = &self.view.failure {
            return Err(failure.clone());
        }
        // A run's own steps publish exports after it has read the fleet.
        let exports = if lease::is_own() && self.view.is_fresh {
            self.record.read::<SharedFleet>(SharedFleet::NAME)?.0.exports
        } else {
            self.view.shared.exports.clone()
        };
        for (name, exports) in exports {
            earlier.set_exports(name, exports);
        }
        if with_facts {
            for (name, facts) in self.record.read::<NodeFacts>(FACTS)?.0.nodes {
                earlier.set_facts(name, facts);
            }
        }
        Ok(earlier)
    }

    pub fn commit(&self, earlier: &StoredNodes, commit: &Commit) -> Result<()> {
        self.record.update_shared(|shared| {
            for (name, node) in earlier.nodes.iter().filter(|(_, node)| !node.has_only_facts) {
                shared
                    .exports
                    .entry(name.clone())
                    .or_insert_with(|| node.exports.clone());
            }
            shared.exports.retain(|name, _| !commit.departed.contains(name));
            shared.exports.extend(
                commit
                    .compiled
                    .iter()
                    .map(|(&name, it)| (name.to_owned(), it.exported.to_vec())),
            );
            Ok(true)
        })?;
        self.record.update(FACTS, |stored: &mut NodeFacts| {
            for (name, facts) in earlier
                .nodes
                .iter()
                .filter_map(|(name, node)| Some((name, node.facts.as_ref()?)))
            {
                stored.nodes.entry(name.clone()).or_insert_with(|| facts.clone());
            }
            stored.nodes.retain(|name, _| !commit.departed.contains(name));
            stored.nodes.extend(commit.facts.clone());
            Ok(true)
        })?;
        if self.earlier_file.exists() {
            fs_err::remove_file(&self.earlier_file)?;
        }
        Ok(())
    }
}
