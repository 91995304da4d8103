//! A marker in every sensitive place must show in no table, error, log, process argument or readable file.

use serde_json::json;
use snapbox::str;

use crate::backends::{TOKEN, http_backend};
use crate::support::servers::Server;
use crate::support::site::Site;
use crate::support::sshd::Machines;
use crate::support::{Cases, Sandbox, TERRAFORM, TOFU, resource};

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
    let temporary = sandbox.outside("tmp");
    sandbox.set("TMPDIR", temporary.display()).run("mkdir ../tmp").ok();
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
    let settings = "[team]\n\
        store = '../record'\n\
        [backend]\n\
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
    sandbox
        .write("rotated.tfvars", "secret = \"MARKER-rotated\"")
        .run("chmod 600 rotated.tfvars")
        .ok();

    let commands = [
        "plan",
        "plan --format json",
        "plan --format markdown --out plan",
        "up --yes",
        "status --format json",
        "configure --check",
        "configure --format json --batch 1",
        "plan --format markdown -- -var-file=rotated.tfvars",
        "plan --format json -- -var-file=rotated.tfvars",
        "logs",
        "history --format json",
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
    let doctor = sandbox.run("tfleet -vv doctor").exits(1).never_says(MARKER);
    assert!(doctor.out.contains("ok    state: "), "{doctor}");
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
    let in_records = sandbox.run(&format!("grep -rl {MARKER} .tfleet/logs ../machine2/.tfleet/receipts"));
    assert_eq!(in_records.exits(1).out, "");
    assert_eq!(sandbox.run("ls -A ../tmp").words(), "");

    // ssh makes the list of host keys itself, which are public.
    assert_eq!(sandbox.mode(".tfleet"), 0o700);
    let open = "find .tfleet -type f -size +0 -perm /077 ! -name known_hosts ! -name .gitignore ! -name '*.lock' ! -path '*/salt/*'";
    assert_eq!(sandbox.run(open).words(), "");

    for command in [
        "inventory",
        "roster",
        "puppet enc a",
        "render ini",
        "render yaml",
        "explain a --show-sensitive",
    ] {
        let run = sandbox.run(&format!("tfleet {command}")).ok();
        assert!(run.out.contains(MARKER), "{run}");
    }

    sandbox
        .write("manifests/site.pp", "fail(lookup('from_output'))")
        .run("tfleet puppet check")
        .shows(str![[r#"
exit 1
--- stderr
error: a: Evaluation Error: Error while evaluating a Function Call, (sensitive) (file: manifests/site.pp, line: 1, column: 1)
error: the check found 1 error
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

#[test]
fn a_private_key_and_a_proxys_token_show_in_no_table_and_no_log() {
    let proxy = "-o ProxyCommand='false --token MARKER' -o SetEnv=TOKEN=MARKER";
    let sandbox = Sandbox::with_fleet(json!({"hosts": {
        "keyed": {"address": "127.0.0.1", "port": 9, "private_key": "MARKER"},
        "tunnelled": {"address": "127.0.0.1", "port": 9, "vars": {"ansible_ssh_common_args": proxy}},
    }}));
    for command in ["hosts keyed --format json --show-sensitive", "explain keyed"] {
        sandbox.run(&format!("tfleet -vv {command}")).ok().never_says(MARKER);
    }
    let run = sandbox.run("tfleet -vv run '*' -- true").exits(1).never_says(MARKER);
    assert!(run.err.contains("ProxyCommand=(sensitive)"), "{run}");
}

#[test]
fn a_matcher_gets_sensitive_vars_and_v_shows_none_of_its_arguments() {
    let sandbox = Sandbox::with_fleet(json!({"hosts": {"a": {"password": "LOGIN", "vars": {"password": MARKER}}}}));
    sandbox.script("match", r#"cat >../request; echo '["a"]'"#);
    sandbox.append("tfleet.toml", "matchers.own.command = ['./match', 'MARKER']");
    sandbox.run("tfleet -vv hosts --matcher own x").ok().never_says(MARKER);
    let request = sandbox.read("../request");
    assert!(request.contains(MARKER) && !request.contains("LOGIN"), "{request}");
}

#[test]
fn a_read_of_a_local_state_opens_no_socket() {
    let sandbox = Sandbox::with_state(vec![resource(
        "aws_instance.a",
        json!({"id": "i-1", "public_ip": "192.0.2.1"}),
    )]);
    let sockets_of = |command: &str| {
        sandbox.run(&format!("strace -f -qq -e trace=socket -o ../sockets tfleet {command}"));
        sandbox.read("../sockets").matches("AF_INET").count()
    };
    for command in [
        "init --ansible --no-provider",
        "hosts",
        "inventory --known-hosts",
        "--version",
    ] {
        assert_eq!(sockets_of(command), 0, "{command}");
    }
    assert_ne!(sockets_of("--from http://127.0.0.1:9/state hosts"), 0);
}

#[test]
fn only_its_owner_can_enter_a_temporary_folder() {
    let mut sandbox = Sandbox::with(TERRAFORM);
    let temporary = sandbox.outside("tmp");
    sandbox.set("TMPDIR", temporary.display()).run("mkdir ../tmp").ok();
    let watch = format!(
        "stat -c '%a %n' {}/tfleet-* >>{}",
        temporary.display(),
        sandbox.outside("modes").display()
    );
    sandbox.script("../bin/watched", &format!("{watch} 2>/dev/null; exec terraform \"$@\""));
    sandbox.script("../bin/ruby", &format!("{watch}; exec /usr/bin/ruby \"$@\""));
    sandbox
        .declare_in_output(json!({"a": {}}))
        .write("manifests/site.pp", "");
    sandbox.run("TFLEET_TERRAFORM=watched tfleet plan").ok();
    sandbox.run("terraform apply -auto-approve").ok();
    sandbox.run("tfleet puppet check").ok();
    let modes = sandbox.read("../modes");
    assert!(
        modes.contains("tfleet-plan") && modes.contains("tfleet-puppet"),
        "{modes}"
    );
    assert!(modes.lines().all(|line| line.starts_with("700 ")), "{modes}");
}

#[test]
fn a_task_shows_no_value_from_a_vault_however_ansible_came_by_it() {
    let mut sandbox = Sandbox::new();
    sandbox.set("ANSIBLE_GATHERING", "explicit").install_ansible();
    sandbox
        .set("ANSIBLE_VAULT_PASSWORD_FILE", "key")
        .install("ansible/bin/ansible-vault");
    let site = Site::start(&sandbox, 1, "[[steps]]\nansible = ['site.yml', '-e', '@extra.yml']");
    site.write("key", "opens-the-vault")
        .write("group_vars/all/vault.yml", "db: {password: of-a-group}\npin: 482913")
        .write("extra.yml", "extra: of-an-argument")
        .write("included.yml", "included: of-a-task")
        .write("token", "of-a-file");
    site.run("ansible-vault encrypt group_vars/all/vault.yml extra.yml included.yml token")
        .ok();
    site.run("ansible-vault encrypt_string --name inline 'of: a-var' --output group_vars/all/inline.yml")
        .ok();
    let playbook = "
- hosts: all
  tasks:
    - include_vars: included.yml
    - shell: echo saw {{ db.password }} {{ pin }} {{ extra }} {{ included }} {{ lookup('file', 'token') }} {{ inline }}; false
";
    site.write("site.yml", playbook)
        .run("tfleet init --ansible --no-provider")
        .ok();

    let (failed, logged) = (site.run("tfleet configure").exits(1), site.run("tfleet logs").ok());
    for run in [failed, logged] {
        let masked = format!("saw {}", ["(sensitive)"; 6].join(" "));
        assert!(run.transcript().contains(&masked), "{run}");
        run.never_says("of-a").never_says("a-var").never_says("482913");
    }
    let shown = site.run("tfleet configure --show-sensitive").exits(1);
    assert!(shown.transcript().contains("saw of-a-group 482913"), "{shown}");
}
