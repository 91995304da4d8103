//! States that real OpenTofu encrypted.

use snapbox::str;

use crate::backends::{code, http_backend};
use crate::support::servers::Server;
use crate::support::{Sandbox, TERRAFORM, TOFU, state, tool};

fn method(name: &str, provider: &str) -> String {
    format!(
        "key_provider \"pbkdf2\" \"{name}\" {{\n \
         iterations = 200000\n \
         {provider}\n \
         }}\n \
         method \"aes_gcm\" \"{name}\" {{ keys = key_provider.pbkdf2.{name} }}\n"
    )
}

fn apply(sandbox: &Sandbox) {
    for arguments in ["init", "apply -auto-approve"] {
        sandbox.run(&format!("{} {arguments}", tool(TOFU).display())).ok();
    }
}

#[test]
fn a_passphrase_opens_the_state_and_the_copy_stays_encrypted() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    let old = method(
        "old",
        "passphrase = \"the first long passphrase\"\n hash_function = \"sha256\"\n key_length = 24",
    );
    sandbox
        .set("TF_ENCRYPTION", format!("{old}state {{ method = method.aes_gcm.old }}"))
        .write("main.tf", code(&http_backend(&server)));
    apply(&sandbox);
    assert_eq!(sandbox.hosts(""), "default-1");
    assert_eq!(
        sandbox.run("tfleet state pull").ok().json()["resources"][0]["name"],
        "other"
    );
    sandbox.run("grep -r 192.0.2.1 .tfleet").exits(1);
    drop(server);
    assert_eq!(sandbox.hosts(""), "default-1");

    let new = method("new", "passphrase = \"the second long passphrase\"");
    sandbox.set(
        "TF_ENCRYPTION",
        format!("{old}{new}state {{\n method = method.aes_gcm.new\n fallback {{ method = method.aes_gcm.old }}\n }}"),
    );
    assert_eq!(sandbox.hosts("--offline"), "default-1");
    sandbox.set(
        "TF_ENCRYPTION",
        format!(
            "{}state {{ method = method.aes_gcm.old }}",
            old.replace("first", "wrong")
        ),
    );
    sandbox
        .run("tfleet hosts --offline")
        .shows(str![[r#"
exit 2
--- stderr
note: http://127.0.0.1:[PORT]/state/app: using the cache from [TIME]
error: http://127.0.0.1:[PORT]/state/app: the state is encrypted, and no configured passphrase opens it
 hint: check the passphrase and the name of key_provider.pbkdf2.old
"#]])
        .never_says("long passphrase");
    sandbox.set("TF_ENCRYPTION", "key_provider { passphrase = \"long passphrase");
    sandbox
        .run("tfleet hosts --offline")
        .shows(str![[r#"
exit 2
--- stderr
note: http://127.0.0.1:[PORT]/state/app: using the cache from [TIME]
error: TF_ENCRYPTION: line 1 column 16: invalid HCL: invalid block body; expected `}`, newline or identifier
 hint: `terraform validate` says more
"#]])
        .never_says("long passphrase");
    sandbox.unset("TF_ENCRYPTION");
    sandbox.run("tfleet hosts --offline").shows(str![[r#"
exit 2
--- stderr
note: http://127.0.0.1:[PORT]/state/app: using the cache from [TIME]
error: http://127.0.0.1:[PORT]/state/app: the state is encrypted (key_provider.pbkdf2.old)
 hint: set TF_ENCRYPTION, or read it from the folder that has the `encryption` block
"#]]);
}

#[test]
fn the_folders_block_may_take_its_passphrase_from_a_variable() {
    let mut sandbox = Sandbox::new();
    let block = method(
        "main",
        "passphrase = var.passphrase\n encrypted_metadata_alias = \"shared\"",
    );
    let block = format!("encryption {{\n {block}state {{ method = method.aes_gcm.main }}\n }}");
    sandbox
        .set("TF_VAR_passphrase", "from the environment, long")
        .write("main.tf", code(&block) + "\nvariable \"passphrase\" {}");
    apply(&sandbox);
    assert_eq!(
        [sandbox.hosts(""), sandbox.hosts("--from terraform.tfstate")],
        ["default-1", "default-1"]
    );
    for file in ["terraform.tfstate", "terraform.tfstate.d/prod/terraform.tfstate"] {
        let run = sandbox
            .write(file, state(Vec::new()))
            .run(&format!("tfleet hosts --from {file}"))
            .refused();
        assert!(run.err.contains("the state is not encrypted"), "{run}");
    }
    sandbox
        .write("pulled.json", state(Vec::new()))
        .run("tfleet hosts --from pulled.json")
        .ok();
}

#[test]
fn other_key_providers_go_through_tofu() {
    let sandbox = Sandbox::new();
    let chained = method("first", "passphrase = \"a passphrase that is long\"")
        + &method("second", "chain = key_provider.pbkdf2.first");
    sandbox.write(
        "main.tf",
        code(&format!(
            "encryption {{\n {chained}state {{ method = method.aes_gcm.second }}\n }}"
        )),
    );
    apply(&sandbox);
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: .: only OpenTofu can decrypt a state with the keys key_provider.pbkdf2.first, key_provider.pbkdf2.second, and neither terraform nor tofu is on PATH
 hint: install one, or set `program` under [terraform] in tfleet.toml
"#]]);
    assert_eq!(sandbox.install(TOFU).hosts(""), "default-1");
}

#[test]
fn a_plain_state_is_refused_exactly_where_opentofu_refuses_it() {
    let mut sandbox = Sandbox::with(TOFU);
    let server = Server::emulator(&mut sandbox);
    sandbox.write("main.tf", code(&http_backend(&server)));
    apply(&sandbox);
    assert_eq!(sandbox.hosts(""), "default-1");
    let methods = method("k", "passphrase = \"a passphrase that is long\"") + "method \"unencrypted\" \"old\" {}\n";
    let (own, plain) = ("method = method.aes_gcm.k", "method = method.unencrypted.old");
    let chain = format!("state {{\n {own}\n fallback {{\n {own}\n fallback {{ {plain} }}\n }}\n }}");
    for (in_code, in_variable, is_read) in [
        (format!("plan {{ {own} }}"), String::new(), true),
        (format!("state {{ {own} }}"), String::new(), false),
        (String::new(), format!("state {{ {own} }}"), false),
        (chain.clone(), String::new(), true),
        (
            chain.clone(),
            format!("state {{\n {own}\n fallback {{ {own} }}\n }}"),
            false,
        ),
        (format!("state {{\n {own}\n enforced = true\n }}"), chain, false),
    ] {
        let blocks = format!("{}\n encryption {{\n {methods}{in_code}\n }}", http_backend(&server));
        sandbox
            .set("TF_ENCRYPTION", in_variable)
            .write("main.tf", code(&blocks));
        assert_eq!(sandbox.run("tofu state list").code == Some(0), is_read, "{blocks}");
        for command in ["hosts", "hosts --offline", "state list"] {
            let run = sandbox.run(&format!("tfleet {command}"));
            assert_eq!(run.code == Some(0), is_read, "{run}");
            assert_eq!(run.err.contains("the state is not encrypted"), !is_read, "{run}");
        }
    }
}

#[test]
fn an_encryption_block_chooses_opentofu_whoever_wrote_the_state() {
    let sandbox = Sandbox::with(TOFU);
    let methods = method("k", "passphrase = \"a passphrase that is long\"");
    let block = format!("terraform {{\n encryption {{\n {methods} state {{ method = method.aes_gcm.k }}\n }}\n }}");
    sandbox.install(TERRAFORM).write("main.tf", block);
    let checked = sandbox.run("tfleet doctor");
    let program = checked.out.lines().find(|line| line.contains("terraform: "));
    assert!(program.is_some_and(|line| line.contains("/tofu ")), "{checked}");
}
