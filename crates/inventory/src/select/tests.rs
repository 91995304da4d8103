//! The edges of each kind of target, on one small fleet.

use serde_json::json;
use tfleet_model::fleet;
use tfleet_model::fleet::testing::{group, host, layers, merge};

use super::*;

fn fleet() -> Fleet {
    let with_facts = |name, groups, facts| {
        let mut host = host(name, groups);
        host.facts = layers(facts, 50);
        host
    };
    let hosts = vec![
        with_facts(
            "web2",
            &["web"],
            json!({"os": "Debian", "nics": [{"mac": "52:54:00"}], "ipv4": ["10.0.0.2"]}),
        ),
        with_facts("web1", &["web", "canary"], json!({"os": "Rocky", "roles": ["a", "b"]})),
        with_facts("db1", &["db"], json!({"os": "Debian", "ipv4": "10.0.1.1"})),
        host("canary", &[]),
    ];
    merge(hosts, vec![group("prod", &["web", "db"], json!({}))]).unwrap()
}

fn evaluate(matcher: &str, expression: &str) -> Result<String> {
    let fleet = fleet();
    let matched = Registry::built_in().evaluate(&fleet, Target::new(matcher, expression))?;
    Ok(fleet::names(&matched.sorted(&fleet)).join(" "))
}

fn compound(expression: &str) -> String {
    evaluate("compound", expression).unwrap()
}

fn pattern(expression: &str) -> String {
    evaluate("pattern", expression).unwrap()
}

#[test]
fn and_binds_tighter_than_or() {
    assert_eq!(compound("db1 or web* and G@os:Rocky"), "db1 web1");
    assert_eq!(compound("(db1 or web*) and G@os:Rocky"), "web1");
}

#[test]
fn not_after_a_term_means_and_not() {
    assert_eq!(compound("web* not web1"), "web2");
}

#[test]
fn a_regex_keeps_its_own_brackets() {
    assert_eq!(compound("(E@(db|can))"), "canary db1");
}

#[test]
fn an_error_points_at_its_word() {
    let error = evaluate("compound", "web* AND db1").unwrap_err();
    assert_eq!(
        error.message,
        "an operator is missing before `AND`\n  web* AND db1\n       ^^^"
    );
}

#[test]
fn a_bad_term_shows_even_where_no_host_is_left_to_try_it_on() {
    assert!(evaluate("compound", "nothing and E@(").is_err());
}

#[test]
fn a_fact_is_matched_in_any_case_in_a_list_and_under_another_delimiter() {
    assert_eq!(compound("G@os:debian"), "db1 web2");
    assert_eq!(compound("G@roles:b and G@roles:-2:a"), "web1");
    assert_eq!(compound("G|@nics|mac|52:54:*"), "web2");
}

#[test]
fn a_subnet_takes_a_length_or_a_mask_and_no_host_bits() {
    assert_eq!(compound("S@10.0.0.0/24"), "web2");
    assert_eq!(compound("S@10.0.0.0/255.255.0.0"), "db1 web2");
    assert_eq!(
        evaluate("ipcidr", "10.0.0.1/24").unwrap_err().hint.unwrap(),
        "did you mean 10.0.0.0/24?"
    );
}

#[test]
fn an_unknown_group_is_an_error_when_typed_and_empty_in_a_rule() {
    assert!(evaluate("nodegroup", "cache").is_err());
    let matched = Registry::built_in()
        .evaluate_rule(&fleet(), Target::guess("N@cache"))
        .unwrap();
    assert!(matched.is_empty());
    assert_eq!(matched.absent_groups, ["cache"]);
}

#[test]
fn a_pattern_takes_hosts_away_whatever_the_order_of_its_terms() {
    assert_eq!(pattern("!web1:prod:&web"), "web2");
    assert_eq!(pattern("!prod"), "canary");
}

#[test]
fn a_subscript_counts_in_the_order_of_declaration() {
    assert_eq!(pattern("web[0]"), "web2");
    assert_eq!(pattern("prod[-1]"), "db1");
    assert_eq!(pattern("prod[1:]"), "db1 web1");
}

#[test]
fn in_a_pattern_a_host_hides_the_group_of_its_name() {
    assert_eq!(pattern("canary"), "canary");
    assert_eq!(pattern("canar*"), "canary web1");
}
