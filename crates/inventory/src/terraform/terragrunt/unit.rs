//! Where a unit keeps its state. Terragrunt is asked once, and again when the unit's settings change.

use std::path::{Path, PathBuf};

use hcl::eval::Context;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_base::files::{Record, paths};
use tfleet_base::{digest, env, json};
use tfleet_config::tfcode::{BackendBlock, Folder};
use tfleet_config::{Project, tfcode};
use tfleet_process as process;
use tfleet_process::Job;

use super::{PROGRAM, Permit, TIME_TO_INITIALISE, inputs};

/// Keys of `remote_state.config` that tell Terragrunt how to make the bucket, and that it does not pass on.
const OWN_KEY_PREFIXES: [&str; 14] = [
    "skip_bucket_",
    "skip_accesslogging_",
    "accesslogging_",
    "bucket_sse_",
    "s3_bucket_tags",
    "dynamodb_table_tags",
    "disable_bucket_update",
    "disable_aws_client_checksums",
    "enable_lock_table_ssencryption",
    "enable_server_side_encryption",
    "enable_bucket_policy_only",
    "gcs_bucket_labels",
    "project",
    "location",
];
/// With one of these, Terragrunt logs in or finds its settings in a way of its own.
const OWN_WAYS: [&str; 4] = ["AUTH_PROVIDER_CMD", "IAM_ASSUME_ROLE", "IAM_ROLE", "CONFIG"];

pub struct Unit {
    dir: PathBuf,
    known: Known,
}

#[derive(Default, Deserialize, Serialize)]
struct Known {
    /// The fingerprint of the settings that the rest follows from.
    inputs: Option<String>,
    /// Whether Terragrunt could say what the settings are.
    is_rendered: bool,
    /// The type and the settings, unless the module's own code has them.
    backend: Option<(String, Value)>,
    /// What only Terragrunt can do to get at the state.
    obstacle: Option<String>,
    is_encrypted: bool,
    /// Whether `extra_arguments` has a `-var` or a `-var-file` as a word of its own.
    #[serde(default)]
    splits_variables: Option<bool>,
    download_dir: Option<PathBuf>,
    /// The copy of the code that it runs Terraform in.
    working_dir: Option<PathBuf>,
}

impl Record for Known {}

impl Unit {
    /// Offline, this runs no program and takes what is known.
    pub fn of(project: &Project, dir: &Path) -> Result<Self> {
        let name = format!(
            "units/{}.json",
            digest::fingerprint(paths::resolved(dir).display().to_string())
        );
        let mut unit = Self {
            dir: dir.to_owned(),
            known: Known::load(&project.private(&name)).unwrap_or_default(),
        };
        if project.flags().offline {
            return Ok(unit);
        }
        let inputs = inputs::fingerprint(dir);
        let is_outdated = inputs.is_none() || inputs != unit.known.inputs;
        if is_outdated {
            let cause = if inputs.is_some() {
                "are new or have changed"
            } else {
                "use run_cmd or a computed get_env"
            };
            log::debug!(
                "{}: asking Terragrunt, since the unit's settings {cause}",
                dir.display()
            );
            let rendered = unit.ask_for_settings()?;
            unit.known = rendered.map(|rendered| Known::of(&rendered)).unwrap_or_default();
            // A failure may pass, so it is not remembered.
            unit.known.inputs = inputs.filter(|_| unit.known.is_rendered);
        }
        let has_new_copy = unit.known.working_dir.is_none() && unit.download_dir().exists();
        if has_new_copy {
            unit.known.working_dir = unit.ask_for_info("working_dir", "WorkingDir")?.map(PathBuf::from);
        }
        if (is_outdated || has_new_copy)
            && let Err(error) = project
                .private_for_writing(&name)
                .and_then(|path| unit.known.save(&path))
        {
            log::debug!("Terragrunt will be asked again: {error}");
        }
        Ok(unit)
    }

    /// Terragrunt starts its copy from the unit's own files.
    pub fn working_folder(&self) -> Folder {
        let copy = self.known.working_dir.as_ref().filter(|dir| dir.is_dir());
        Folder::plain(copy.unwrap_or(&self.dir))
    }

    pub fn is_initialised(&self) -> bool {
        self.working_folder().data_dir.exists()
    }

    pub fn is_encrypted(&self) -> bool {
        self.known.is_encrypted
    }

    /// The backend, or else why only Terragrunt can read the state.
    pub fn backend(&self) -> Result<Result<BackendBlock, String>> {
        let is_set = |name: &&str| env::first(&[&format!("TG_{name}"), &format!("TERRAGRUNT_{name}")]).is_some();
        if let Some(name) = OWN_WAYS.into_iter().find(is_set) {
            return Ok(Err(format!("it is given TG_{name}")));
        }
        if let Some(obstacle) = &self.known.obstacle {
            return Ok(Err(obstacle.clone()));
        }
        let working = self.working_folder();
        Ok(match &self.known.backend {
            Some((kind, config)) => Ok(BackendBlock::new(kind, config, Some(&working.dir))),
            None if !self.known.is_rendered => Err("it did not render the unit's settings".to_owned()),
            None if working.dir == self.dir => Err("the backend is in the module".to_owned()),
            None => Ok(BackendBlock::of_folder(&working)?),
        })
    }

