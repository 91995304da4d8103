//! Wires a repository to the tools. It looks first, and works out every file before it writes any.
//!
//! Safe to run again: our own files are refreshed, and the user's settings are kept.

mod modules;
mod place;
mod providers;
mod request;
mod settings_file;
mod sources;
mod variants;

use std::path::Path;

use serde_json::{Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::files::NewContent;
use tfleet_base::{files, json, limits};
use tfleet_config as config;
use tfleet_config::{Naming, Project};
use tfleet_tools::ssh::KNOWN_HOSTS;
use tfleet_tools::tool::repository::{Adoption, Repository, list_files};
use tfleet_tools::tool::{Edits, Preview, Tool};
use tfleet_tools::toolset::TOOLS;

use self::providers::Providers;
pub use self::request::Init;
use self::request::{each_environment, project_of};
use self::sources::Sources;

/// All that `init` would do.
pub struct Wiring {
    /// As it will be.
    pub project: Project,
    pub tools: Vec<&'static Tool>,
    pub changes: Vec<NewContent>,
    providers: Providers,
}

impl Init<'_> {
    pub fn plan(&self) -> Result<Wiring> {
        let dir = place::project_folder(&self.flags)?;
        let file = files::paths::way(Path::new("."), &dir.join(config::FILE));
        let old_text = files::read_text_or_empty(&file, limits::CONFIG_BYTES)?;
        let present = project_of(&dir, &old_text).at(file.display())?;
        let mut repository = Repository {
            files: list_files(&dir)?,
            given: sources::given(&self.flags, &dir)?,
            root: dir.clone(),
            modules: Vec::new(),
            environments: present.settings().environments.keys().cloned().collect(),
            chooser: self.chooser,
            module: Default::default(),
            open_questions: Default::default(),
        };
        repository.modules = modules::roots(&repository)?;
        let mut sources = Sources::find(self, &present, &mut repository)?;

        let (mut tools, mut settings, mut tools_files) = (Vec::new(), json!({}), Vec::new());
        for tool in TOOLS {
            let Some(adoption) = self.adopt(tool, &present, &repository)? else {
                continue;
            };
            tools.push(tool);
            if sources.take(&adoption) {
                tools_files.extend(adoption.files);
            }
            if !adoption.settings.is_null() {
                json::merge(&mut settings, adoption.settings);
            }
        }
        let mut all: Value = sources.settle(self, &present, &repository)?;
        repository.refuse_open_questions()?;
        // A project that has settings has hosts by today's names already.
        if !file.exists() {
            all["discovery"]["name"] = Naming::FOR_NEW_PROJECTS.into();
        }
        json::merge(&mut all, settings);
        let text = settings_file::add(&old_text, &all).at(file.display())?;
        let project = project_of(&dir, &text).at(file.display())?;

        let mut edits = Edits::new(&project);
        edits.put(NewContent::public(file, text.clone()));
        for file in tools_files {
            edits.put(file);
        }
        for tool in &tools {
            tool.wiring.wire(&mut edits)?;
        }
        let providers = Providers::wire(self, &mut edits, &text)?;
        let changes = edits.into_changes();
        refuse_harm(&tools, &each_environment(&project, &text)?, &changes)?;
        Ok(Wiring {
            project,
            tools,
            changes,
            providers,
        })
    }

    /// `None` if the tool is not to be wired.
    fn adopt(&self, tool: &Tool, present: &Project, repository: &Repository) -> Result<Option<Adoption>> {
        let is_asked_for = self.tools.iter().any(|asked| asked.name == tool.name);
        if !is_asked_for && !self.tools.is_empty() {
            return Ok(None);
        }
        if tool.wiring.is_wired(present) {
            let needs_refresh = is_asked_for || tool.wiring.calls_tfleet();
            return Ok(needs_refresh.then(Adoption::default));
        }
        let adoption = tool.wiring.adopt(repository, is_asked_for)?;
        Ok((is_asked_for || adoption.is_in_use).then_some(adoption))
    }
}

/// Asks each tool what it would see with the changes, in each environment.
fn refuse_harm(tools: &[&Tool], environments: &[Project], changes: &[NewContent]) -> Result<()> {
    if changes.is_empty() || tools.is_empty() {
        return Ok(());
    }
    let preview = Preview::of(changes)?;
    for project in environments {
        for tool in tools {
            tool.wiring
                .check_edits(project, &preview)
                .map_err(|error| match project.environment() {
                    Some(name) => error.at(format_args!("nothing was written, because of the environment {name}")),
                    None => error.at("nothing was written"),
                })?;
        }
    }
    Ok(())
}

impl Wiring {
    pub fn write(&self) -> Result<()> {
        // ssh records keys only in a folder that exists.
        self.project.private_for_writing(KNOWN_HOSTS)?;
        for change in &self.changes {
            change.write()?;
        }
        self.providers.install();
        Ok(())
    }
}
