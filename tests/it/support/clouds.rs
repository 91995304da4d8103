//! The clouds' real providers.

use super::{Sandbox, tool};

/// Those that have machines, and that conda-forge has.
pub const CLOUD_PROVIDERS: [&str; 7] = ["aws", "azurerm", "digitalocean", "docker", "google", "oci", "openstack"];

impl Sandbox {
    /// Terraform runs the providers where they are, since `init` would hash gigabytes.
    pub fn use_cloud_providers(&self) -> &Self {
        let mut overrides = String::new();
        for name in CLOUD_PROVIDERS {
            let files = walkdir::WalkDir::new(tool("clouds")).into_iter().flatten();
            let is_program = |file: &str| file.starts_with(&format!("terraform-provider-{name}_v"));
            let mut programs =
                files.filter(|it| it.file_type().is_file() && is_program(&it.file_name().to_string_lossy()));
            let program = programs.next().unwrap_or_else(|| panic!("{name} is missing"));
            overrides += &format!("\"hashicorp/{name}\" = {:?}\n", program.path().parent().unwrap());
        }
        let config = format!(
            "provider_installation {{\n dev_overrides {{\n {overrides} }}\n filesystem_mirror {{ path = \"/none\" }}\n}}"
        );
        self.write("../home/.terraformrc", config)
    }
}
