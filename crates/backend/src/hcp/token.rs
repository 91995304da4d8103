//! Finds the token for a host as Terraform and OpenTofu do.

use secrecy::SecretString;
use serde_json::Value;
use tfleet_base::{env, json};
use tfleet_config::tfcode::single;
use url::{Position, Url};

use crate::BackendSettings;
use crate::client::Unsupported;

const VARIABLE_PREFIX: &str = "TF_TOKEN_";

pub fn find(settings: &BackendSettings, host: &str, cli_config: &Value) -> Result<SecretString, Unsupported> {
    let names = env::all().map(|(name, _)| name);
    let variables: Vec<String> = names.filter(|name| is_variable_for(name, host)).collect();
    if let Some(token) = settings.credential("token", &Vec::from_iter(variables.iter().rev().map(String::as_str))) {
        return Ok(token);
    }
    match block_for(host, &cli_config["credentials"])["token"].as_str() {
        Some(token) => Ok(settings.note_credential(token, "Terraform's CLI config, as from `terraform login`")),
        None => Err(Unsupported::new(format!(
            "there is no token for {host}, from `terraform login` or {VARIABLE_PREFIX}{}",
            host.replace('.', "_").replace('-', "__")
        ))),
    }
}

/// The last of the CLI config's blocks of one kind that is labelled with the host.
pub fn block_for<'a>(host: &str, blocks: &'a Value) -> &'a Value {
    let own = json::members(blocks).filter(|(label, _)| is_same_host(label, host));
    own.last().map_or(&Value::Null, |(_, block)| single(block))
}

fn is_variable_for(name: &str, host: &str) -> bool {
    let named = name.strip_prefix(VARIABLE_PREFIX);
    named.is_some_and(|named| is_same_host(&named.replace("__", "-").replace('_', "."), host))
}

/// Letter case, punycode and the port 443 make no difference.
fn is_same_host(a: &str, b: &str) -> bool {
    let normal = |host: &str| {
        let url = Url::parse(&format!("https://{host}")).ok()?;
        Some(url[Position::BeforeHost..Position::AfterPort].to_owned())
    };
    normal(a).is_some_and(|a| Some(a) == normal(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_names_its_host_in_any_case_and_spelling() {
        for (name, host) in [
            ("TF_TOKEN_APP_TERRAFORM_IO", "app.terraform.io"),
            ("TF_TOKEN_my__tfe_example", "My-TFE.example:443"),
            ("TF_TOKEN_my-tfe.example", "my-tfe.example"),
            ("TF_TOKEN_xn____caf__dma_fr", "café.fr"),
        ] {
            assert!(is_variable_for(name, host), "{name}");
        }
        assert!(!is_variable_for("tf_token_tfe_example", "tfe.example"));
        assert!(!is_variable_for("TF_TOKEN_tfe_example", "tfe.example:8443"));
    }
}
