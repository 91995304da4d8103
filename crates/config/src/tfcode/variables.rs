//! The values of `var.*`.

use std::path::Path;

use hcl::eval::Context;
use serde_json::{Map, Value};
use tfleet_base::error::{Error, Result};
use tfleet_base::{env, json};

use super::{Assignment, Folder, encryption_blocks, file_names, module_files, read, read_code, single};

/// Weakest first: defaults, `TF_VAR_*`, `terraform.tfvars`, the `.auto.tfvars` files, and what Terraform is given.
pub fn variables(folder: &Folder) -> Result<Context<'static>> {
    let mut values = Map::new();
    let declared = declarations(&folder.dir)?;
    for (name, block) in &declared {
        values.extend(block.get("default").map(|default| (name.clone(), default.clone())));
    }
    values.extend(assigned(folder, &declared)?);
    let mut context = Context::new();
    context.declare_var("var", hcl::to_value(values).map_err(Error::from_cause)?);
    Ok(context)
}

/// Each `variable` block, by its name.
pub fn declarations(dir: &Path) -> Result<Map<String, Value>> {
    let mut blocks = Map::new();
    for file in module_files(dir)? {
        // A file that we cannot parse only leaves its variables unknown.
        let tree = read_code(&file).unwrap_or_default();
        blocks.extend(json::members(&tree["variable"]).map(|(name, block)| (name.clone(), single(block).clone())));
    }
    Ok(blocks)
}

/// All but the defaults.
pub fn assigned(folder: &Folder, declared: &Map<String, Value>) -> Result<Map<String, Value>> {
    let dir = &folder.dir;
    let mut values = Map::new();
    for name in declared.keys() {
        values.extend(env::var(&format!("TF_VAR_{name}")).map(|given| (name.clone(), given.into())));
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
    values.extend(assigned_by_arguments(folder)?);
    Ok(values)
}

/// What the var files and the command line assign. A `-var` is taken for text.
pub fn assigned_by_arguments(folder: &Folder) -> Result<Map<String, Value>> {
    let mut values = Map::new();
    for assignment in folder.assignments() {
        match assignment {
            Assignment::Value { name, text } => values.extend([(name, text.into())]),
            Assignment::File(file) => values.extend(read(&file)?.as_object().cloned().unwrap_or_default()),
        }
    }
    Ok(values)
}

/// A saved plan holds every variable but the ephemeral ones, and an encrypted one cannot be opened without its own.
/// `init` needs the `const` ones.
pub fn needs_variables_after_plan(dir: &Path) -> Result<bool> {
    if declarations(dir)?
        .values()
        .any(|block| block["ephemeral"] == true || block["const"] == true)
    {
        return Ok(true);
    }
    let blocks = encryption_blocks(dir, &Context::new())?;
    Ok(env::var("TF_ENCRYPTION").is_some() || !blocks.is_empty())
}

pub fn loads_by_itself(name: &str) -> bool {
    let name = name.trim_end_matches(".json");
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}
