//! Wires a folder to the tools. Safe to run again: our own files are refreshed, and the user's settings are kept.

mod providers;

use std::path::PathBuf;

use crate::base::error::Result;
use crate::config::Project;
use crate::ssh::KNOWN_HOSTS;
use crate::terraform::RootModule;
use crate::tool::{Edits, Tool};
use crate::{config, tfcode};

const SETTINGS: &str = "\
# This file marks the project's folder. Every setting is optional;
# `tfleet schema settings` describes them all.
";
const FLEET_DOCUMENTS: [&str; 3] = ["fleet.yaml", "fleet.yml", "fleet.json"];

pub struct Init<'a> {
    pub project: &'a Project,
    pub tools: &'a [&'static dyn Tool],
    /// False leaves the Terraform code alone.
    pub wants_providers: bool,
}

impl Init<'_> {
    /// Returns the files that changed.
    pub fn run(&self) -> Result<Vec<PathBuf>> {
        let project = self.project;
        let dir = RootModule::folder_or_project(project);
        let has_code = tfcode::has_module_files(&dir)?;
        let document = FLEET_DOCUMENTS
            .into_iter()
            .find(|name| project.dir().join(name).exists());

        let mut edits = Edits::new(project);
        match document {
            Some(name) if !has_code => edits.create(config::FILE, &format!("{SETTINGS}sources = [\"{name}\"]\n"))?,
            _ => edits.create(config::FILE, SETTINGS)?,
        }
        // ssh records keys only in a folder that exists.
        project.private_for_writing(KNOWN_HOSTS)?;
        for tool in self.tools {
            tool.wire(&mut edits)?;
        }

        let tools_providers: Vec<&str> = self.tools.iter().filter_map(|tool| tool.about().provider).collect();
        let has_other_source = document.is_some() || !project.settings().sources.is_empty();
        let tools_need_no_terraform = !self.tools.is_empty() && tools_providers.is_empty();
        let will_use_terraform = has_code || !(has_other_source || tools_need_no_terraform);
        if self.wants_providers && will_use_terraform {
            providers::wire(&mut edits, &dir, &tools_providers)?;
        }
        Ok(edits.changed)
    }
}
