//! Nodegroups. Each is evaluated as a whole, where Salt pastes it into a compound without brackets.

use super::compound::looks_compound;
use super::{Aspects, Matcher, Scope, Selection, Target, Verdict};
use crate::base::error::{At, Error, Result, bail};
use crate::base::limits;
use crate::fleet::{Host, Members, UNGROUPED};

pub struct ByNodegroup;

impl Matcher for ByNodegroup {
    fn aspects(&self) -> Aspects {
        Aspects { groups: true, ..Aspects::NAMES }
    }

    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection> {
        let (name, fleet) = (target.expression, scope.fleet);
        let Some(nodegroup) = fleet.nodegroups.get(name) else {
            if !fleet.groups.contains_key(name) && name != UNGROUPED {
                if !scope.allows_absent_groups {
                    return Err(Error::unknown("nodegroup or group", name, fleet.group_and_nodegroup_names()));
                }
                scope.absent_groups.borrow_mut().push(name.to_owned());
            }
            return match name {
                UNGROUPED => scope.filter(among, |host| Ok(host.is_ungrouped())),
                _ => {
                    let group = fleet.groups.get_index_of(name);
                    scope.filter(among, |host| Ok(group.is_some_and(|group| host.is_in(group))))
                }
            };
        };
        let open = scope.open_nodegroups.borrow().clone();
        if open.iter().any(|outer| outer == name) {
            bail!("the nodegroups form a cycle: {} -> {name}", open.join(" -> "); "make one of them not name the next");
        }
        if open.len() >= limits::GROUP_DEPTH {
            bail!("nodegroups nest deeper than the limit of {}", limits::GROUP_DEPTH; "flatten them");
        }
        scope.open_nodegroups.borrow_mut().push(name.to_owned());
        let mut selection = vec![false; among.len()];
        for (matcher, expression) in parts(&nodegroup.members) {
            let part = scope.select(Target::new(matcher, &expression), among);
            // The outermost place is enough to find the way in.
            let part = if open.is_empty() { part.at(&nodegroup.origin) } else { part }?;
            selection.iter_mut().zip(part).for_each(|(selected, more)| *selected |= more);
        }
        scope.open_nodegroups.borrow_mut().pop();
        Ok(selection)
    }

    fn compared(&self, target: Target, scope: &Scope, host: &Host) -> Option<String> {
        let is_group = !scope.fleet.nodegroups.contains_key(target.expression);
        is_group.then(|| format!("groups = [{}]", scope.fleet.group_names(host).join(", ")))
    }

    fn terms(&self, target: Target, scope: &Scope, host: usize) -> Result<Vec<Verdict>> {
        let parts = scope.fleet.nodegroups.get(target.expression).into_iter().flat_map(|group| parts(&group.members));
        parts
            .map(|(matcher, text)| scope.explain(Target::new(matcher, &text), format!("{matcher} {text}"), host))
            .collect()
    }
}

/// The matchers and expressions whose union is the nodegroup. As in Salt, a list may be the words of a compound.
fn parts(members: &Members) -> Vec<(&'static str, String)> {
    match members {
        Members::Target(target) => vec![("compound", target.clone())],
        Members::Names(words) if words.iter().any(|word| looks_compound(word)) => vec![("compound", words.join(" "))],
        Members::Names(names) => {
            let (globs, plain): (Vec<_>, Vec<_>) =
                names.iter().cloned().partition(|name| name.contains(['*', '?', '[']));
            let lists =
                plain.chunks(limits::TARGET_BYTES / (limits::NAME_BYTES + 1)).map(|names| ("list", names.join(",")));
            lists.chain(globs.into_iter().map(|glob| ("glob", glob))).collect()
        }
    }
}
