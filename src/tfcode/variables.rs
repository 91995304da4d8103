//! The values of `var.*` that need no command line.

use std::path::Path;

use hcl::eval::Context;
use serde_json::{Map, Value};

use super::{file_names, module_files, read};
use crate::base::error::{Error, Result};
use crate::base::{env, json};

/// Weakest first: defaults, `TF_VAR_*`, `terraform.tfvars`, and the `.auto.tfvars` files.
pub fn variables(dir: &Path) -> Result<Context<'static>> {
    let mut values = Map::new();
    for file in module_files(dir)? {
        // A file that we cannot parse only leaves its variables unknown.
        let tree = read(&file).unwrap_or_default();
        for (name, block) in json::members(&tree["variable"]) {
            if let Some(given) = env::var(&format!("TF_VAR_{name}")) {
                values.insert(name.clone(), given.into());
            } else if let Some(default) = block.get("default") {
                values.insert(name.clone(), default.clone());
            }
        }
    }
    let mut names = file_names(dir)?;
    names.retain(|name| loads_by_itself(name));
    names.sort_by_key(|name| name.contains(".auto."));
    for name in names {
        if let Value::Object(assigned) = read(&dir.join(&name))? {
            log::trace!("{name} sets variables, and wins over TF_VAR_*");
            values.extend(assigned);
        }
    }
    let mut context = Context::new();
    context.declare_var("var", hcl::to_value(values).map_err(Error::from_cause)?);
    Ok(context)
}

fn loads_by_itself(name: &str) -> bool {
    let name = name.trim_end_matches(".json");
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}
