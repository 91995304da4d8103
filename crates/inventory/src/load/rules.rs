//! What is declared by target: the groups and defaults of `tfleet.toml`, and targeted vars.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde_json::{Value, json};
use tfleet_base::bail;
use tfleet_base::error::{At, Result};
use tfleet_config as config;
use tfleet_config::Settings;
use tfleet_config::settings::Defaults;
use tfleet_model::fleet;
use tfleet_model::fleet::{Entry, Field, Fleet, INHERITED_PRIORITY, Layers, Origin, Targeted, UNGROUPED};

use super::keyed_groups;
use crate::declare::document;
use crate::select::{Registry, RuleMatcher, Target};

/// A rule, with the indexes of the hosts that it applies to.
struct Matched<T> {
    rule: T,
    hosts: Vec<usize>,
}

pub fn apply(settings: &Settings, registry: &Registry, fleet: &mut Fleet) -> Result<()> {
    add_all_groups(settings, registry, fleet)?;
    if settings.defaults.is_empty() && fleet.targeted.is_empty() {
        return Ok(());
    }
    // Every target is evaluated before any is applied, so that none sees another's data.
    let mut matcher = RuleMatcher::new(registry);
    let declared = match_targeted(&mut matcher, fleet)?;
    let defaults = match_defaults(&settings.defaults, &mut matcher, fleet)?;
    for defaults in defaults {
        let origin = defaults_origin(defaults.rule);
        apply_defaults(defaults, &origin, fleet)?;
    }
    for Matched { rule, hosts } in declared {
        add_targeted(rule, &hosts, fleet);
    }
    fleet.settle()
}

pub fn add_all_groups(settings: &Settings, registry: &Registry, fleet: &mut Fleet) -> Result<()> {
    keyed_groups::add(&settings.keyed_groups, fleet)?;
    add_groups(&settings.groups, registry, fleet)
}

fn add_groups(groups: &IndexMap<String, String>, registry: &Registry, fleet: &mut Fleet) -> Result<()> {
    let mut matcher = RuleMatcher::new(registry);
    for (position, (name, target)) in groups.iter().enumerate() {
        let origin = Origin::new(&config::FILE.into(), format!("groups.{name}"));
        fleet::check_name(name).at(&origin)?;
        let matched = matcher.evaluate(fleet, Target::guess(target)).at(&origin)?;
        for absent in &matched.absent_groups {
            if groups
                .get_index_of(absent)
                .is_some_and(|defined_at| defined_at >= position)
            {
                bail!("{origin}: it uses the group `{absent}` before that is defined"; "define `{absent}` first");
            }
        }
        fleet.join(name, &matched.hosts, &origin)?;
        // A host that joins its first group leaves `ungrouped`, and loses the vars of that.
        for key in fleet.vars_brought_by(name).chain(fleet.vars_brought_by(UNGROUPED)) {
            matcher.forget_var(key);
        }
    }
    Ok(())
}

/// Takes the targeted vars out of the fleet, and returns them weakest first.
fn match_targeted(matcher: &mut RuleMatcher, fleet: &mut Fleet) -> Result<Vec<Matched<Targeted>>> {
    let mut matched = Vec::new();
    for rule in std::mem::take(&mut fleet.targeted) {
        let hosts = matcher
            .evaluate(fleet, Target::guess(&rule.target))
            .at(&rule.origin)?
            .hosts;
        matched.push(Matched { rule, hosts });
    }
    // The higher priority wins, and then the narrower target. The rest only makes the order independent of the
    // resources' names and order.
    matched.sort_by_cached_key(|Matched { rule, hosts }| {
        let priority = rule.vars.entries().first().map(|entry| entry.priority);
        (
            priority,
            Reverse(hosts.len()),
            rule.target.clone(),
            Value::from(rule.vars.to_map()).to_string(),
        )
    });
    Ok(matched)
}

fn match_defaults<'a>(
    rules: &'a [Defaults],
    matcher: &mut RuleMatcher,
    fleet: &Fleet,
) -> Result<Vec<Matched<&'a Defaults>>> {
    let mut matched = Vec::new();
    for rule in rules {
        let hosts = match &rule.target {
            Some(target) => {
                matcher
                    .evaluate(fleet, Target::guess(target))
                    .at(defaults_origin(rule))?
                    .hosts
            }
            None => (0..fleet.hosts.len()).collect(),
        };
        matched.push(Matched { rule, hosts });
    }
    Ok(matched)
}

fn defaults_origin(rule: &Defaults) -> Origin {
    Origin::new(&config::FILE.into(), rule.place.clone())
}

fn apply_defaults(Matched { rule, hosts }: Matched<&Defaults>, origin: &Origin, fleet: &mut Fleet) -> Result<()> {
    // Read as a host of a document, the rule gets the same checks.
    let Defaults {
        user,
        port,
        identity_file,
        jump,
        roster,
        vars,
        ..
    } = rule;
    let fields = json!({
        "user": user, "port": port, "identity_file": identity_file,
        "jump": jump, "roster": roster, "vars": vars,
    });
    let template = document::host("defaults", fields, origin)?;
    for &index in &hosts {
        let host = &mut fleet.hosts[index];
        let is_jump_host = template.jump_hosts().iter().any(|hop| hop.trim() == &*host.name);
        let connection = inherited(&template.connection);
        host.connection
            .extend(connection.filter(|entry| !(is_jump_host && entry.key == Field::Jump.name())));
        host.roster.extend(inherited(&template.roster));
    }
    let vars = Vec::from_iter(inherited(&template.vars)).into();
    let target = rule.target.clone().unwrap_or_default();
    add_targeted(
        Targeted {
            target,
            is_default: true,
            vars,
            origin: origin.clone(),
        },
        &hosts,
        fleet,
    );
    Ok(())
}

