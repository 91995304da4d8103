//! Which folder and workspace a command that changes things acts on. Where that is not plain, it is an error.

use std::path::{Path, PathBuf};

use tfleet_base::error::Result;
use tfleet_base::files::paths::{is_same, resolved};
use tfleet_base::glob::Glob;
use tfleet_base::wording::{count, first_few};
use tfleet_base::{bail, env};
use tfleet_config as config;
use tfleet_config::tfcode::{BackendBlock, Folder};
use tfleet_config::{DEFAULT_WORKSPACE, ENVIRONMENT_VARIABLE, Project, ProjectDir, Source, layout, tfcode};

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

    /// The same for a command that is about to change it.
    pub fn choose_to_change(project: &Project) -> Result<Self> {
        let root = Self::choose(project)?;
        let is_named = project.flags().dir.is_some() || !project.flags().from.is_empty();
        if !project.settings().environments.is_empty() {
            check_environment(project, &root.dir, is_named)?;
        } else if !is_named {
            refuse_other_module(project, &root.dir, Path::new("."))?;
        }
        Ok(root)
    }

    pub fn choose_folder(project: &Project) -> Result<PathBuf> {
        choose_folder(project)
    }

    /// For commands that wire or inspect a folder, and that work without any Terraform code too.
    pub fn folder_or_project(project: &Project) -> PathBuf {
        choose_folder(project).unwrap_or_else(|_| project.path("."))
    }

    pub fn require_code(&self) -> Result<()> {
        if !self.dir.is_dir() || !tfcode::has_code(&self.dir)? {
            bail!("{} has no Terraform code", std::path::absolute(&self.dir)?.display();
                "write a main.tf there, or name the folder with `dir` under [terraform] in {}", config::FILE);
        }
        Ok(())
    }

    /// The source that reads this module's state.
    pub fn source(&self) -> Source {
        Source {
            workspace: self.workspace.clone(),
            ..Source::new(self.dir.display().to_string())
        }
    }
}

/// The folder must be the environment's own, and so must the state.
fn check_environment(project: &Project, chosen: &Path, is_named: bool) -> Result<()> {
    if let Some(owner) = project.other_environment_of(chosen) {
        bail!("{} is a folder of the environment `{owner}`", chosen.display(); "change it with `--env {owner}`");
    }
    let Some(name) = project.environment() else {
        bail!("a project with environments is changed in one of them"; "choose it with --env");
    };
    let is_typed = project.flags().env.is_some() && project.flags().env != env::var(ENVIRONMENT_VARIABLE);
    if !is_named
        && !is_typed
        && let Some(owner) = project.other_environment_of(Path::new("."))
    {
        bail!("the current folder is that of the environment `{owner}`, but `{name}` is chosen";
            "say which to change with --env, or run this in {}", project.dir().display());
    }
    refuse_shared_state(project, name, chosen)
}

/// The variables of the one would be applied to the machines of the other.
fn refuse_shared_state(project: &Project, name: &str, dir: &Path) -> Result<()> {
    let environments = &project.settings().environments;
    let place = |name: &str| {
        let environment = &environments[name];
        (
            environment.workspace.as_deref().unwrap_or(DEFAULT_WORKSPACE),
            &environment.backend_config,
        )
    };
    let mut neighbours = project.neighbouring_environments().iter();
    if let Some(other) = neighbours.find(|other| place(other) == place(name))
        && !BackendBlock::depends_on_variables(dir)?
    {
        bail!("the environments `{name}` and `{other}` would change the same state";
            "give each its own `dir`, `workspace` or `backend_config` in {}", config::FILE);
    }
    Ok(())
}

/// tfleet shows one plan and applies that. A unit's plan may depend on what the apply of another gives.
fn refuse_tree(folders: &[PathBuf]) -> Result<()> {
    if folders.len() > 1 && folders.iter().all(|folder| layout::is_unit(folder)) {
        bail!("the sources are {}, and tfleet changes one folder: {}",
            count(folders.len(), "Terragrunt unit"), listed(folders);
            "change them with `terragrunt run --all` and then run `tfleet configure`, or name one unit with `--from UNIT`");
    }
    Ok(())
}

/// Someone who runs `down` in the folder `stage` does not mean to destroy `prod`.
fn refuse_other_module(project: &ProjectDir, chosen: &Path, here: &Path) -> Result<()> {
    if is_same(here, chosen) || is_same(here, project.dir()) || !tfcode::has_code(here)? {
        return Ok(());
    }
    let has_been_run = here.join(".terraform").exists() || here.join("terraform.tfstate").exists();
    let is_child_module = resolved(here).starts_with(resolved(chosen)) && !has_been_run;
    if !is_child_module {
        bail!("the current folder has Terraform code, but the project changes {}", resolved(chosen).display();
            "run this in {}, or add `--from .` to change the current folder", project.dir().display());
    }
    Ok(())
}

