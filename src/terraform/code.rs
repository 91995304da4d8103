//! What tfleet reads from Terraform's own files without running it: the `terraform` blocks and the CLI config.
//!
//! HCL becomes the tree of its JSON form, in which an expression that we cannot evaluate is text like `${var.x}`.

use std::path::{Path, PathBuf};

use hcl::eval::{Context, Evaluate};
use hcl::expr::{Expression, ObjectKey, TraversalOperator};
use hcl::template::{Element, Template};
use serde_json::{Map, Value, json};

use crate::base::error::{At, Result, error};
use crate::base::json::merge;
use crate::base::{env, files, json, limits};

const EXTENSIONS: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];
/// No block of Terraform's has more, and each one would nest the tree deeper.
const MOST_LABELS: usize = 2;

/// A module's files, in the order that Terraform merges them.
pub fn files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in fs_err::read_dir(dir)? {
        names.extend(entry?.file_name().into_string());
    }
    names.retain(|name| !name.starts_with('.') && EXTENSIONS.iter().any(|extension| name.ends_with(extension)));
    // OpenTofu reads `x.tofu` instead of `x.tf`.
    let shadowed: Vec<String> =
        names.iter().filter(|n| n.contains(".tofu")).map(|n| n.replace(".tofu", ".tf")).collect();
    names.retain(|name| !shadowed.contains(name));
    names.sort_by_key(|name| (name.starts_with("override.") || name.contains("_override."), name.clone()));
    Ok(names.into_iter().map(|name| dir.join(name)).collect())
}

/// The content of the `terraform` blocks, from the files that open one of the blocks in `wanted`.
pub fn terraform_blocks(dir: &Path, wanted: &[&str], variables: &Context) -> Result<Vec<Value>> {
    let mut blocks = Vec::new();
    for file in files(dir)? {
        let source = files::read_text(&file, limits::CONFIG_BYTES)?;
        let opens = |word: &&str| {
            let follows = |(at, _)| {
                source[at + word.len()..].trim_start_matches(['"', ' ', '\t']).starts_with(|c| c != '_' && c != '.')
            };
            source
                .match_indices(word)
                .filter(|(at, _)| source[..*at].ends_with([' ', '\t', '\n', '{', '"']))
                .any(follows)
        };
        if source.contains("terraform") && wanted.iter().any(opens) {
            blocks.extend(parse(&source, variables).at(file.display())?.get("terraform").map(single).cloned());
        }
    }
    Ok(blocks)
}

/// Reads one file, in which no variable has a value.
pub fn read(file: &Path) -> Result<Value> {
    parse(&files::read_text(file, limits::CONFIG_BYTES)?, &Context::new()).at(file.display())
}

/// Reads HCL or its JSON form.
pub fn parse(source: &str, variables: &Context) -> Result<Value> {
    if source.trim_start().starts_with('{') {
        return json::parse(source);
    }
    Ok(tree(parse_hcl(source)?.into(), variables))
}

/// An error gives the line but does not quote it, since it may hold a password.
pub fn parse_hcl(source: &str) -> Result<hcl_edit::structure::Body> {
    hcl_edit::parser::parse_body(source).map_err(|fault| {
        let at = fault.location();
        error!("line {} column {}: invalid HCL: {}", at.line(), at.column(), fault.message();
            "`terraform validate` says more")
    })
}

fn tree(body: hcl::Body, variables: &Context) -> Value {
    let mut merged = Value::Object(Map::new());
    for structure in body {
        let part = match structure {
            hcl::Structure::Attribute(hcl::Attribute { key, expr }) => json!({key.as_str(): evaluate(expr, variables)}),
            hcl::Structure::Block(block) => {
                let labels = block.labels.iter().take(MOST_LABELS).map(hcl::BlockLabel::as_str);
                let keys = labels.rev().chain([block.identifier.as_str()]);
                keys.fold(tree(block.body, variables), |inner, key| Value::from_iter([(key, inner)]))
            }
        };
        merge(&mut merged, part);
    }
    merged
}

