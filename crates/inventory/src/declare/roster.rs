//! salt-ssh's flat roster.

use std::sync::Arc;

use serde_json::{Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::wording::{LineColumn, printable};
use tfleet_base::yaml::python;
use tfleet_base::{bail, json};
use tfleet_model::fleet::{Declarations, Field, Origin};

use super::document;

const USUAL_FIELDS: [&str; 7] = ["host", "user", "port", "priv", "passwd", "sudo", "minion_opts"];
const JINJA_SIGNS: [&str; 3] = ["{{", "{%", "{#"];
const RENDER_IT: &str = "write the hosts out, or declare them in a fleet document";

/// A fleet document and an inventory have been ruled out. `id: address` is an entry too.
pub fn is_one(map: &Value) -> bool {
    let is_entry = |entry: &Value| match entry.as_str() {
        Some(address) => address.contains('.') && tfleet_model::fleet::check_address(address).is_ok(),
        None => USUAL_FIELDS.iter().any(|field| entry.get(field).is_some()),
    };
    json::members(map).any(|(_, entry)| is_entry(entry))
}

/// For a text that does not parse: a statement, or an expression outside quotes.
pub fn has_bare_jinja(text: &str) -> bool {
    text.lines()
        .any(|line| line.trim_start().starts_with("{%") || line.trim_start().starts_with("{{") || line.contains(": {{"))
}

pub fn read(text: &str, source: &Arc<str>) -> Result<Declarations> {
    refuse_templates(text).at(source)?;
    let roster = python::parse(text, python::Reader::Salt).at(source)?;
    if !roster.is_object() {
        bail!("{source}: a roster is a map of hosts"; "write `ID: {{host: ADDRESS}}` for each, or `{{}}` for none");
    }
    let mut declarations = Declarations::default();
    for (name, entry) in json::members(&roster) {
        let origin = Origin::new(source, printable(name).into_owned());
        declarations
            .hosts
            .push(document::host(name, as_document(entry).at(&origin)?, &origin)?);
    }
    Ok(declarations)
}

/// Salt renders a roster with Jinja first, even its comments, unless its first line names other renderers.
fn refuse_templates(text: &str) -> Result<()> {
    let renderers = text
        .lines()
        .next()
        .and_then(|line| line.strip_prefix("#!"))
        .unwrap_or("jinja|yaml");
    for renderer in renderers.split('|').map(str::trim) {
        if !["jinja", "yaml", "json"].contains(&renderer) {
            bail!("line 1: tfleet cannot run Salt's renderer `{renderer}`"; "{RENDER_IT}");
        }
    }
    match JINJA_SIGNS.iter().filter_map(|sign| text.find(sign)).min() {
        Some(at) if renderers.contains("jinja") => {
            bail!("line {}: tfleet cannot render Jinja in a roster", LineColumn::of(text, at).line; "{RENDER_IT}")
        }
        _ => Ok(()),
    }
}

fn as_document(entry: &Value) -> Result<Value> {
    let mut fields = match entry {
        Value::String(address) => json!({"host": address}),
        Value::Object(_) => entry.clone(),
        _ => bail!("the entry is neither an address nor a map"; "give it a `host`"),
    };
    if json::strings_in(entry).any(|text| text.starts_with("sdb://")) {
        bail!("tfleet cannot look up an `sdb://` value"; "{RENDER_IT}");
    }
    for name in Field::ALL.into_iter().filter_map(Field::roster_name) {
        if fields[name].is_number() {
            fields[name] = fields[name].to_string().into();
        }
    }
    let grains = fields.as_object_mut().and_then(|fields| fields.shift_remove("grains"));
    Ok(json!({"roster": fields, "facts": grains}))
}