fn choose_folder(project: &Project) -> Result<PathBuf> {
    let own_folder = project.path(project.settings().terraform.dir());
    let folders = source_folders(project);
    if !project.flags().from.is_empty() {
        return match folders.as_slice() {
            [] => bail!("--from names no Terraform folder, and only a folder can be changed";
                "leave --from out, or give it the folder that has the code"),
            [only] => Ok(only.clone()),
            _ if folders.iter().any(|folder| is_same(folder, &own_folder)) && tfcode::has_code(&own_folder)? => {
                Ok(own_folder)
            }
            _ => {
                refuse_tree(&folders)?;
                bail!("--from names several folders: {}", listed(&folders); "name only the one to change")
            }
        };
    }
    let settings = &project.settings().terraform;
    if settings.dir.is_some() && own_folder.is_dir() && !tfcode::has_code(&own_folder)? {
        let mut units = layout::units_below(&own_folder);
        refuse_tree(&units)?;
        return Ok(units.pop().unwrap_or(own_folder));
    }
    let has_settings = settings.dir.is_some() || !settings.var_files.is_empty() || !settings.backend_config.is_empty();
    if has_settings || tfcode::has_code(&own_folder)? {
        return Ok(own_folder);
    }
    refuse_tree(&folders)?;
    let (inside, outside): (Vec<_>, Vec<_>) = folders
        .into_iter()
        .partition(|folder| resolved(folder).starts_with(project.dir()));
    let table = project
        .environment()
        .map_or("terraform".to_owned(), |name| format!("environments.{name}"));
    let fix = format!(
        "name the folder to change with `dir` under [{table}] in {}",
        config::FILE
    );
    match (inside.as_slice(), outside.as_slice()) {
        ([only], _) => Ok(only.clone()),
        ([], []) => bail!("{} has no Terraform code, and no source is a folder", project.dir().display(); "{fix}"),
        ([], _) => bail!("{} has no Terraform code, and a source outside it is only read: {}",
            project.dir().display(), listed(&outside); "{fix}"),
        _ => bail!("several sources are Terraform folders: {}", listed(&inside);
            "{fix}, or apply each yourself and run `tfleet configure`"),
    }
}

/// Each once, however it is spelled.
fn source_folders(project: &Project) -> Vec<PathBuf> {
    let mut seen = std::collections::HashSet::new();
    let folders = project.sources().iter().filter_map(Source::terraform_folder);
    folders
        .filter(|path| seen.insert(resolved(path)))
        .map(Path::to_owned)
        .collect()
}

/// The workspace must be one that the sources read from this folder, or the apply and the fleet would differ.
fn choose_workspace(project: &Project, dir: &Path) -> Result<Option<String>> {
    let requested = project.requested_workspace();
    let mut patterns = Vec::new();
    for source in project
        .sources()
        .iter()
        .filter(|source| source.path().is_some_and(|path| is_same(path, dir)))
    {
        match &source.workspace {
            Some(pattern) => patterns.push(pattern.as_str()),
            // This source follows whichever workspace is chosen.
            None => return Ok(requested),
        }
    }
    let workspace = match (requested, patterns.as_slice()) {
        (requested, []) => return Ok(requested),
        (Some(requested), _) => requested,
        (None, [only]) if !Glob::has_wildcards(only) => (*only).to_owned(),
        (None, _) => selected_workspace(project, dir)?.unwrap_or_else(|| DEFAULT_WORKSPACE.to_owned()),
    };
    if !patterns.iter().any(|pattern| Glob::new(pattern).matches(&workspace)) {
        bail!("the workspace to change would be `{workspace}`, but the sources read only `{}` from {}",
            patterns.join("`, `"), dir.display();
            "choose one of those with --workspace");
    }
    Ok(Some(workspace))
}

fn selected_workspace(project: &Project, dir: &Path) -> Result<Option<String>> {
    if layout::is_unit(dir) {
        return super::terragrunt::Unit::of(project, dir)?
            .working_folder()
            .selected_workspace();
    }
    Folder::of(project, dir)?.selected_workspace()
}

fn listed(folders: &[PathBuf]) -> String {
    let names: Vec<String> = folders.iter().map(|folder| folder.display().to_string()).collect();
    first_few(&Vec::from_iter(names.iter().map(String::as_str)))
}

#[cfg(test)]
mod tests {
    use tfleet_config::Flags;

    use super::*;

    /// A project in `project/` of a temporary folder, which also holds whatever lies outside it.
    struct Tree(tempfile::TempDir);

    impl Tree {
        fn new(settings: &str, files: &[&str]) -> Self {
            let tree = Self(tempfile::tempdir().unwrap());
            tree.write("tfleet.toml", settings);
            for file in files {
                tree.write(file, "");
            }
            tree
        }

        fn path(&self, name: &str) -> PathBuf {
            self.0.path().join("project").join(name)
        }

        fn write(&self, name: &str, content: &str) {
            std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
            std::fs::write(self.path(name), content).unwrap();
        }

        fn open(&self, from: &[&str], workspace: Option<&str>) -> Project {
            let from = from.iter().map(|name| self.path(name).display().to_string()).collect();
            let workspace = workspace.map(str::to_owned);
            Project::open(Flags {
                dir: Some(self.path("")),
                from,
                workspace,
                ..Flags::default()
            })
            .unwrap()
        }

