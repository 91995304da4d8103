//! How declarations merge.

use serde_json::{Value, json};

use super::testing::{group, host, layers, merge, origin};
use super::*;

fn with_vars(vars: Value, priority: i32) -> Host {
    Host {
        vars: layers(vars, priority),
        ..host("web", &[])
    }
}

fn with_connection(fields: Value, priority: i32) -> Host {
    Host {
        connection: layers(fields, priority),
        ..host("web", &[])
    }
}

fn vars_of_web(fleet: &Fleet) -> Value {
    Entry::to_map(fleet.vars(fleet.host("web").unwrap())).into()
}

fn refusal(merged: Result<Fleet>) -> String {
    merged.err().expect("it merged").message
}

#[test]
fn the_higher_priority_wins_whatever_the_order() {
    let fleet = merge(
        vec![
            with_vars(json!({"a": "high"}), 60),
            with_vars(json!({"a": "low", "b": 1}), 50),
        ],
        vec![],
    );
    assert_eq!(vars_of_web(&fleet.unwrap()), json!({"a": "high", "b": 1}));
}

#[test]
fn among_vars_of_one_priority_the_last_wins() {
    let fleet = merge(
        vec![with_vars(json!({"a": 1}), 50), with_vars(json!({"a": 2}), 50)],
        vec![],
    )
    .unwrap();
    assert_eq!(vars_of_web(&fleet), json!({"a": 2}));
    assert_eq!(fleet.var(&fleet.hosts[0], "a").unwrap().value, 2);
}

#[test]
fn two_addresses_of_one_priority_conflict() {
    let hosts = vec![
        with_connection(json!({"address": "a"}), 50),
        with_vars(json!({"ansible_host": "b"}), 50),
    ];
    let expected = "host `web` has two different values for address:\n  \
        \"a\" from test: priority 50\n  \"b\" from test: priority 50";
    assert_eq!(refusal(merge(hosts, vec![])), expected);
}

#[test]
fn a_higher_priority_settles_a_conflict_below_it() {
    let hosts = [("a", 50), ("b", 50), ("c", 60), ("c", 60)]
        .map(|(address, priority)| with_connection(json!({"address": address}), priority));
    assert_eq!(
        merge(hosts.into(), vec![]).unwrap().hosts[0].text(Field::Address),
        Some("c")
    );
}

#[test]
fn a_conflict_shows_neither_value_if_one_is_sensitive() {
    let mut marked = host("web", &[]);
    let entry = Entry::new("user", json!("one"), &origin("marked"), 50);
    marked.connection.push(Entry {
        sensitivity: Sensitivity::Marked,
        ..entry
    });
    let public = with_connection(json!({"user": "two"}), 50);
    for hosts in [vec![marked.clone(), public.clone()], vec![public, marked]] {
        let refusal = refusal(merge(hosts, vec![]));
        assert_eq!(refusal.matches("\n  (sensitive) from test").count(), 2, "{refusal}");
    }
}

#[test]
fn connection_fields_from_groups_never_conflict_and_lose_to_the_hosts_own() {
    let groups = || {
        vec![
            group("a", &[], json!({"ansible_user": "a"})),
            group("b", &[], json!({"ansible_user": "b"})),
        ]
    };
    let user = |hosts| {
        merge(hosts, groups()).unwrap().hosts[0]
            .text(Field::User)
            .map(str::to_owned)
    };
    assert_eq!(user(vec![host("web", &["b", "a"])]).unwrap(), "b");
    assert_eq!(
        user(vec![
            host("web", &["b", "a"]),
            with_connection(json!({"user": "own"}), -5)
        ])
        .unwrap(),
        "own"
    );
}

#[test]
fn a_childs_vars_beat_its_parents_and_the_hosts_beat_both() {
    let groups = vec![
        group(
            "z_parent",
            &["a_child"],
            json!({"a": "parent", "b": "parent", "c": "parent"}),
        ),
        group("a_child", &[], json!({"b": "child", "c": "child"})),
        group("all", &[], json!({"a": "all", "d": "all"})),
    ];
    let fleet = merge(
        vec![host("web", &["a_child"]), with_vars(json!({"c": "host"}), 0)],
        groups,
    )
    .unwrap();
    assert_eq!(
        vars_of_web(&fleet),
        json!({"a": "parent", "b": "child", "c": "host", "d": "all"})
    );
    assert_eq!(fleet.group_names(&fleet.hosts[0]), ["a_child", "z_parent"]);
}

#[test]
fn a_groups_priority_beats_the_order_of_names() {
    let groups = vec![
        group("a", &[], json!({"v": "a", "ansible_group_priority": "2"})),
        group("b", &[], json!({"v": "b"})),
    ];
    assert_eq!(
        vars_of_web(&merge(vec![host("web", &["a", "b"])], groups).unwrap())["v"],
        "a"
    );
}

