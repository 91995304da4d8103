//! A project with running loopback machines, whose hosts `web1`, `web2` and so on come from a state.

use std::ops::Deref;

use serde_json::{Value, json};

use super::servers::Server;
use super::sshd::{Machines, with};
use super::{Run, Sandbox};

pub const LINEAGE: &str = "0b0c5f2e-5d0a-4c57-9a53-6f3f1b0e7c11";

pub struct Site<'a> {
    sandbox: &'a Sandbox,
    pub machines: Machines<'a>,
    /// By the host's number, less one.
    pub servers: Vec<Option<Server>>,
    /// What `save` declares.
    pub hosts: Value,
}

impl<'a> Site<'a> {
    /// `webN` is machine N + 1.
    pub fn start(sandbox: &'a Sandbox, count: u8, settings: &str) -> Self {
        let machines = Machines::new(sandbox);
        let mut hosts = json!({});
        for number in 1..=count {
            let vars = json!({"vars": {
                "app_version": 1,
                "ansible_python_interpreter": "/usr/bin/python3",
                "ansible_remote_tmp": sandbox.outside("ansible"),
            }});
            hosts[format!("web{number}")] = with(machines.host(number + 1), vars);
        }
        sandbox.write("tfleet.toml", settings);
        let site = Self {
            sandbox,
            servers: (1..=count).map(|number| Some(machines.start(number + 1))).collect(),
            machines,
            hosts,
        };
        site.save();
        site
    }

    pub fn save(&self) {
        let output = json!({"value": {"hosts": self.hosts}, "type": "dynamic"});
        let state =
            json!({"version": 4, "serial": 1, "lineage": LINEAGE, "outputs": {"tfleet": output}, "resources": []});
        self.write("terraform.tfstate", state.to_string());
    }

    /// A path in the home of `webN`, from the project folder.
    pub fn home(&self, number: u8, name: &str) -> String {
        format!("../machine{}/{name}", number + 1)
    }

    /// The path of the one receipt of `webN`.
    pub fn receipt(&self, number: u8) -> String {
        let folder = self.home(number, ".tfleet/receipts");
        format!("{folder}/{}", self.run(&format!("ls {folder}")).ok().words())
    }
}

impl Deref for Site<'_> {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        self.sandbox
    }
}

impl Sandbox {
    /// Each host's state and reasons, on a line.
    #[track_caller]
    pub fn status(&self) -> Vec<String> {
        self.run("tfleet status --format json").statuss()
    }

    /// The names of the hosts that are not current.
    pub fn outdated(&self) -> String {
        let status = self.status();
        let others = status
            .iter()
            .filter(|line| !line.ends_with(": current") && !line.contains(": unmanaged"));
        Vec::from_iter(others.filter_map(|line| line.split(':').next())).join(" ")
    }

    /// Adds to a file or makes it, looks, and undoes that.
    pub fn while_edited<T>(&self, file: &str, more: &str, look: impl FnOnce() -> T) -> T {
        let before = self.exists(file).then(|| self.read(file));
        self.write(file, before.clone().unwrap_or_default() + more);
        let seen = look();
        self.remove(file);
        if let Some(before) = before {
            self.write(file, before);
        }
        seen
    }

    /// Copies the project to `../clone`, without what git would ignore.
    pub fn clone_project(&self) {
        self.run("sh -c 'rm -rf ../clone && cp -R . ../clone && rm -rf ../clone/.tfleet'")
            .ok();
    }

    /// The status as a fresh clone sees it.
    #[track_caller]
    pub fn status_in_clone(&self) -> Vec<String> {
        self.clone_project();
        self.run("tfleet --dir ../clone status --format json").statuss()
    }
}

impl Run {
    #[track_caller]
    fn statuss(self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut are_all_current = true;
        for (name, status) in self.json()["hosts"].as_object().unwrap() {
            let mut words = vec![name.as_str(), status["state"].as_str().unwrap()];
            words.extend(status["reasons"].as_array().unwrap().iter().filter_map(Value::as_str));
            are_all_current &= status["state"] == "current" || status["state"] == "unmanaged";
            lines.push(words.join(": "));
        }
        self.exits((!are_all_current).into());
        lines
    }
}