        /// The name of the chosen folder, or the error.
        fn folder(&self, from: &[&str]) -> Result<String, String> {
            let root = RootModule::choose(&self.open(from, None)).map_err(|error| error.message)?;
            Ok(resolved(&root.dir).file_name().unwrap().display().to_string())
        }

        fn workspace(&self, requested: Option<&str>) -> Result<Option<String>> {
            Ok(RootModule::choose(&self.open(&[], requested))?.workspace)
        }

        fn allows_a_change_from(&self, here: &str) -> bool {
            let project = self.open(&[], None);
            refuse_other_module(&project, &choose_folder(&project).unwrap(), &self.path(here)).is_ok()
        }
    }

    #[test]
    fn the_projects_own_code_comes_before_any_source() {
        assert_eq!(
            Tree::new("sources = ['other']", &["main.tf", "other/main.tf"])
                .folder(&[])
                .unwrap(),
            "project"
        );
    }

    #[test]
    fn the_setting_names_the_folder_even_before_it_has_code() {
        let tree = Tree::new(
            "terraform.dir = 'infra'\nsources = ['other']",
            &["main.tf", "infra/.keep", "other/a.tf"],
        );
        assert_eq!(tree.folder(&[]).unwrap(), "infra");
    }

    #[test]
    fn one_source_folder_inside_the_project_is_chosen_however_often_it_is_listed() {
        let tree = Tree::new(
            "sources = ['../shared', 'a', './a/', 'f.yaml']",
            &["a/a.tf", "../shared/a.tf", "f.yaml"],
        );
        assert_eq!(tree.folder(&[]).unwrap(), "a");
    }

    #[test]
    fn two_source_folders_are_never_guessed_between() {
        let error = Tree::new("sources = ['a', 'b']", &["a/a.tf", "b/b.tf"])
            .folder(&[])
            .unwrap_err();
        assert!(error.starts_with("several sources are Terraform folders: /"), "{error}");
    }

    #[test]
    fn a_source_outside_the_project_is_only_read() {
        let error = Tree::new("sources = ['../shared']", &["../shared/a.tf"])
            .folder(&[])
            .unwrap_err();
        assert!(error.contains("a source outside it is only read"), "{error}");
    }

    #[test]
    fn from_names_the_folder_and_a_file_cannot_be_changed() {
        let tree = Tree::new("", &["main.tf", "a/a.tf", "f.yaml"]);
        assert_eq!(tree.folder(&["a", "f.yaml"]).unwrap(), "a");
        assert!(
            tree.folder(&["f.yaml"])
                .unwrap_err()
                .starts_with("--from names no Terraform folder")
        );
    }

    #[test]
    fn of_several_folders_in_from_only_the_projects_own_code_is_chosen() {
        let tree = Tree::new("", &["main.tf", "a/a.tf", "b/b.tf"]);
        assert_eq!(tree.folder(&["a", "."]).unwrap(), "project");
        assert!(
            tree.folder(&["a", "b"])
                .unwrap_err()
                .starts_with("--from names several folders")
        );
        assert!(Tree::new("", &["a/a.tf"]).folder(&["a", "."]).is_err());
    }

    #[test]
    fn a_source_that_is_pinned_to_one_workspace_decides_it() {
        let tree = Tree::new("sources = [{from = '.', workspace = 'prod'}]", &["main.tf"]);
        assert_eq!(tree.workspace(None).unwrap().unwrap(), "prod");
        assert!(tree.workspace(Some("stage")).is_err());
    }

    #[test]
    fn under_a_glob_the_selected_workspace_must_be_one_that_is_read() {
        let tree = Tree::new("sources = [{from = '.', workspace = 'prod-*'}]", &["main.tf"]);
        assert!(tree.workspace(None).is_err());
        tree.write(".terraform/environment", "prod-eu");
        assert_eq!(tree.workspace(None).unwrap().unwrap(), "prod-eu");
        assert_eq!(tree.workspace(Some("prod-us")).unwrap().unwrap(), "prod-us");
    }

    #[test]
    fn another_folders_workspace_does_not_bind_this_one() {
        let tree = Tree::new("sources = [{from = 'a', workspace = 'prod'}]", &["main.tf", "a/a.tf"]);
        assert_eq!(tree.workspace(None).unwrap(), None);
    }

    #[test]
    fn a_change_is_refused_from_inside_another_root_module() {
        let tree = Tree::new(
            "terraform.dir = 'prod'",
            &["main.tf", "prod/a.tf", "stage/a.tf", "docs/a.md"],
        );
        assert!(!tree.allows_a_change_from("stage"));
        for here in ["prod", "docs", ""] {
            assert!(tree.allows_a_change_from(here), "{here}");
        }
    }

    #[test]
    fn a_folder_below_the_root_is_its_child_module_unless_terraform_has_run_there() {
        let files = [
            "main.tf",
            "child/a.tf",
            "inited/a.tf",
            "inited/.terraform/a",
            "old/a.tf",
            "old/terraform.tfstate",
        ];
        let tree = Tree::new("", &files);
        assert!(tree.allows_a_change_from("child"));
        assert!(!tree.allows_a_change_from("inited") && !tree.allows_a_change_from("old"));
    }
}
