//! A marker in every sensitive place must show in no table, error, log, process argument or readable file.

use snapbox::str;

use crate::backends::{TOKEN, http_backend};
use crate::support::servers::Server;
use crate::support::sshd::Machines;
use crate::support::{Cases, Sandbox, TOFU};

const MARKER: &str = "MARKER";

#[test]
fn no_secret_shows_anywhere_that_a_person_or_another_user_looks() {
    let mut sandbox = Sandbox::with(TOFU);
    let server = Server::emulator(&mut sandbox);
    let encryption = "key_provider \"pbkdf2\" \"k\" {\n passphrase = \"MARKER-of-the-passphrase\"\n iterations = 200000\n }\n\
        method \"aes_gcm\" \"m\" { keys = key_provider.pbkdf2.k }\nstate { method = method.aes_gcm.m }";
    sandbox
        .set("TF_ENCRYPTION", encryption)
        .set("TF_VAR_secret", "MARKER-of")
        .set("TF_HTTP_PASSWORD", TOKEN)
        .set("ANSIBLE_SSH_ARGS", "-C");
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    let Machines { port, user, key, .. } = &machines;
    let backend = http_backend(&server).replace(&format!("password = \"{TOKEN}\""), "");
    sandbox.write(
        "main.tf",
        format!(
            r#"terraform {{
             {backend}
           }}
           variable "secret" {{ sensitive = true }}
           resource "salt_host" "a" {{
             salt_id = "a"
             host    = "127.0.0.2"
             port    = {port}
             user    = "{user}"
             priv    = {key:?}
             passwd  = "${{var.secret}}-password"
             pillar  = {{ token = {{ deep = "${{var.secret}}-var" }} }}
             grains  = {{ licence = "${{var.secret}}-fact" }}
           }}
           resource "tfleet_export" "a" {{
             type       = "notify"
             title      = "a"
             parameters = {{ message = "${{var.secret}}-export" }}
           }}
           output "tfleet" {{
             sensitive = true
             value     = {{ groups = {{ all = {{ vars = {{ from_output = "${{var.secret}}-output" }} }} }} }}
           }}"#
        ),
    );
    let settings = "[backend]\n\
        backup = 'backup.tfstate'\n\
        [ansible]\n\
        static_inventory = true\n\
        [[steps]]\n\
        command = ['tfleet', 'pillar', 'a']\n\
        [[steps]]\n\
        puppet = true";
    sandbox.write("tfleet.toml", settings).write(
        "manifests/site.pp",
        "Notify <<| |>>\n@@notify { 'b': message => lookup('from_output') }",
    );
    sandbox
        .write("environment.conf", "modulepath = modules")
        .run("tfleet init --salt")
        .ok();
    sandbox.run("tofu init").ok();

    let commands = [
        "up --yes",
        "hosts --format table",
        "hosts --format json",
        "explain a",
        "explain a --format json",
        "explain a --target 'I@token:deep:x or G@licence:x or I@from_output:x'",
        "state show",
        "state show --format table",
        "puppet check --format json",
        "puppet catalog a",
        "puppet exports",
        "run a -- true",
        "render prometheus",
        "render ssh-config",
        "render ini -o ini",
        "render yaml -o yaml",
        "render bolt -o bolt",
        "--help",
    ];
    let trace = "strace -f --seccomp-bpf -qq -s 9999 -e trace=execve -A -o ../arguments";
    for command in commands {
        sandbox
            .run(&format!("{trace} tfleet -vv {command}"))
            .ok()
            .never_says(MARKER)
            .never_says(TOKEN);
    }
    sandbox.run("tfleet -vv doctor").never_says(MARKER);
    let arguments = sandbox.read("../arguments");
    assert!(arguments.contains("BatchMode") || arguments.contains("NumberOfPasswordPrompts"));
    assert!(!arguments.contains(MARKER) && !arguments.contains(TOKEN));
    let pillar = sandbox.run("tfleet pillar a").ok().json();
    assert_eq!(
        [&pillar["token"]["deep"], &pillar["from_output"]],
        ["MARKER-of-var", "MARKER-of-output"]
    );
    let holding = |mode: &str| {
        sandbox
            .run(&format!(
                "find . ../home -type f {mode} -exec grep -l -e {MARKER} -e {TOKEN} {{}} +"
            ))
            .words()
    };
    assert_eq!(holding("-perm /077"), "");
    assert_ne!(holding(""), "");

    sandbox
        .write("manifests/site.pp", "fail(lookup('from_output'))")
        .run("tfleet puppet check")
        .shows(str![[r#"
exit 1
--- stderr
fault: a: Evaluation Error: Error while evaluating a Function Call, (sensitive) (file: manifests/site.pp, line: 1, column: 1)
error: the check found 1 fault
"#]])
        .never_says(MARKER);
}

#[test]
fn an_error_does_not_quote_the_file_that_it_is_in() {
    let mut cases = Cases::default();
    for (name, content) in [
        ("fleet.yaml", "hosts:\n  a:\n    password: \"MARKER\n"),
        ("fleet.yaml", "hosts: {a: {password: [MARKER]}}"),
        (
            "fleet.yaml",
            "hosts: {a: {password: MARKER-1, vars: {ansible_password: MARKER-2}}}",
        ),
        ("terraform.tfstate", r#"{"version": 4, "resources": "MARKER"}"#),
        ("tfleet.toml", "sources = ['postgres://u:MARKER@host' oops]"),
        ("tfleet.toml", "sources = 'postgres://u:MARKER@host'"),
        ("tfleet.toml", "sources = ['postgres://u:MARKER/x@host']"),
        ("tfleet.toml", "sources = ['http://u:MARKER@127.0.0.1:9/?token=MARKER']"),
        (
            "main.tf",
            "terraform {\n backend \"s3\" { secret_key = \"MARKER\" oops }\n}",
        ),
    ] {
        let from = if name == "fleet.yaml" { "--from fleet.yaml" } else { "" };
        let sandbox = Sandbox::new();
        sandbox
            .write(name, content)
            .run(&format!("tfleet -vv hosts {from}"))
            .refused()
            .never_says(MARKER);
        cases.add(content.trim_end(), sandbox.run(&format!("tfleet hosts {from}")));
    }
    cases.show("secrets/errors");
}
