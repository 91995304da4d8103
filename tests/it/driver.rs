//! The driver, under Terraform 0.12, current Terraform and OpenTofu.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Sandbox, TERRAFORM, TERRAFORM_0_12, TOFU, eventually, resource, state, tool};

/// Whatever `terraform` is, it warns on stderr, and `calls` lists how it was run.
fn logged(program: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script(
        "../bin/terraform",
        &format!("echo $1 >> calls; echo 'Error: only noise' >&2; exec {} \"$@\"", tool(program).display()),
    );
    sandbox
}

#[test]
fn up_down_and_the_state_commands_work_with_each_program() {
    for program in [TERRAFORM_0_12, TERRAFORM, TOFU] {
        let sandbox = logged(program);
        let is_old = program == TERRAFORM_0_12;
        let kind = if is_old { "null_resource" } else { "terraform_data" };
        if is_old {
            sandbox
                .link(&tool("terraform-0.12/bin/terraform-provider-null_v2.1.2_x4"), "null")
                .run("mkdir -p terraform.d/plugins/linux_amd64")
                .ok();
            sandbox.run("cp ../bin/null terraform.d/plugins/linux_amd64/terraform-provider-null_v2.1.2_x4").ok();
        }
        let output = "output \"tfleet\" { value = { hosts = { for i in range(var.n) : \"web${i}\" => { address = \"127.0.0.1\", port = 9 } } } }";
        sandbox.write("main.tf", format!("terraform {{\n backend \"local\" {{}}\n}}\nvariable \"n\" {{ default = 0 }}\nresource \"{kind}\" \"a\" {{ count = 2 }}\n{output}"));
        sandbox.run("tfleet up").exits(2).says(&["--yes"]);
        sandbox.feed("tfleet up", "no\n").exits(2).says(&["nothing was changed"]);
        sandbox.run("tfleet up --yes absent -- -var n=2").exits(1).says(&["no host matches", "nothing was applied"]);
        sandbox
            .feed("tfleet up --timeout 1s -- -var n=2 -parallelism 1", "yes\n")
            .exits(1)
            .says(&["+ create  web1", "FAILED web1: wait"]);
        assert_eq!(sandbox.hosts(""), "web0 web1");
        sandbox.run("tfleet state refresh -- -var n=2").ok();

        let before = sandbox.read("terraform.tfstate");
        let removed = sandbox.run(&format!("tfleet state rm '{kind}.a[1]'")).ok();
        let backup = removed.err.lines().find_map(|line| line.strip_prefix("saved a backup of the state in ")).unwrap();
        assert_eq!((sandbox.read(backup), sandbox.mode(backup)), (before, 0o600));
        assert_eq!(sandbox.run("tfleet state list").ok().words(), format!("{kind}.a[0]"));
        sandbox.run(&format!("tfleet state rm {kind}.absent")).exits(1).says(&["no resource matches"]);

        // null_resource cannot be imported, which makes it the failing case.
        sandbox
            .run(&format!("tfleet state import '{kind}.new[\"k\"]' some-id"))
            .exits(if is_old { 2 } else { 0 })
            .says(&["saved a backup"]);
        assert_eq!(sandbox.run("tfleet state list").ok().out.contains("new[\"k\"]"), !is_old);
        assert_eq!(sandbox.run("find . -name '*.tf'").words(), "./main.tf");

        sandbox.run("tfleet down").exits(2).says(&["Destroy all of this?"]);
        sandbox.run("tfleet down --yes -- -var n=2").ok();
        assert_eq!(sandbox.run("tfleet state list").ok().out, "");
        assert_eq!(sandbox.read("calls").lines().filter(|call| *call == "init").count(), 1, "{program}");
    }
}

#[test]
fn import_reaches_into_a_module_and_installs_a_new_provider() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.write("main.tf", "module \"m\" { source = \"./m\" }").write("m/main.tf", "").run("tfleet init --salt").ok();
    sandbox.run("tfleet state import 'module.m.terraform_data.a[2]' id").ok();
    sandbox.run("tfleet state import salt_host.web web").ok();
    sandbox.run("tfleet state import absent_thing.a id").exits(2);
    assert_eq!(sandbox.run("tfleet state list").ok().words(), "salt_host.web module.m.terraform_data.a[2]");
    assert_eq!(sandbox.run("find . -name 'tfleet-import*'").out, "");
}