fn evaluate(expression: Expression, variables: &Context) -> Value {
    let value = is_plain(&expression).then(|| expression.evaluate(variables).ok()).flatten();
    serde_json::to_value(value.unwrap_or_else(|| expression.into())).unwrap_or_default()
}

/// Literals and references, which is all that we need. The library's arithmetic panics on `1 / 0`.
fn is_plain(expression: &Expression) -> bool {
    match expression {
        Expression::Null
        | Expression::Bool(_)
        | Expression::Number(_)
        | Expression::String(_)
        | Expression::Variable(_) => true,
        Expression::Array(items) => items.iter().all(is_plain),
        Expression::Object(pairs) => pairs
            .iter()
            .all(|(key, value)| is_plain(value) && !matches!(key, ObjectKey::Expression(key) if !is_plain(key))),
        Expression::Traversal(path) => {
            is_plain(&path.expr) && path.operators.iter().all(|step| matches!(step, TraversalOperator::GetAttr(_)))
        }
        Expression::TemplateExpr(template) => Template::from_expr(template).is_ok_and(|template| {
            template.elements().iter().all(|element| match element {
                Element::Literal(_) => true,
                Element::Interpolation(inner) => is_plain(&inner.expr),
                Element::Directive(_) => false,
            })
        }),
        _ => false,
    }
}

/// A block, which the JSON form and old releases may wrap in a list.
pub fn single(block: &Value) -> &Value {
    block.as_array().and_then(|list| list.first()).unwrap_or(block)
}

pub fn is_literal(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.contains("${"),
        Value::Array(list) => list.iter().all(is_literal),
        Value::Object(map) => map.values().all(is_literal),
        _ => true,
    }
}

/// The values of `var.*` that need no command line: defaults, `TF_VAR_*`, then the files that load by themselves.
pub fn variables(dir: &Path) -> Result<Context<'static>> {
    let mut values = Map::new();
    for file in files(dir)? {
        // A file that we cannot parse only leaves its variables unknown.
        for (name, block) in read(&file).unwrap_or_default()["variable"].as_object().into_iter().flatten() {
            let given = env::var(&format!("TF_VAR_{name}")).map(Value::from);
            values.extend(given.or_else(|| block.get("default").cloned()).map(|value| (name.clone(), value)));
        }
    }
    let mut names: Vec<String> =
        fs_err::read_dir(dir)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    names.sort_by_key(|name| (name.contains(".auto."), name.clone()));
    let loads_itself = |name: &str| name == "terraform.tfvars" || name.ends_with(".auto.tfvars");
    for name in names.iter().filter(|name| loads_itself(name.trim_end_matches(".json"))) {
        values.extend(read(&dir.join(name))?.as_object().cloned().into_iter().flatten());
    }
    let mut context = Context::new();
    context.declare_var("var", hcl::to_value(values).map_err(|fault| error!("{fault}"))?);
    Ok(context)
}

/// `.terraform`, or what `TF_DATA_DIR` names.
pub fn data_dir(dir: &Path) -> PathBuf {
    dir.join(env::var("TF_DATA_DIR").as_deref().unwrap_or(".terraform"))
}

/// The workspace that `workspace select` chose, if any.
pub fn selected_workspace(dir: &Path) -> Result<Option<String>> {
    let file = data_dir(dir).join("environment");
    if !file.exists() {
        return Ok(None);
    }
    let name = files::read_text(&file, limits::CONFIG_BYTES)?.trim().to_owned();
    Ok(Some(name).filter(|name| !name.is_empty()))
}

/// The user's CLI configuration, with the tokens of `terraform login`.
pub fn cli_config() -> Result<Value> {
    let home = std::env::home_dir().unwrap_or_default();
    let named = env::var("TF_CLI_CONFIG_FILE").map(PathBuf::from);
    let main = named
        .or_else(|| [".terraformrc", ".tofurc"].map(|name| home.join(name)).into_iter().find(|file| file.exists()));
    let logins = [".config/opentofu", ".terraform.d"].map(|dir| home.join(dir).join("credentials.tfrc.json"));
    let mut config = json!({});
    for file in logins.into_iter().chain(main).filter(|file| file.is_file()) {
        merge(&mut config, read(&file)?);
    }
    Ok(config)
}
