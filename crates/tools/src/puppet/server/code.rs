//! The project's Puppet code, as the environment that goes to a server.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use tfleet_base::error::Result;
use tfleet_base::{bail, digest, env, files, limits};
use tfleet_config::Project;

use crate::enrollment::File;
use crate::puppet::{code, wiring};
use crate::tool::Code;

const SETTINGS: &str = "environment.conf";
/// Holds the folders of `modulepath` under `[puppet]`, wherever they are here.
const FURTHER_MODULES: &str = "tfleet-modules";

/// It is empty for a project that leaves the code to its server.
#[derive(Default)]
pub struct ProjectCode {
    pub files: BTreeMap<String, File>,
    pub digest: String,
}

impl ProjectCode {
    pub fn read(project: &Project) -> Result<Self> {
        if wiring::refuse_without_manifests(project).is_err() {
            return Ok(Self::default());
        }
        let (mut found, mut files, mut bytes) = (Code::new(project), BTreeMap::new(), 0);
        code::find(&mut found);
        for file in &found.files {
            let path = project.absolute(file);
            let content = files::read(&path, limits::PUBLISHED_BYTES)?;
            bytes += content.len();
            if bytes > limits::PUBLISHED_BYTES {
                bail!("{}: with it, the Puppet code is larger than the limit of {} MiB", file.display(),
                    limits::PUBLISHED_BYTES / limits::MIB; "let the nodes fetch large files from elsewhere");
            }
            let is_program = fs_err::metadata(&path)?.permissions().mode() & 0o100 != 0;
            files.insert(name_on_server(&found, file)?, File { content, is_program });
        }
        let content = settings_on_server(project).into_bytes();
        files.insert(
            SETTINGS.to_owned(),
            File {
                content,
                is_program: false,
            },
        );
        Ok(Self {
            digest: File::digest_of(files.iter()),
            files,
        })
    }

    /// The fingerprints of the files that the server must have too, where it deploys the code itself.
    pub fn to_compare(&self) -> BTreeMap<&str, String> {
        // r10k and its kin install the modules of a Puppetfile themselves.
        let is_own =
            |name: &str| name != SETTINGS && !name.starts_with("modules/") && !name.starts_with(FURTHER_MODULES);
        let own = self.files.iter().filter(|(name, _)| is_own(name));
        own.map(|(name, file)| (&**name, digest::fingerprint(&file.content)))
            .collect()
    }

    /// The variables that the main manifest assigns. A server refuses that for one which the classifier has set.
    pub fn assigned_variables(&self) -> BTreeSet<&str> {
        let manifests = self.files.iter().filter(|(name, _)| name.starts_with("manifests/"));
        let lines = manifests
            .filter_map(|(_, file)| str::from_utf8(&file.content).ok())
            .flat_map(str::lines);
        lines
            .filter_map(|line| Some(line.strip_prefix('$')?.split_once('=')?.0.trim_end()))
            .collect()
    }
}

fn name_on_server(code: &Code, file: &Path) -> Result<String> {
    let settings = &code.project.settings().puppet;
    let in_environment = file.strip_prefix(wiring::path(code.project, "")).unwrap_or(file);
    let mut name = in_environment.to_owned();
    for (number, folder) in settings.modulepath.iter().enumerate() {
        if let Ok(rest) = file.strip_prefix(code.shortest(&env::expand_home(folder.as_ref()))) {
            name = Path::new(FURTHER_MODULES).join(number.to_string()).join(rest);
        }
    }
    if let Some(hiera) = settings
        .hiera
        .as_ref()
        .filter(|hiera| code.shortest(hiera.as_ref()) == file)
    {
        if in_environment.components().count() > 1 {
            bail!("a Puppet server takes `hiera.yaml` from the top of an environment, and the project's is {hiera}";
                "move it beside `manifests`, and correct its `datadir`");
        }
        name = "hiera.yaml".into();
    }
    match name
        .to_str()
        .filter(|_| name.components().all(|step| matches!(step, Component::Normal(_))))
    {
        Some(name) => Ok(name.to_owned()),
        None => bail!("{}: it cannot be a part of an environment on a server", file.display();
            "move it into the project, or name its folder in `modulepath` under [puppet]"),
    }
}

/// The server must not cache the code, and has none of the project's scripts.
fn settings_on_server(project: &Project) -> String {
    let own = crate::tool::code::read(project, &wiring::path(project, SETTINGS));
    let is_setting = |line: &str, name: &str| line.split_once('=').is_some_and(|(key, _)| key.trim() == name);
    let mut lines = Vec::from_iter(own.lines().map(str::to_owned));
    lines.retain(|line| !is_setting(line, "config_version") && !is_setting(line, "environment_timeout"));
    if !lines.iter().any(|line| is_setting(line, "modulepath")) {
        lines.push("modulepath = modules:$basemodulepath".to_owned());
    }
    let further = (0..project.settings().puppet.modulepath.len()).map(|number| format!("{FURTHER_MODULES}/{number}:"));
    let base = format!("{}$basemodulepath", String::from_iter(further));
    lines.join("\n").replace("$basemodulepath", &base) + "\nenvironment_timeout = 0\n"
}