#[test]
fn the_program_is_the_setting_the_variable_the_writer_or_the_first() {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.install(TOFU).write("main.tf", "resource \"terraform_data\" \"a\" {}");
    let chosen = |variables: &str, program: &str| {
        drop(sandbox.run(&format!("{variables} tfleet doctor")).says(&[&format!("bin/{program} ")]))
    };
    chosen("", "terraform");
    sandbox.run("tofu apply -auto-approve").ok();
    chosen("", "tofu");
    let variable = format!("TFLEET_TERRAFORM={}", tool(TERRAFORM).display());
    chosen(&variable, "terraform");
    sandbox
        .write("tfleet.toml", format!("[terraform]\nprogram = '{}'", tool("terraform-0.11/bin/terraform").display()));
    sandbox.run(&format!("{variable} tfleet up --yes")).refuses(&["Terraform 0.11.14", "0.12.0 and later"]);
}

#[test]
fn an_interrupted_or_killed_up_releases_the_lock() {
    for how in [Signal::INT, Signal::KILL] {
        let sandbox = Sandbox::with(TERRAFORM);
        let slow = "test -e started || { touch started; exec sleep 200; }";
        sandbox.write(
            "main.tf",
            format!("resource \"terraform_data\" \"a\" {{\n provisioner \"local-exec\" {{ command = \"{slow}\" }}\n}}"),
        );
        let mut up = sandbox.start("tfleet up --yes");
        eventually("the apply", || sandbox.exists("started"));
        sandbox.run("tfleet up --yes").refuses(&["another `tfleet up`", &format!("process {}", up.id())]);
        if how == Signal::INT {
            let holder = format!("locked by {}@", sandbox.run("id -un").words());
            sandbox.run("tfleet state refresh").exits(2).says(&[&holder, "force-unlock"]);
        }
        let ended = up.signal(how).finish();
        if how == Signal::INT {
            let hint = "the plan may be partly applied; `tfleet up --changed` finishes the work";
            assert!(ended.exits(2).err.ends_with(&format!("error: interrupted\n hint: {hint}\n")));
            assert!(!sandbox.exists(".terraform.tfstate.lock.info"));
        }
        sandbox.run("tfleet up --yes").ok();
        assert!(!sandbox.exists(".tfleet/plan/tfplan"));
    }
}

#[test]
fn state_list_and_show_filter_and_mask() {
    let mut web = resource(
        "aws_instance.web",
        json!({"id": "i-1", "cores": 2, "tags": {"a.b": "c", "key": "marked"}, "copy": "marked", "db_password": "named", "disks": [{"gb": 8}]}),
    );
    web["instances"][0]["sensitive_attributes"] = json!([[{"type": "get_attr", "value": "tags"}, {"type": "index", "value": {"value": "key", "type": "string"}}]]);
    let mut inner =
        resource("terraform_data.a", json!({"id": "d", "input": {"value": [1], "type": ["tuple", ["number"]]}}));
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
    sandbox.run("tfleet state list 'a.b.c.d'").refuses(&["not a resource address"]);

    let show = |arguments: &str| sandbox.run(&format!("tfleet state show {arguments}")).ok();
    show("--format table").says(&["cores", "(sensitive)"]).never_says("marked").never_says("named");
    for (property, value) in [
        ("cores", json!(2)),
        ("tags.a.b", json!("c")),
        ("disks[0].gb", json!(8)),
        ("tags.key", json!("(sensitive)")),
        ("tags.key --show-sensitive", json!("marked")),
    ] {
        assert_eq!(show(&format!("--property {property}")).json(), json!({"aws_instance.web": value}));
    }
    assert_eq!(show("--type terraform_data --property input").json(), json!({inner: [1]}));
    sandbox.run("tfleet state show --property core").exits(1).says(&["did you mean `cores`?"]);
    assert_eq!(sandbox.run("tfleet state pull").ok().out, sandbox.read("terraform.tfstate") + "\n");
}

#[test]
fn state_show_keeps_both_resources_of_an_address_that_two_sources_have() {
    let sandbox = Sandbox::new();
    for name in ["east", "west"] {
        sandbox.write(&format!("{name}.tfstate"), state(vec![resource("aws_vpc.main", json!({"id": name}))]));
    }
    let shown = sandbox.run("tfleet --from east.tfstate --from west.tfstate state show --property id").ok().json();
    assert_eq!(shown, json!({"east.tfstate: aws_vpc.main": "east", "west.tfstate: aws_vpc.main": "west"}));
}
