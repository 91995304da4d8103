//! The options of `terraform_state` that name and group machines and give them vars, as settings of discovery.

use serde_json::{Value, json};
use tfleet_base::json;
use tfleet_base::secret::is_named_like_a_secret;

use super::Carrier;

/// Only a discovered machine has this fact.
const DISCOVERED: &str = "G@resource:*";

impl Carrier<'_> {
    pub(super) fn machines(&mut self, config: &Value) {
        self.adoption.settings["discovery"]["always"] = json!(true);
        self.lose(
            "each attribute of a machine as a var",
            "name those that you use in `vars` under [discovery]",
        );
        if config["search_child_modules"] != true {
            self.lose(
                "leaving out the machines of child modules",
                "they are hosts too, in the groups `module_NAME`",
            );
        }
        if config.get("hostnames").is_none() {
            self.lose(
                "the names TYPE_NAME",
                "a host has its machine's own name, and is in a group NAME",
            );
        }
    }

    pub(super) fn names(&mut self, preferences: &Value) {
        let mut paths = Vec::new();
        for preference in json::items(preferences) {
            let plain = preference
                .as_str()
                .or(preference["name"].as_str().filter(|_| preference["prefix"].is_null()));
            match plain
                .map(|name| name.replacen("tag:", "tags.", 1))
                .filter(|path| is_path(path))
            {
                Some(path) => paths.push(path),
                None => self.lose(
                    format_args!("the host name {preference}"),
                    "write it as a template in `name` under [discovery]",
                ),
            }
        }
        if !paths.is_empty() {
            self.adoption.settings["discovery"]["name"] = json!(paths.join(" | "));
        }
    }

    pub(super) fn composed(&mut self, var: &str, expression: &str) {
        let kind = |attribute: &str| match attribute.trim() {
            "public_ip" | "public_ip_address" | "network_interface[0].access_config[0].nat_ip" => Some("public"),
            "private_ip" | "private_ip_address" | "network_interface[0].network_ip" => Some("private"),
            _ => None,
        };
        let order: Option<Vec<&str>> = expression.split(" or ").map(kind).collect();
        let constant = quoted(expression)
            .map(Value::from)
            .or_else(|| expression.parse::<u32>().ok().map(Value::from));
        match (var, order, constant) {
            ("ansible_host", Some(order), _) => self.adoption.settings["discovery"]["address"] = json!(order),
            (_, _, Some(_)) if is_named_like_a_secret(var) => {
                self.lose(
                    format_args!("the secret `{var}`"),
                    "keep it in a vault under group_vars",
                );
            }
            (_, _, Some(constant)) => {
                let defaults = &mut self.adoption.settings["defaults"];
                if defaults.is_null() {
                    *defaults = json!([{"target": DISCOVERED}]);
                }
                defaults[0]["vars"][var] = constant;
            }
            _ if let Some(path) = path_of(expression).filter(|_| var != "ansible_host") => {
                self.adoption.settings["discovery"]["vars"][var] = path.into();
            }
            _ => self.lose(
                format_args!("the composed var `{var}`"),
                "set it in group_vars, from `tfleet_facts`",
            ),
        }
    }

    /// A condition that one attribute has one value.
    pub(super) fn group(&mut self, name: &str, condition: &str) {
        let target = condition.split_once("==").and_then(|(attribute, value)| {
            let value = quoted(value).filter(|value| is_path(value))?;
            Some(format!("G@{}:{value}", self.fact_for(&path_of(attribute)?)))
        });
        match target {
            Some(target) => self.adoption.settings["groups"][name] = json!(target),
            None => self.lose(format_args!("the group `{name}`"), "give it a target under [groups]"),
        }
    }

    pub(super) fn keyed_group(&mut self, entry: &Value) {
        let what = format!("the groups keyed by {}", entry["key"]);
        let key = entry["key"].as_str().unwrap_or_default();
        let prefix = entry["prefix"].as_str().unwrap_or_default();
        let separator = entry["separator"].as_str().unwrap_or("_");
        let (expression, split) = match key.strip_suffix(')').and_then(|call| call.split_once(".split(")) {
            Some((expression, argument)) if quoted(argument).is_some() => (expression, quoted(argument)),
            _ => (key, None),
        };
        let Some(path) = path_of(expression) else {
            return self.lose(
                what,
                "copy the value with `facts` under [discovery], and add [[keyed_groups]]",
            );
        };
        // Ansible puts the separator first where there is no prefix.
        if separator != if prefix.is_empty() { "" } else { "_" } {
            self.lose(
                format_args!("the names of {what}"),
                "each is PREFIX_VALUE, or the value alone",
            );
        }
        for (option, _) in json::members(entry).filter(|(it, _)| !["key", "prefix", "separator"].contains(&it.as_str()))
        {
            self.lose(format_args!("`{option}` of {what}"), "[[keyed_groups]] has no such key");
        }
        // Discovery makes these anyway.
        if path == "tags" && prefix == "tag" {
            return;
        }
        let mut rule = json!({"fact": self.fact_for(&path)});
        for (key, text) in [("prefix", Some(prefix)), ("split", split)] {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                rule[key] = text.into();
            }
        }
        let rules = &mut self.adoption.settings["keyed_groups"];
        *rules = json::items(rules).iter().cloned().chain([rule]).collect();
    }

    /// The fact that holds an attribute. One that discovery does not give is added.
    fn fact_for(&mut self, path: &str) -> String {
        match path.split_once('.').unwrap_or((path, "")) {
            ("tags" | "labels", "") => "tags".to_owned(),
            ("tags" | "labels", tag) => format!("tags:{tag}"),
            ("availability_zone" | "zone", "") => "zone".to_owned(),
            ("instance_type" | "machine_type" | "size", "") => "size".to_owned(),
            ("instance_state" | "current_status", "") => "state".to_owned(),
            ("ami", "") => "image".to_owned(),
            _ => {
                let name = path.replace(['.', '-'], "_");
                self.adoption.settings["discovery"]["facts"][&name] = path.into();
                name
            }
        }
    }
}

/// The path of a Jinja expression that only leads to an attribute, such as `tags['Role']` or `disks[0].size`.
fn path_of(expression: &str) -> Option<String> {
    let mut steps = expression.trim().split('[');
    let mut path = steps.next()?.to_owned();
    for step in steps {
        let (index, after) = step.split_once(']')?;
        let index = quoted(index).or(index.parse::<usize>().is_ok().then_some(index))?;
        path += &format!(".{index}{after}");
    }
    let is_constant = ["true", "false", "none"].contains(&path.to_lowercase().as_str());
    (is_path(&path) && path.starts_with(char::is_alphabetic) && !is_constant).then_some(path)
}

fn is_path(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

/// The text of a Jinja expression that is one string.
fn quoted(expression: &str) -> Option<&str> {
    let inside = |quote: char| expression.trim().strip_prefix(quote)?.strip_suffix(quote);
    inside('\'')
        .or_else(|| inside('"'))
        .filter(|text| !text.contains(['\'', '"', '\\']))
}
