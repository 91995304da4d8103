//! Loopback machines for `up --rolling`, whose making, draining and configuring each leave a line in a log.

use super::Sandbox;
use super::servers::Server;
use super::sshd::Machines;

/// A host fails its check while the file `sick-NAME` exists. `lb` keeps a list of the others' addresses.
const STEPS: &str = r#"
[[steps]]
name = 'drain'
when = 'before-destroy'
command = ['sh', '-c', 'echo drain $TFLEET_HOSTS >>../log; tfleet hosts >>../fleets']

[[steps]]
name = 'healthy'
target = 'not lb'
command = ['sh', '-c', 'echo check $TFLEET_HOSTS >>../log; for h in $TFLEET_HOSTS; do test ! -e ../sick-$h || exit; done']

[[steps]]
name = 'balance'
target = 'lb'
watch = 'web*'
command = ['sh', '-c', 'echo balance $(tfleet hosts --format json | grep -o "\"127[.0-9]*" | cut -d. -f4) >>../log']
"#;

/// The image `v1` puts `webN` at 127.0.0.1N, and `v2` at 127.0.0.2N.
const VARIABLES: &str = r#"
variable "image" { default = "v1" }
variable "size" { default = 3 }
locals {
  addresses = { for n in range(1, var.size + 1) : "web${n}" => "127.0.0.${substr(var.image, 1, 1)}${n}" }
}
"#;

/// For a resource whose `input.name` is logged as it comes and goes. It cannot be made while `full-NAME` exists.
pub const LOGGED: &str = r#"
  provisioner "local-exec" {
    command = "test ! -e ../full-${self.input.name} && echo make ${self.input.name} >>../log"
  }
  provisioner "local-exec" {
    when    = destroy
    command = "echo end ${self.input.name} >>../log"
  }
"#;

pub const BY_COUNT: &str = r#"
resource "terraform_data" "web" {
  count            = var.size
  input            = { name = "web${count.index + 1}", address = local.addresses["web${count.index + 1}"] }
  triggers_replace = var.image
  LOGGED
}
resource "tfleet_host" "web" {
  count   = var.size
  name    = "web${count.index + 1}"
  address = terraform_data.web[count.index].output.address
}
resource "tfleet_host" "lb" {
  name    = "lb"
  address = "127.0.0.2"
}
"#;

pub const BY_KEY: &str = r#"
resource "terraform_data" "web" {
  for_each         = local.addresses
  input            = { name = each.key, address = each.value }
  triggers_replace = var.image
  LOGGED
}
resource "tfleet_host" "web" {
  for_each = terraform_data.web
  name     = each.key
  address  = each.value.output.address
}
"#;

pub const ONE_BY_ONE: &str = "drain web1, end web1, make web1, check web1, balance 2 21 12 13, \
    drain web2, end web2, make web2, check web2, balance 2 21 22 13, \
    drain web3, end web3, make web3, check web3, balance 2 21 22 23";
pub const TO_V2: &str = "tfleet up --rolling --yes -- -var image=v2";

pub struct Farm {
    sandbox: Sandbox,
    program: &'static str,
    pub servers: Vec<Server>,
}

impl std::ops::Deref for Farm {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Farm {
    /// Applied and configured, with an empty log.
    pub fn new(program: &'static str, files: &[(&str, &str)]) -> Self {
        Self::with_steps(program, STEPS, files)
    }

    pub fn with_steps(program: &'static str, steps: &str, files: &[(&str, &str)]) -> Self {
        let sandbox = Sandbox::with(program);
        sandbox.install_ansible();
        let machines = Machines::new(&sandbox);
        let servers = [2, 11, 12, 13, 14, 21, 22, 23, 24]
            .map(|number| machines.start(number))
            .into();
        let Machines { port, user, key, .. } = machines;
        let login = format!("[[defaults]]\ntarget = '*'\nport = {port}\nuser = '{user}'\nidentity_file = {key:?}\n");
        sandbox
            .write("tfleet.toml", login + steps)
            .write("variables.tf", VARIABLES);
        let farm = Self {
            sandbox,
            program: program.rsplit('/').next().unwrap(),
            servers,
        };
        for (name, code) in files {
            farm.write(name, code.replace("LOGGED", LOGGED));
        }
        if files.iter().any(|(_, code)| code.contains("\"local_file\"")) {
            // `init` chooses the sources only where there are no settings yet.
            let settings = farm.read("tfleet.toml");
            farm.remove("tfleet.toml");
            let plugins = super::tool("terraform/plugins");
            farm.run(&format!(
                "sh -c 'mkdir ~/.terraform.d && cp -r {} ~/.terraform.d'",
                plugins.display()
            ))
            .ok();
            farm.run("tfleet init").ok();
            farm.write("tfleet.toml", farm.read("tfleet.toml") + &settings);
        }
        farm.run(if farm.exists("site.yml") {
            "tfleet init --ansible"
        } else {
            "tfleet init"
        })
        .ok();
        farm.run("tfleet up --rolling --yes").ok();
        farm.log();
        farm
    }

    #[track_caller]
    pub fn assert_finished(&self, variables: &str) {
        self.run(&format!("{} plan -detailed-exitcode {variables}", self.program))
            .ok();
        self.run("tfleet status").ok();
    }

    /// Asserts that a rollout is refused with the state and the hosts as they were.
    #[track_caller]
    pub fn refuses(&self, line: &str) -> String {
        let state = self.read("terraform.tfstate");
        let refusal = self.run(line).exits(2).err;
        assert_eq!((self.read("terraform.tfstate"), self.log()), (state, String::new()));
        refusal[refusal.rfind("error: ").unwrap()..].to_owned()
    }
}
