//! The driver, under Terraform 0.12, current Terraform and OpenTofu.

use rustix::process::Signal;
use serde_json::json;
use snapbox::str;

use crate::support::{Background, Sandbox, TERRAFORM, TERRAFORM_0_12, TOFU, eventually, resource, state, tool};

const PROGRAMS: [&str; 3] = [TERRAFORM_0_12, TERRAFORM, TOFU];

/// Whatever `terraform` is, it warns on stderr, and `calls` lists how it was run.
fn logged(program: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script(
        "../bin/terraform",
        &format!(
            "echo $1 >> calls; echo 'Error: only noise' >&2; exec {} \"$@\"",
            tool(program).display()
        ),
    );
    sandbox
}

/// Two resources, and as many hosts as the variable `n` says.
fn project(program: &str) -> Sandbox {
    let sandbox = logged(program);
    if program == TERRAFORM_0_12 {
        let plugin = tool("terraform-0.12/bin/terraform-provider-null_v2.1.2_x4");
        sandbox
            .run(&format!(
                "install -D -t terraform.d/plugins/linux_amd64 {}",
                plugin.display()
            ))
            .ok();
    }
    let code = r#"
        terraform {
          backend "local" {}
        }
        variable "n" { default = 0 }
        resource "TYPE" "a" { count = 2 }
        output "tfleet" {
          value = { hosts = { for i in range(var.n) : "web${i}" => { address = "127.0.0.1", port = 9 } } }
        }"#;
    sandbox.write("main.tf", code.replace("TYPE", resource_type(program)));
    sandbox
}

fn resource_type(program: &str) -> &'static str {
    if program == TERRAFORM_0_12 {
        "null_resource"
    } else {
        "terraform_data"
    }
}

fn applied(program: &str) -> Sandbox {
    let sandbox = project(program);
    sandbox.run("tfleet up --yes").ok();
    sandbox
}

