//! What `tfleet plan` shows of Puppet's catalogs.

use snapbox::str;

use crate::support::{Sandbox, TERRAFORM};

const FLEET: &str = r#"
variable "image" { default = "v1" }
variable "size" { default = 2 }
variable "port" { default = 80 }
variable "token" {
  default   = "first-secret"
  sensitive = true
}
resource "terraform_data" "web" {
  count            = var.size
  input            = "192.0.2.${count.index + 1}"
  triggers_replace = count.index == 0 ? var.image : ""
}
resource "tfleet_host" "web" {
  count   = var.size
  name    = "web${count.index}"
  address = terraform_data.web[count.index].output
  vars    = { ip = terraform_data.web[count.index].output, port = var.port, token = var.token }
}
resource "tfleet_host" "lb" { name = "lb" }
"#;

const MANIFEST: &str = r#"
node /^web/ {
  @@file { "/etc/lb/${trusted['certname']}": content => "server\n${lookup('ip')}\n${lookup('port')}\n" }
  file { '/etc/token': content => "token\n${lookup('token')}\n" }
}
node 'lb' {
  File <<| |>>
  file { '/etc/motd': source => 'puppet:///modules/base/motd' }
}
"#;

fn project() -> Sandbox {
    let sandbox = Sandbox::applied(TERRAFORM, FLEET, "");
    sandbox
        .write("environment.conf", "modulepath = modules")
        .write("manifests/site.pp", MANIFEST)
        .write("modules/base/files/motd", "Welcome\n");
    sandbox.run("tfleet init --puppet").ok();
    sandbox
}

#[test]
fn collected_exports_change_with_their_exporters_and_an_unknown_value_stays_unknown() {
    let sandbox = project();
    snapbox::assert_data_eq!(
        sandbox.plan("-- -var size=1 -var port=81 -var token=second-secret"),
        str![[r#"
Hosts:
  - destroy web1
    - terraform_data.web[1] is destroyed
    - address: "192.0.2.2"
    - var ip: "192.0.2.2"
    - var port: 80
    - var token: (sensitive)
  ~ change  web0
    ~ var port: 80 -> "81"
    ~ var token: (sensitive)
    ~ File[/etc/token]
        ~ content: (sensitive)
      steps: puppet
  * reconfigure lb
    ~ File[/etc/lb/web0], from web0
        ~ content:
              @@ -1,3 +1,3 @@
              server
              192.0.2.1
            - 80
            + 81
    - File[/etc/lb/web1], from web1
      steps: puppet
Fleet: 1 to destroy, 1 to change, 1 to reconfigure.

"#]]
    );
    snapbox::assert_data_eq!(
        sandbox.plan("-- -var image=v2"),
        str![[r#"
Hosts:
-/+ replace web0
    ~ terraform_data.web[0] is replaced, since `triggers_replace` changes
    ? address: "192.0.2.1" -> (known after apply)
    ? var ip: "192.0.2.1" -> (known after apply)
      steps: puppet
  * reconfigure lb
    ? File[/etc/lb/web0], from web0
        ? content:
              @@ -1,3 +1,3 @@
              server
            - 192.0.2.1
            + (known after apply)
              80
      steps: puppet
Fleet: 1 to replace, 1 to reconfigure.
note: the facts of web0 are not known yet, so Puppet got the declared ones alone
note: the team's record has no receipt of web1, so no edit to the code is shown there

"#]]
    );
    assert!(
        !sandbox
            .plan("--format json -- -var token=second-secret")
            .contains("-secret")
    );
}

#[test]
fn against_a_commit_it_shows_what_the_code_changes_and_a_fault_fails_it() {
    let sandbox = project();
    sandbox.run("sh -c 'git init -q && git add manifests modules *.conf *.yaml && git -c user.name=a -c user.email=a@example.com commit -qm a'").ok();
    sandbox.write("modules/base/files/motd", "Welcome\nback\n");
    sandbox.write(
        "manifests/site.pp",
        MANIFEST.replace("file { '/etc/token':", "file { '/etc/token': mode => '0600',"),
    );
    let status = sandbox.run("git status --short").out;
    snapbox::assert_data_eq!(
        sandbox.plan("--against HEAD"),
        str![[r#"
Hosts:
  * reconfigure lb
    ~ File[/etc/motd]
        ~ content:
              @@ -1 +1,2 @@
              Welcome
            + back
      steps: puppet
  * reconfigure web0, web1
    ~ File[/etc/token]
        + mode: "0600"
      steps: puppet
Fleet: 3 to reconfigure.

"#]]
    );
    assert_eq!(sandbox.run("git status --short").out, status);
    assert!(
        sandbox
            .run("tfleet plan --against nowhere")
            .refused()
            .err
            .contains("no commit `nowhere`")
    );

    sandbox.append("manifests/site.pp", "file { ");
    let broken = sandbox.run("tfleet plan --against HEAD --out ../plan").exits(1);
    assert!(
        broken.out.contains("error: lb: ") && broken.out.contains("Syntax error"),
        "{broken}"
    );
}