    fn download_dir(&self) -> PathBuf {
        let named = env::first(&["TG_DOWNLOAD_DIR", "TERRAGRUNT_DOWNLOAD"]).map(PathBuf::from);
        let named = named.or_else(|| self.known.download_dir.clone());
        self.dir
            .join(named.as_deref().unwrap_or(Path::new(".terragrunt-cache")))
    }

    /// True where Terragrunt could not say.
    pub fn may_split_variables(&self) -> bool {
        self.known.splits_variables != Some(false)
    }

    /// Terraform or OpenTofu, as Terragrunt names it.
    pub fn ask_for_program(&self) -> Result<Option<String>> {
        self.ask_for_info("terraform_binary", "TerraformBinary")
    }

    fn ask_for_settings(&self) -> Result<Option<Value>> {
        if super::has_run_command(Path::new(PROGRAM))? {
            self.ask(&["render", "--format", "json"])
        } else {
            self.ask(&["render-json", "--terragrunt-json-out", "/dev/stdout"])
        }
    }

    fn ask_for_info(&self, key: &str, older_key: &str) -> Result<Option<String>> {
        let (command, key) = if super::has_run_command(Path::new(PROGRAM))? {
            (["info", "print"].as_slice(), key)
        } else {
            (["terragrunt-info"].as_slice(), older_key)
        };
        Ok(self
            .ask(command)?
            .and_then(|info| info[key].as_str().map(str::to_owned)))
    }

    /// `None` if it gives no answer. The `state pull` that then follows says why.
    fn ask(&self, arguments: &[&str]) -> Result<Option<Value>> {
        let mut command = super::command(Path::new(PROGRAM))?;
        command.args(arguments).current_dir(&self.dir);
        let _turn = Permit::wait();
        let finished = Job::new(command).timeout(TIME_TO_INITIALISE).run()?;
        process::stop_if_interrupted()?;
        let printed = String::from_utf8_lossy(&finished.stdout);
        // What `run_cmd` printed comes first.
        let start = printed.rfind("\n{").unwrap_or(0);
        Ok(json::parse(&printed[start..])
            .ok()
            .filter(|it: &Value| finished.success() && it.is_object()))
    }
}

impl Known {
    fn of(rendered: &Value) -> Self {
        let text = |key: &str| rendered[key].as_str().filter(|text| !text.is_empty());
        let remote_state = &rendered["remote_state"];
        let mut known = Self {
            is_rendered: true,
            splits_variables: Some(
                json::members(&rendered["terraform"]["extra_arguments"]).any(|(_, it)| splits_variables(it)),
            ),
            backend: of_remote_state(remote_state).or_else(|| generated_backend(rendered)),
            is_encrypted: !remote_state["encryption"].is_null()
                || generated_code(rendered).any(|code| code.contains("encryption")),
            download_dir: text("download_dir").map(PathBuf::from),
            ..Self::default()
        };
        let changes_backend = |extra: &Value| {
            let sets_variables = json::members(&extra["env_vars"]).any(|(name, _)| !name.starts_with("TF_VAR_"));
            sets_variables || extra["arguments"].to_string().contains("backend-config")
        };
        if text("iam_role").is_some() {
            known.obstacle = Some("it assumes an `iam_role`".to_owned());
        } else if json::members(&rendered["terraform"]["extra_arguments"]).any(|(_, it)| changes_backend(it)) {
            known.obstacle = Some("`extra_arguments` may change the backend or its login".to_owned());
        }
        known
    }
}

fn splits_variables(extra_arguments: &Value) -> bool {
    json::items(&extra_arguments["arguments"])
        .iter()
        .any(|word| word == "-var" || word == "-var-file")
}

fn of_remote_state(remote_state: &Value) -> Option<(String, Value)> {
    let kind = remote_state["backend"].as_str()?;
    let is_passed_on = |(key, _): &(&String, &Value)| !OWN_KEY_PREFIXES.iter().any(|own| key.starts_with(own));
    let config = json::members(&remote_state["config"]).filter(is_passed_on);
    Some((
        kind.to_owned(),
        config.map(|(key, value)| (key, value.clone())).collect(),
    ))
}

fn generated_code(rendered: &Value) -> impl Iterator<Item = &str> {
    let blocks = json::members(&rendered["generate"]).map(|(_, block)| block);
    blocks
        .filter(|block| block["disable"] != true)
        .filter_map(|block| block["contents"].as_str())
}

fn generated_backend(rendered: &Value) -> Option<(String, Value)> {
    for code in generated_code(rendered) {
        let tree = tfcode::parse(code, &Context::new()).unwrap_or(json!({}));
        let terraform = tfcode::single(&tree["terraform"]);
        if let Some(config) = terraform.get("cloud") {
            return Some(("cloud".to_owned(), config.clone()));
        }
        if let Some((kind, config)) = json::members(tfcode::single(&terraform["backend"])).next() {
            return Some((kind.clone(), config.clone()));
        }
    }
    None
}