#[test]
fn up_applies_only_after_a_yes() {
    for program in PROGRAMS {
        let sandbox = project(program);
        sandbox.run("tfleet up").shows(str![[r#"
exit 2
--- stderr
...
error: nobody answered, so nothing was changed
 hint: pass --yes where there is no terminal
"#]]);
        sandbox.feed("tfleet up", "no\n").shows(str![[r#"
exit 2
--- stderr
...
Apply this plan? [y/N] error: cancelled, and nothing was changed
"#]]);
        sandbox.run("tfleet up --yes absent -- -var n=2").shows(str![[r#"
exit 1
--- stderr
...
error: no host matches `absent`
 hint: `tfleet hosts` lists them, and `tfleet explain HOST --target …` says why
nothing was applied
"#]]);
        sandbox
            .feed("tfleet up --timeout 1s -- -var n=2 -parallelism 1", "yes\n")
            .shows(str![[r#"
exit 1
--- stderr
...
  + create  web0, web1
...
Summary: 0 ok, 2 failed
FAILED web0: wait: no login before the deadline (exit 255: ssh: connect to host 127.0.0.1 port 9: Connection refused)
FAILED web1: wait: no login before the deadline (exit 255: ssh: connect to host 127.0.0.1 port 9: Connection refused)
error: 2 of 2 hosts failed: web0, web1
 hint: `tfleet up --changed -- -var n=2 -parallelism 1` finishes the work
"#]]);
        assert_eq!(sandbox.hosts(""), "web0 web1");
        assert_eq!(
            sandbox.read("calls").lines().filter(|call| *call == "init").count(),
            1,
            "{program}"
        );
    }
}

#[test]
fn down_destroys_only_after_a_yes() {
    for program in PROGRAMS {
        let sandbox = applied(program);
        sandbox.run("tfleet down").shows(str![[r#"
exit 2
--- stderr
...
Destroy all of this? [y/N] 
error: nobody answered, so nothing was changed
 hint: pass --yes where there is no terminal
"#]]);
        assert_eq!(sandbox.run("tfleet state list").ok().out.lines().count(), 2);
        sandbox.run("tfleet down --yes -- -var n=2").ok();
        assert_eq!(sandbox.run("tfleet state list").ok().out, "");
    }
}

#[test]
fn state_refresh_passes_its_arguments_on() {
    for program in PROGRAMS {
        let sandbox = applied(program);
        sandbox.run("tfleet state refresh -- -var n=1").ok();
        assert_eq!(sandbox.hosts(""), "web0", "{program}");
    }
}

#[test]
fn state_rm_saves_a_private_backup_first() {
    for program in PROGRAMS {
        let (sandbox, kind) = (applied(program), resource_type(program));
        let before = sandbox.read("terraform.tfstate");
        let removed = sandbox.run(&format!("tfleet state rm '{kind}.a[1]'")).ok();
        let backup = removed
            .err
            .lines()
            .find_map(|line| line.strip_prefix("saved a backup of the state in "))
            .unwrap();
        assert_eq!(sandbox.read(backup), before);
        assert_eq!(sandbox.mode(backup), 0o600);
        assert_eq!(sandbox.run("tfleet state list").ok().words(), format!("{kind}.a[0]"));
    }
}

#[test]
fn state_rm_of_what_is_not_there_fails() {
    let sandbox = applied(TERRAFORM);
    sandbox.run("tfleet state rm terraform_data.absent").shows(str![[r#"
exit 1
--- stderr
note: acting on folder [SANDBOX]/project, workspace default, backend local (terraform.tfstate)
error: terraform.tfstate: no resource matches terraform_data.absent
 hint: `tfleet state list` shows them all
"#]]);
}

#[test]
fn state_import_needs_no_resource_block_and_leaves_none() {
    for program in [TERRAFORM, TOFU] {
        let sandbox = applied(program);
        sandbox
            .run(r#"tfleet state import 'terraform_data.new["k"]' some-id"#)
            .shows(str![[r#"
exit 0
--- stderr
...
saved a backup of the state in .tfleet/backups/[..].tfstate
...
"#]]);
        assert_eq!(
            sandbox.run("tfleet state list terraform_data.new").ok().words(),
            r#"terraform_data.new["k"]"#
        );
        assert_eq!(sandbox.run("find . -name '*.tf'").words(), "./main.tf");
    }
}

#[test]
fn a_failed_import_leaves_the_state_and_the_code_as_they_were() {
    let sandbox = applied(TERRAFORM_0_12);
    // null_resource cannot be imported.
    sandbox
        .run("tfleet state import null_resource.new some-id")
        .shows(str![[r#"
exit 2
--- stderr
...
saved a backup of the state in .tfleet/backups/[..].tfstate
...
error: `terraform import` failed with exit 1
"#]]);
    assert_eq!(
        sandbox.run("tfleet state list").ok().words(),
        "null_resource.a[0] null_resource.a[1]"
    );
    assert_eq!(sandbox.run("find . -name '*.tf'").words(), "./main.tf");
}

#[test]
fn state_import_stops_at_code_that_it_cannot_read() {
    let sandbox = applied(TERRAFORM);
    sandbox.write("latin1.tf", b"# z\xfcrich\n");
    sandbox
        .run("tfleet state import terraform_data.new some-id")
        .shows(str![[r#"
exit 2
--- stderr
error: ./latin1.tf: line 1 is not UTF-8 text
 hint: save the file as UTF-8, or as UTF-16 with a byte order mark
"#]]);
    assert_eq!(sandbox.run("find . -name 'tfleet-import*'").out, "");
}

#[test]
fn import_reaches_into_a_module_and_installs_a_new_provider() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox
        .write("main.tf", "module \"m\" { source = \"./m\" }")
        .write("m/main.tf", "")
        .run("tfleet init --salt")
        .ok();
    sandbox
        .run("tfleet state import 'module.m.terraform_data.a[2]' id")
        .ok();
    sandbox.run("tfleet state import salt_host.web web").ok();
    sandbox.run("tfleet state import absent_thing.a id").exits(2);
    assert_eq!(
        sandbox.run("tfleet state list").ok().words(),
        "salt_host.web module.m.terraform_data.a[2]"
    );
    assert_eq!(sandbox.run("find . -name 'tfleet-import*'").out, "");
}

#[test]
fn the_program_is_the_setting_the_variable_the_writer_or_the_first() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox
        .install(TOFU)
        .write("main.tf", "resource \"terraform_data\" \"a\" {}");
    let variable = format!("TFLEET_TERRAFORM={}", tool(TERRAFORM).display());
    sandbox.run("tfleet doctor").shows(str![[r#"
exit 1
--- stdout
ok    terraform: [SANDBOX]/bin/terraform 1.[..]
...
--- stderr
error: found 1 error
"#]]);
    sandbox.run("tofu apply -auto-approve").ok();
    sandbox.run("tfleet doctor").shows(str![[r#"
exit 0
--- stdout
ok    terraform: [SANDBOX]/bin/tofu 1.[..]
...
--- stderr
note: the fleet is empty: no source declares a host or holds a machine that tfleet knows
"#]]);
    sandbox.run(&format!("{variable} tfleet doctor")).shows(str![[r#"
exit 0
--- stdout
ok    terraform: [REPOSITORY]/.tools/terraform/bin/terraform 1.[..]
...
--- stderr
note: the fleet is empty: no source declares a host or holds a machine that tfleet knows
"#]]);
    sandbox.write(
        "tfleet.toml",
        format!(
            "[terraform]\nprogram = '{}'",
            tool("terraform-0.11/bin/terraform").display()
        ),
    );
    sandbox.run(&format!("{variable} tfleet up --yes")).shows(str![[r#"
exit 2
--- stderr
error: [REPOSITORY]/.tools/terraform-0.11/bin/terraform is Terraform 0.11.14, and tfleet drives 0.12.0 and later
 hint: upgrade it; reading its state, as `tfleet hosts` does, works as it is
"#]]);
}

/// An `up` whose apply goes on until it is stopped.
fn applying() -> (Sandbox, Background) {
    let sandbox = Sandbox::with(TERRAFORM);
    let code = r#"
        resource "terraform_data" "a" {
          provisioner "local-exec" { command = "test -e started || { touch started; exec sleep 200; }" }
        }"#;
    let up = sandbox.write("main.tf", code).start("tfleet up --yes");
    eventually("the apply", || sandbox.exists("started"));
    (sandbox, up)
}

#[test]
fn a_second_up_names_the_one_that_is_running() {
    let (sandbox, up) = applying();
    let second = sandbox.run("tfleet up --yes").shows(str![[r#"
exit 2
--- stderr
error: [..] holds the lock for `tfleet up --yes`, since [..], from [..] (process [..])
 hint: wait for it with --lock-timeout. [..]
"#]]);
    assert!(second.err.contains(&format!("process {})", up.id())), "{second}");
}

#[test]
fn a_locked_state_is_reported_with_its_holder() {
    let (sandbox, _up) = applying();
    // As if a plain `terraform apply` held it, which knows nothing of the team's lock.
    sandbox.write("tfleet.toml", "team.store = 'clone'");
    let refresh = sandbox.run("tfleet state refresh").shows(str![[r#"
exit 2
--- stderr
...
error: the state is locked by [..]
 hint: wait for that run; if it is dead, run `terraform force-unlock [..]`
"#]]);
    assert!(
        refresh
            .err
            .contains(&format!("locked by {}@", sandbox.run("id -un").words())),
        "{refresh}"
    );
}

#[test]
fn an_interrupted_up_releases_the_lock_before_it_ends() {
    let (sandbox, mut up) = applying();
    up.signal(Signal::INT).finish().shows(str![[r#"
exit 2
--- stderr
...
error: interrupted
 hint: the plan may be partly applied; `tfleet up --changed` finishes the work
"#]]);
    assert!(!sandbox.exists(".terraform.tfstate.lock.info"));
    sandbox.run("tfleet up --yes").ok();
}

#[test]
fn an_up_right_after_a_killed_one_succeeds() {
    let (sandbox, mut up) = applying();
    assert_eq!(up.signal(Signal::KILL).finish().code, None);
    sandbox.run("tfleet up --yes").ok();
    assert!(!sandbox.exists(".tfleet/plan/tfplan"));
}

#[test]
fn state_list_and_show_filter_and_mask() {
    let mut web = resource(
        "aws_instance.web",
        json!({
            "id": "i-1",
            "cores": 2,
            "tags": {"a.b": "c", "key": "marked"},
            "copy": "marked",
            "db_password": "named",
            "disks": [{"gb": 8}],
        }),
    );
    web["instances"][0]["sensitive_attributes"] = json!([
        [{"type": "get_attr", "value": "tags"}, {"type": "index", "value": {"value": "key", "type": "string"}}],
    ]);
    let mut inner = resource(
        "terraform_data.a",
        json!({"id": "d", "input": {"value": [1], "type": ["tuple", ["number"]]}}),
    );
    inner["module"] = r#"module.zone["eu"].module.inner"#.into();
    let sandbox = Sandbox::with_state(vec![web, inner]);
    let inner = r#"module.zone["eu"].module.inner.terraform_data.a"#;
    for (filter, listed) in [
        ("aws_instance.web", "aws_instance.web"),
        ("--module root", "aws_instance.web"),
        ("module.zone", inner),
        ("--module zone", inner),
        ("--type 'terraform_*'", inner),
    ] {
        assert_eq!(sandbox.run(&format!("tfleet state list {filter}")).ok().words(), listed);
    }
    sandbox.run("tfleet state list 'module.zone[\"us\"]'").exits(1);
    sandbox.run("tfleet state list 'a.b.c.d'").shows(str![[r#"
exit 2
--- stderr
error: `a.b.c.d` is not a resource address
 hint: write it like module.zone["eu"].aws_instance.web[0], in single quotes
"#]]);

    let show = |arguments: &str| sandbox.run(&format!("tfleet state show {arguments}")).ok();
    show("--format table")
        .shows(str![[r#"
exit 0
--- stdout
ADDRESS                                          PROPERTY     VALUE
aws_instance.web                                 id           i-1
aws_instance.web                                 cores        2
aws_instance.web                                 tags         {"a.b":"c","key":"(sensitive)"}
aws_instance.web                                 copy         (sensitive)
aws_instance.web                                 db_password  (sensitive)
aws_instance.web                                 disks        [{"gb":8}]
module.zone["eu"].module.inner.terraform_data.a  id           d
module.zone["eu"].module.inner.terraform_data.a  input        [1]
"#]])
        .never_says("marked")
        .never_says("named");
    for (property, value) in [
        ("cores", json!(2)),
        ("tags.a.b", json!("c")),
        ("disks[0].gb", json!(8)),
        ("tags.key", json!("(sensitive)")),
        ("tags.key --show-sensitive", json!("marked")),
    ] {
        assert_eq!(
            show(&format!("--property {property}")).json(),
            json!({"aws_instance.web": value})
        );
    }
    assert_eq!(
        show("--type terraform_data --property input").json(),
        json!({inner: [1]})
    );
    sandbox.run("tfleet state show --property core").shows(str![[r#"
exit 1
--- stderr
error: unknown property `core`
 hint: did you mean `cores`?
"#]]);
    assert_eq!(
        sandbox.run("tfleet state pull").ok().out,
        sandbox.read("terraform.tfstate") + "\n"
    );
}

#[test]
fn state_show_keeps_both_resources_of_an_address_that_two_sources_have() {
    let sandbox = Sandbox::new();
    for name in ["east", "west"] {
        sandbox.write(
            &format!("{name}.tfstate"),
            state(vec![resource("aws_vpc.main", json!({"id": name}))]),
        );
    }
    let shown = sandbox
        .run("tfleet --from east.tfstate --from west.tfstate state show --property id")
        .ok()
        .json();
    assert_eq!(
        shown,
        json!({"east.tfstate: aws_vpc.main": "east", "west.tfstate: aws_vpc.main": "west"})
    );
}