fn inherited(layers: &Layers) -> impl Iterator<Item = Entry> {
    layers.entries().iter().map(|entry| Entry {
        priority: INHERITED_PRIORITY,
        ..entry.clone()
    })
}

fn add_targeted(targeted: Targeted, hosts: &[usize], fleet: &mut Fleet) {
    for &host in hosts {
        fleet.hosts[host].targeted.push(fleet.targeted.len());
    }
    fleet.targeted.push(targeted);
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tfleet_model::fleet::testing::{group, host, layers, merge, origin};

    use super::*;

    /// `web1`, `web2` and `db1`, under these settings and targeted vars.
    fn fleet(settings: &str, targeted: &[(&str, i32, Value)]) -> Result<Fleet> {
        let mut fleet = merge(["web1", "web2", "db1"].map(|name| host(name, &[])).into(), Vec::new())?;
        for (target, priority, vars) in targeted {
            let vars = layers(vars.clone(), *priority);
            fleet.targeted.push(Targeted {
                is_default: false,
                target: (*target).to_owned(),
                vars,
                origin: origin(target),
            });
        }
        apply(&tfleet_base::toml::parse(settings)?, &Registry::built_in(), &mut fleet)?;
        Ok(fleet)
    }

    fn vars(fleet: &Fleet, name: &str) -> Value {
        Entry::to_map(fleet.vars(fleet.host(name).unwrap())).into()
    }

    #[test]
    fn the_narrower_target_wins_unless_the_wider_has_a_higher_priority() {
        let targeted = [
            ("*", 60, json!({"b": "all"})),
            ("web1", 50, json!({"a": "one", "b": "one"})),
            ("web*", 50, json!({"a": "webs"})),
        ];
        assert_eq!(
            vars(&fleet("", &targeted).unwrap(), "web1"),
            json!({"a": "one", "b": "all"})
        );
    }

    #[test]
    fn a_target_does_not_see_the_vars_of_another() {
        let targeted = [("*", 50, json!({"a": "x"})), ("I@a:x", 60, json!({"b": 1}))];
        assert_eq!(vars(&fleet("", &targeted).unwrap(), "db1"), json!({"a": "x"}));
    }

    #[test]
    fn declared_vars_beat_defaults_and_later_defaults_beat_earlier_ones() {
        let settings = "defaults = [{vars = {a = 1, b = 1}}, {target = 'db*', vars = {a = 2, b = 2}}]";
        let fleet = fleet(settings, &[("*", -9, json!({"b": 3}))]).unwrap();
        assert_eq!(vars(&fleet, "db1"), json!({"a": 2, "b": 3}));
        assert_eq!(vars(&fleet, "web1"), json!({"a": 1, "b": 3}));
    }

    #[test]
    fn a_jump_host_gets_every_default_but_the_jump_through_itself() {
        let fleet = fleet("defaults = [{jump = 'a, web1', user = 'me'}]", &[]).unwrap();
        assert_eq!(fleet.hosts["web1"].text(Field::Jump), None);
        assert_eq!(fleet.hosts["web1"].text(Field::User), Some("me"));
        assert_eq!(fleet.hosts["web2"].text(Field::Jump), Some("a, web1"));
    }

    #[test]
    fn a_group_may_use_an_earlier_one_but_not_a_later_one_or_itself() {
        assert_eq!(
            fleet("groups = {a = 'web*', b = 'not N@a'}", &[]).unwrap().groups["b"].members,
            [2]
        );
        assert!(fleet("groups = {b = 'not N@a', a = 'web*'}", &[]).is_err());
        assert!(fleet("groups = {a = 'N@a'}", &[]).is_err());
    }

    /// Past its first rules a fleet is matched through an index, which a group's vars must not leave stale.
    #[test]
    fn a_rule_sees_the_vars_that_earlier_rules_have_given_and_taken() {
        let hosts = Vec::from_iter((0..300).map(|number| host(&format!("web{number}"), &[])));
        let groups = vec![
            group(UNGROUPED, &[], json!({"tier": "loose"})),
            group("parent", &["first"], json!({"tier": "front", "ansible_user": "me"})),
        ];
        let mut fleet = merge(hosts, groups).unwrap();
        let mut settings: String = (0..20).map(|n| format!("groups.idle{n} = 'I@tier:front'\n")).collect();
        settings += "groups.none = 'I@tier:loose and db*'\ngroups.first = 'web1'\n";
        settings += "groups.front = 'I@tier:front'\ngroups.loose = 'I@tier:loose and L@web1,web2'";
        apply(
            &tfleet_base::toml::parse(&settings).unwrap(),
            &Registry::built_in(),
            &mut fleet,
        )
        .unwrap();

        assert_eq!(fleet.groups["front"].members, [1]);
        assert_eq!(fleet.groups["loose"].members, [2]);
        assert_eq!(fleet.groups[UNGROUPED].members.len(), 298);
        assert_eq!(fleet.group_names(&fleet.hosts[1]), ["first", "front", "parent"]);
        assert_eq!(fleet.hosts[1].text(Field::User), Some("me"));
    }
}
