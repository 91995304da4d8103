//! Which folder and workspace a command that changes things acts on. Where that is not plain, it is an error.

use std::path::{Path, PathBuf};

use super::code;
use crate::backend::DEFAULT_WORKSPACE;
use crate::base::error::{Result, bail};
use crate::base::glob::Glob;
use crate::config::{
    Project, Source, {self},
};

pub struct RootModule {
    pub dir: PathBuf,
    /// The workspace that Terraform must be told to use, if it is not simply the selected one.
    pub workspace: Option<String>,
}

impl RootModule {
    pub fn choose(project: &Project) -> Result<Self> {
        let dir = choose_folder(project)?;
        let workspace = choose_workspace(project, &dir)?;
        Ok(Self { dir, workspace })
    }

    /// The same for a command that is about to change it. Whoever stands in `stage` does not mean `prod`.
    pub fn choose_to_change(project: &Project) -> Result<Self> {
        let root = Self::choose(project)?;
        let here = Path::new(".");
        let is_named = project.flags.dir.is_some() || !project.flags.from.is_empty();
        if is_named || is_same(here, &root.dir) || is_same(here, &project.dir) || !has_code(here)? {
            return Ok(root);
        }
        let has_been_run = here.join(".terraform").exists() || here.join("terraform.tfstate").exists();
        let is_child_module = canonical(here).starts_with(canonical(&root.dir)) && !has_been_run;
        if !is_child_module {
            bail!("the current folder has Terraform code, but the project changes {}", canonical(&root.dir).display();
                "run this in {}, or add `--from .` to change the current folder", project.dir.display());
        }
        Ok(root)
    }

    /// For commands that wire or inspect a folder, and that work without any Terraform code too.
    pub fn folder_or_project(project: &Project) -> PathBuf {
        choose_folder(project).unwrap_or_else(|_| project.path("."))
    }

    /// The source that reads this module's state.
    pub fn source(&self) -> Source {
        Source { from: self.dir.display().to_string(), workspace: self.workspace.clone(), ..Source::default() }
    }
}

pub fn has_code(dir: &Path) -> Result<bool> {
    Ok(!code::files(dir)?.is_empty() || dir.join("terragrunt.hcl").exists())
}

fn choose_folder(project: &Project) -> Result<PathBuf> {
    let own_folder = project.path(project.settings.terraform.dir.as_deref().unwrap_or("."));
    let folders = source_folders(project);
    if !project.flags.from.is_empty() {
        return match folders.as_slice() {
            [] => bail!("--from names no Terraform folder, and only a folder can be changed";
                "leave --from out, or give it the folder that has the code"),
            [only] => Ok(only.clone()),
            _ if folders.iter().any(|folder| is_same(folder, &own_folder)) && has_code(&own_folder)? => Ok(own_folder),
            _ => bail!("--from names several folders: {}", listed(&folders); "name only the one to change"),
        };
    }
    if project.settings.terraform.dir.is_some() || has_code(&own_folder)? {
        return Ok(own_folder);
    }
    let (inside, outside): (Vec<_>, Vec<_>) =
        folders.into_iter().partition(|folder| canonical(folder).starts_with(&project.dir));
    let fix = format!("name the folder to change with `dir` under [terraform] in {}", config::FILE);
    match (inside.as_slice(), outside.as_slice()) {
        ([only], _) => Ok(only.clone()),
        ([], []) => bail!("{} has no Terraform code, and no source is a folder", project.dir.display(); "{fix}"),
        ([], _) => bail!("{} has no Terraform code, and a source outside it is only read: {}",
            project.dir.display(), listed(&outside); "{fix}"),
        _ => bail!("several sources are Terraform folders: {}", listed(&inside); "{fix}"),
    }
}

/// Each once, however it is spelled.
fn source_folders(project: &Project) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = Vec::new();
    for path in project.sources.iter().filter_map(Source::path) {
        if path.is_dir() && !folders.iter().any(|known| is_same(known, path)) {
            folders.push(path.to_owned());
        }
    }
    folders
}

/// The workspace must be one that the sources read from this folder, or the apply and the fleet would differ.
fn choose_workspace(project: &Project, dir: &Path) -> Result<Option<String>> {
    let requested = project.flags.requested_workspace();
    let mut read = Vec::new();
    for source in project.sources.iter().filter(|source| source.path().is_some_and(|path| is_same(path, dir))) {
        match &source.workspace {
            Some(pattern) => read.push((pattern.as_str(), source.has_workspace_glob())),
            None => return Ok(requested),
        }
    }
    let workspace = match (requested, read.as_slice()) {
        (requested, []) => return Ok(requested),
        (Some(requested), _) => requested,
        (None, [(only, false)]) => (*only).to_owned(),
        (None, _) => code::selected_workspace(dir)?.unwrap_or_else(|| DEFAULT_WORKSPACE.to_owned()),
    };
    let patterns: Vec<&str> = read.iter().map(|(pattern, _)| *pattern).collect();
    if !patterns.iter().any(|pattern| Glob::new(pattern).matches(&workspace)) {
        bail!("the workspace to change would be `{workspace}`, but the sources read only `{}` from {}",
            patterns.join("`, `"), dir.display();
            "choose one of those with --workspace");
    }
    Ok(Some(workspace))
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn is_same(one: &Path, other: &Path) -> bool {
    canonical(one) == canonical(other)
}

fn listed(folders: &[PathBuf]) -> String {
    folders.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(", ")
}