#[test]
fn two_declarations_of_a_group_add_up() {
    let groups = vec![
        group("g", &["a"], json!({"one": 1})),
        group("g", &["b"], json!({"two": 2})),
    ];
    let fleet = merge(vec![host("web", &["b"])], groups).unwrap();
    assert_eq!(vars_of_web(&fleet), json!({"one": 1, "two": 2}));
}

#[test]
fn only_a_host_with_no_group_of_its_own_is_ungrouped() {
    let hosts = vec![host("web", &["all"]), host("db", &["ungrouped", "g"])];
    let fleet = merge(hosts, vec![group("ungrouped", &[], json!({}))]).unwrap();
    assert_eq!(fleet.groups["ungrouped"].members, [0]);
}

#[test]
fn a_cycle_of_groups_is_named_link_by_link() {
    let groups = vec![group("a", &["b"], json!({})), group("b", &["a"], json!({}))];
    assert_eq!(
        refusal(merge(vec![], groups)),
        "the groups form a cycle:\n  a holds b (test: a)\n  b holds a (test: b)"
    );
}

#[test]
fn groups_may_nest_as_deep_as_the_limit_and_no_deeper() {
    let chain = |depth| {
        (1..depth)
            .map(|n| group(&format!("g{n}"), &[&format!("g{}", n + 1)], json!({})))
            .collect()
    };
    assert!(merge(vec![], chain(limits::GROUP_DEPTH)).is_ok());
    assert!(refusal(merge(vec![], chain(limits::GROUP_DEPTH + 1))).starts_with("groups nest deeper"));
}

#[test]
fn a_discovered_machine_that_is_also_declared_is_reached_by_its_name() {
    let discovered = || Host {
        discovered: true,
        ..host("web", &[])
    };
    assert!(!merge(vec![discovered()], vec![]).unwrap().hosts[0].is_reachable());
    assert_eq!(
        merge(vec![discovered(), host("web", &[])], vec![]).unwrap().hosts[0]
            .destination()
            .unwrap(),
        "web"
    );
}

#[test]
fn one_export_may_be_declared_twice_but_not_differently() {
    let export = |tag: &str| Export {
        kind: "Host".into(),
        tags: vec![tag.into()],
        ..Export::default()
    };
    let merge = |exports| {
        Fleet::merge(vec![Declarations {
            exports,
            ..Declarations::default()
        }])
    };
    assert!(merge(vec![export("a"), export("a")]).is_ok());
    assert_eq!(
        refusal(merge(vec![export("a"), export("b")])),
        "Host[] is exported twice, by the fleet and by the fleet"
    );
}

#[test]
fn names_that_differ_only_after_sixteen_bytes_still_sort() {
    let names = ["0123456789abcdef-b", "0123456789abcdef", "0123456789abcdef-a", "1"];
    let fleet = merge(names.iter().map(|name| host(name, &[])).collect(), vec![]).unwrap();
    assert_eq!(super::names(&fleet.sorted()), [names[1], names[2], names[0], names[3]]);
}

