//! A project in git, and further clones of it.

use super::{Run, Sandbox};

impl Sandbox {
    /// Commits all that git does not ignore, and returns the commit.
    pub fn commit(&self) -> String {
        if !self.exists(".git") {
            self.write(
                "../home/.gitconfig",
                "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n",
            );
            self.write(".gitignore", ".terraform/\n*.tfstate*\nid\n")
                .run("git init")
                .ok();
        }
        self.run("sh -c 'git add -A && git commit -q --allow-empty -m change && git rev-parse HEAD'")
            .ok()
            .words()
    }

    /// Makes `../NAME`, as shallow as a CI job's checkout.
    pub fn check_out(&self, name: &str) -> &Self {
        self.run(&format!(
            "sh -c 'rm -rf ../{name} && git clone -q --depth 1 file://$PWD ../{name}'"
        ))
        .ok();
        self
    }

    /// Runs tfleet in `../NAME`.
    pub fn run_in_clone(&self, name: &str, arguments: &str) -> Run {
        self.run_in(&format!("../{name}"), &format!("tfleet {arguments}"))
    }

    /// Each run as `ID RESULT HOST=RESULT…`, newest first.
    #[track_caller]
    pub fn history(&self, arguments: &str) -> Vec<String> {
        let history = self
            .run(&format!("tfleet history --format json {arguments}"))
            .ok()
            .json();
        let describe = |run: &serde_json::Value| {
            let hosts = run["hosts"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, result)| format!(" {name}={result}"));
            format!("{} {}{}", run["id"], run["result"], String::from_iter(hosts)).replace('"', "")
        };
        history["runs"].as_array().unwrap().iter().map(describe).collect()
    }
}
