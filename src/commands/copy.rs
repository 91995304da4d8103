//! Copies files to and from hosts, through scp.

use std::path::{Path, PathBuf};

use tfleet_base::bail;
use tfleet_base::error::Result;
use tfleet_base::parallel::in_parallel;
use tfleet_model::fleet::Host;
use tfleet_model::outcome::Outcome;
use tfleet_process::Job;
use tfleet_tools::ssh::{SSH_FAILED, has_changed_key};
use tfleet_tools::tool::StepContext;

pub const STEP: &str = "cp";

pub struct Copy<'a> {
    pub direction: Direction<'a>,
    pub user: Option<&'a str>,
    pub is_recursive: bool,
    pub preserves: bool,
}

pub enum Direction<'a> {
    Upload {
        files: Vec<&'a str>,
        to: &'a str,
    },
    Download {
        files: Vec<&'a str>,
        to: &'a Path,
        /// Each host's files go into a folder of its name.
        is_by_host: bool,
    },
}

impl Copy<'_> {
    /// What would fail on every host alike is refused before any is touched.
    pub fn check(&self) -> Result<()> {
        let Direction::Upload { files, .. } = &self.direction else {
            return Ok(());
        };
        for file in files {
            if fs_err::metadata(file)?.is_dir() && !self.is_recursive {
                bail!("{file} is a folder"; "add -r to copy all that it holds");
            }
        }
        Ok(())
    }

    pub fn run(&self, context: &StepContext, hosts: &[&Host]) -> Vec<Outcome> {
        in_parallel(hosts, context.parallelism.hosts(), |host| {
            context.outcome(&host.name, STEP, self.on_host(context, host))
        })
    }

    fn on_host(&self, context: &StepContext, host: &Host) -> Result<String> {
        let connector = context.connector();
        let user = self.user.map(|user| format!("User={user}"));
        // With SFTP, no shell on the host reads the paths.
        let mut flags = vec!["-s"];
        flags.extend(self.is_recursive.then_some("-r"));
        flags.extend(self.preserves.then_some("-p"));
        flags.extend(user.iter().flat_map(|option| ["-o", option]));
        let mut scp = connector.unattended("scp", host, &flags)?;
        let remote = |path: &str| Ok(format!("[{}]:{path}", connector.destination(host)?));
        scp.arg("--");
        match &self.direction {
            Direction::Upload { files, to } => scp.args(files.iter().map(|file| local(file.as_ref()))).arg(remote(to)?),
            Direction::Download { files, to, is_by_host } => {
                let to = if *is_by_host { folder_of(host, to)? } else { local(to) };
                scp.args(files.iter().map(|file| remote(file)).collect::<Result<Vec<_>>>()?)
                    .arg(to)
            }
        };
        context.report_running(host, STEP, "");
        let mut finished = Job::new(scp).run()?;
        if finished.success() {
            return Ok("copied".to_owned());
        }
        if has_changed_key(&finished) {
            bail!("{}", connector.explain_failure(host, &finished));
        }
        // After ssh's own reason, scp says only that the connection has closed.
        let is_ssh_failure = finished.code() == Some(SSH_FAILED);
        let said = finished
            .stderr
            .lines()
            .filter(|line| !is_ssh_failure || !line.ends_with(": Connection closed"));
        finished.stderr = said.collect::<Vec<_>>().join("; ");
        bail!("{}", context.failure_reason(&finished))
    }
}

/// scp takes a colon before the first slash for the end of a host's name.
fn local(path: &Path) -> PathBuf {
    Path::new(".").join(path)
}

fn folder_of(host: &Host, parent: &Path) -> Result<PathBuf> {
    if host.name.contains('/') || host.name.chars().all(|c| c == '.') {
        bail!("its name cannot be that of a folder"; "copy from it alone");
    }
    let folder = local(&parent.join(&*host.name));
    fs_err::create_dir_all(&folder)?;
    Ok(folder)
}