#[test]
fn a_sensitive_value_is_masked_even_in_a_debug_print() {
    let entry = Entry {
        sensitivity: Sensitivity::Marked,
        ..Entry::new("pin", json!("1234"), &origin("a"), 50)
    };
    assert_eq!(format!("{entry:?}"), r#"pin = "(sensitive)" (test: a, priority 50)"#);
}

#[test]
fn a_login_from_a_marked_var_is_marked_and_one_from_a_sensitive_output_is_not() {
    let user_is_sensitive = |sensitivity| {
        let mut web = host("web", &[]);
        web.vars.push(Entry {
            sensitivity,
            ..Entry::new("ansible_user", json!("deploy"), &origin("a"), 50)
        });
        merge(vec![web], vec![]).unwrap().hosts[0]
            .field(Field::User)
            .unwrap()
            .is_sensitive()
    };
    assert!(user_is_sensitive(Sensitivity::Marked));
    assert!(!user_is_sensitive(Sensitivity::Possible));
}

#[test]
fn a_host_that_names_a_group_twice_is_in_it_once() {
    let fleet = merge(vec![host("web", &["a", "b", "a"]), host("db", &["b"])], vec![]).unwrap();
    assert_eq!(fleet.groups["a"].members, [0]);
    assert_eq!(fleet.groups["b"].members, [0, 1]);
}

#[test]
fn settling_again_changes_nothing() {
    let web = Host {
        vars: layers(json!({"ansible_user": "a"}), 50),
        ..host("web", &["g"])
    };
    let mut fleet = merge(vec![web], vec![]).unwrap();
    fleet.settle().unwrap();
    assert_eq!(fleet.groups["g"].members, [0]);
    assert_eq!(fleet.hosts[0].connection.entries().len(), 1);
}

#[test]
fn a_group_may_have_more_parents_than_the_limit_on_depth() {
    let mut groups = vec![group("child", &[], json!({}))];
    for number in 0..=limits::GROUP_DEPTH {
        groups.push(group(&format!("parent{number}"), &["child"], json!({})));
    }
    assert!(merge(vec![], groups).is_ok());
}

#[test]
fn all_cannot_be_a_child() {
    let refusal = refusal(merge(vec![], vec![group("g", &["all"], json!({}))]));
    assert_eq!(
        refusal,
        "test: g: `all` holds every group, so as a child of `g` it makes a cycle"
    );
}

#[test]
fn no_group_is_named_as_ansibles_own_key() {
    assert!(refusal(merge(vec![host("web", &["_meta"])], vec![])).starts_with("a group cannot be named `_meta`"));
}

#[test]
fn two_declarations_of_a_host_add_up_to_one_machine() {
    let declare = |key: &str, machine: [&str; 2]| Host {
        roster: layers(json!({key: 1}), 50),
        facts: layers(json!({key: 2}), 50),
        objects: machine.map(str::to_owned).into(),
        ..host("web", &[key])
    };
    let fleet = merge(vec![declare("a", ["z", "y"]), declare("b", ["z", "x"])], vec![]).unwrap();
    let web = &fleet.hosts[0];
    assert_eq!(
        json!([web.roster.to_map(), web.facts.to_map()]),
        json!([{"a": 1, "b": 1}, {"a": 2, "b": 2}])
    );
    assert_eq!(fleet.group_names(web), ["a", "b"]);
    assert_eq!(web.objects, ["x", "y", "z"]);
}

#[test]
fn a_name_that_no_tool_could_use_is_refused() {
    for name in ["", " ", "-a", "a\nb", " a", "a ", &"a".repeat(limits::NAME_BYTES + 1)] {
        assert!(check_name(name).is_err(), "{name:?}");
    }
    assert!(check_name(&"a".repeat(limits::NAME_BYTES)).is_ok() && check_name("Prod Bastion-1").is_ok());
}

#[test]
fn hosts_in_the_same_groups_get_the_same_vars() {
    let fleet = merge(
        vec![host("db", &["g"]), host("web", &["g"])],
        vec![group("g", &[], json!({"a": 1}))],
    );
    assert_eq!(vars_of_web(&fleet.unwrap()), json!({"a": 1}));
}

#[test]
fn all_is_weaker_than_a_group_whose_name_sorts_first() {
    let groups = vec![
        group("all", &[], json!({"v": "all"})),
        group("a", &[], json!({"v": "a"})),
    ];
    assert_eq!(
        vars_of_web(&merge(vec![host("web", &["a"])], groups).unwrap()),
        json!({"v": "a"})
    );
}

#[test]
fn one_nodegroup_may_be_declared_twice_but_not_differently() {
    let source = |target: &str| {
        let nodegroup = Nodegroup {
            members: Members::Target(target.into()),
            origin: origin(target),
        };
        Declarations {
            nodegroups: [("n".to_owned(), nodegroup)].into(),
            ..Declarations::default()
        }
    };
    assert!(Fleet::merge(vec![source("a"), source("a")]).is_ok());
    let refusal = refusal(Fleet::merge(vec![source("a"), source("b")]));
    assert_eq!(
        refusal,
        "nodegroup `n` has one meaning in test: a and another in test: b"
    );
}

#[test]
fn only_a_sensitive_value_is_masked_and_only_on_request() {
    let public = Entry::new("pin", json!(1), &origin("a"), 50);
    let marked = Entry {
        sensitivity: Sensitivity::Marked,
        ..public.clone()
    };
    let shown = json!([
        public.shown(Secrets::Masked),
        marked.shown(Secrets::Masked),
        marked.shown(Secrets::Shown)
    ]);
    assert_eq!(shown, json!([1, "(sensitive)", 1]));
}

#[test]
fn a_name_that_could_not_be_an_address_is_not_connected_to() {
    assert!(host("a; reboot", &[]).destination().is_err());
}

#[test]
fn a_host_is_reachable_if_it_is_declared_or_has_an_address() {
    assert!(host("web", &[]).is_reachable());
    assert!(
        Host {
            discovered: true,
            ..with_connection(json!({"address": "a"}), 50)
        }
        .is_reachable()
    );
}

#[test]
fn values_in_any_order_make_the_same_layers() {
    let entry = |key: &'static str, priority| Entry::new(key, json!(priority), &origin("a"), priority);
    let layers = Layers::from(vec![entry("b", 60), entry("a", 1), entry("b", 50)]);
    assert_eq!(json!(layers.to_map()), json!({"a": 1, "b": 60}));
}
