//! Which of the shared AWS files count, and which profile in them.

use std::path::PathBuf;

use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};
use futures_util::FutureExt;
use serde_json::Value;
use tfleet_base::{env, json};

use super::BackendSettings;

pub struct AwsProfile {
    /// `None` for the default one.
    pub name: Option<String>,
    /// A profile in the backend's own settings beats keys in the environment. One in a variable does not.
    pub is_in_backend: bool,
    pub files: EnvConfigFiles,
    content: Option<aws_config::profile::ProfileSet>,
}

impl AwsProfile {
    pub fn new(settings: &BackendSettings) -> Self {
        let name = settings.text_or_env("profile", &["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let files = shared_files(settings);
        // It only reads files, so it is done at once. An error in them is reported when they are used.
        let (fs, env) = (Fs::real(), Env::real());
        let content = aws_config::profile::load(&fs, &env, &files, name.clone().map(Into::into)).now_or_never();
        Self {
            content: content.and_then(Result::ok),
            is_in_backend: settings.text("profile").is_some(),
            name,
            files,
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.content.as_ref()?.get(key)
    }
}

fn shared_files(settings: &BackendSettings) -> EnvConfigFiles {
    let config_files = paths(settings, "shared_config_files", "AWS_SHARED_CONFIG_FILE");
    let mut credentials_files = paths(settings, "shared_credentials_files", "AWS_SHARED_CREDENTIALS_FILE");
    if credentials_files.is_empty() {
        credentials_files.extend(settings.text("shared_credentials_file").map(|it| settings.path(&it)));
    }
    let mut builder = EnvConfigFiles::builder()
        .include_default_config_file(config_files.is_empty())
        .include_default_credentials_file(credentials_files.is_empty());
    for (kind, files) in [
        (EnvConfigFileKind::Config, config_files),
        (EnvConfigFileKind::Credentials, credentials_files),
    ] {
        // Terraform passes over a file that is not there, and the library needs at least one.
        builder = builder.with_contents(kind, "");
        for file in files.into_iter().filter(|file| file.exists()) {
            builder = builder.with_file(kind, file);
        }
    }
    builder.build()
}

/// Those of a setting, else that of a variable.
fn paths(settings: &BackendSettings, key: &str, variable: &str) -> Vec<PathBuf> {
    let listed = json::one_or_many(settings.value(key).unwrap_or(&Value::Null)).iter();
    let mut paths: Vec<String> = listed.filter_map(Value::as_str).map(str::to_owned).collect();
    paths.retain(|path| !path.is_empty());
    if paths.is_empty() {
        paths.extend(env::var(variable));
    }
    paths.iter().map(|path| settings.path(path)).collect()
}
