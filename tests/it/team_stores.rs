//! One contract for every store of the team's record. Google Cloud Storage and GitLab are our emulator's, and the others
//! are the real servers.

use serde_json::{Map, json};

use crate::backends::{TOKEN, code, consul_backend, http_backend, terraform};
use crate::support::servers::{AZURE_KEY, MINIO_SECRET, PG_SECRET, Server};
use crate::support::{Sandbox, TOFU, eventually};

const RACERS: usize = 50;
/// No host is contacted. The step holds the lock for as long as the file `hold` exists.
const SETTINGS: &str = r#"
backend.timeout = "2m"
defaults = [{ vars = { ansible_connection = "local" } }]
steps = [{ command = ["sh", "-c", "echo won >>../log; while test -e ../hold; do sleep 0.1; done"] }]
"#;

/// Gives the project and a clone for each racer this store.
fn use_store(sandbox: &Sandbox, store: &str) {
    for folder in (0..RACERS)
        .map(|number| format!("../clone{number}"))
        .chain([".".to_owned()])
    {
        sandbox.write(&format!("{folder}/fleet.yaml"), "hosts: {a: {}}").write(
            &format!("{folder}/tfleet.toml"),
            format!("sources = ['fleet.yaml']\nteam.store = '{store}'{SETTINGS}"),
        );
    }
}

/// The first round is on a store that is still empty.
fn contract(sandbox: &Sandbox, store: &str) {
    use_store(sandbox, store);
    for _round in 0..2 {
        sandbox.write("../hold", "");
        let mut racers = Vec::from_iter(
            (0..RACERS).map(|number| sandbox.start(&format!("tfleet --dir ../clone{number} configure"))),
        );
        let mut has_ended = || racers.iter_mut().map(|it| usize::from(it.has_ended())).sum::<usize>();
        let winners = || {
            std::fs::read_to_string(sandbox.outside("log"))
                .unwrap_or_default()
                .lines()
                .count()
        };
        eventually("each to win or to lose", || has_ended() + winners() == RACERS);
        sandbox.remove("../hold");

        let (won, lost): (Vec<_>, Vec<_>) = racers
            .iter_mut()
            .map(|it| it.finish())
            .partition(|it| it.code == Some(0));
        assert_eq!((won.len(), sandbox.log().as_str()), (1, "won"), "{}", lost[0]);
        for run in lost {
            assert!(run.err.contains("holds the lock for `tfleet --dir ../clone"), "{run}");
        }
    }
    assert_eq!(sandbox.history(""), ["2 ok a=ok", "1 ok a=ok"]);
    assert_eq!(sandbox.status(), ["a: current"]);
    assert!(
        sandbox
            .run("tfleet doctor --no-logins")
            .ok()
            .out
            .contains("ok    the team's record")
    );
}

/// With no setting. Terraform has made the workspaces `default` and `prod`.
pub fn record_beside_state(sandbox: &Sandbox) {
    let terraforms_view = |arguments: &str| {
        sandbox
            .run(&format!(
                "{} {arguments}",
                crate::support::tool(crate::support::TERRAFORM).display()
            ))
            .ok()
            .out
    };
    let before = ["workspace list", "state pull"].map(terraforms_view);
    sandbox.write("tfleet.toml", SETTINGS);
    for workspace in ["default", "prod"] {
        sandbox.run(&format!("tfleet --workspace {workspace} configure")).ok();
        sandbox.remove(".tfleet");
        assert_eq!(
            sandbox.history(&format!("--workspace {workspace}")),
            [format!("1 ok {workspace}-1=ok")]
        );
    }
    assert_eq!(["workspace list", "state pull"].map(terraforms_view), before);
    sandbox.remove("tfleet.toml");
}

#[test]
fn a_folder() {
    let sandbox = Sandbox::new();
    contract(&sandbox, "../record");
    assert_eq!(
        [sandbox.mode("../record"), sandbox.mode("../record/head.json")],
        [0o700, 0o600]
    );
}

fn minio(sandbox: &mut Sandbox) -> Server {
    let server = Server::minio(sandbox);
    sandbox
        .set("AWS_ACCESS_KEY_ID", "tester")
        .set("AWS_SECRET_ACCESS_KEY", MINIO_SECRET)
        .set("AWS_ENDPOINT_URL_S3", format!("http://127.0.0.1:{}", server.port));
    server
}

#[test]
fn s3() {
    let mut sandbox = Sandbox::new();
    let _server = minio(&mut sandbox);
    contract(&sandbox, "s3://states/prod.tfleet");
}

#[test]
fn gcs() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    sandbox.set("GOOGLE_OAUTH_ACCESS_TOKEN", TOKEN);
    contract(&sandbox, "gs://states/prod");

    use_store(&sandbox, "gs://states/other");
    server.fault(&sandbox, "unconditional");
    let refused = sandbox.run("tfleet configure").exits(2);
    assert!(refused.err.contains("ignores the conditions of a write"), "{refused}");
    assert_eq!(sandbox.log(), "");
}

#[test]
fn azurerm() {
    let mut sandbox = Sandbox::new();
    let proxy = Server::emulator(&mut sandbox);
    let _azurite = Server::azurite(&sandbox, &proxy);
    sandbox.set("ARM_ACCESS_KEY", AZURE_KEY);
    contract(&sandbox, "azurerm://account/states/prod.tfleet");
}

#[test]
fn consul() {
    let sandbox = Sandbox::new();
    let server = Server::consul(&sandbox);
    contract(&sandbox, &format!("consul://127.0.0.1:{}/prod", server.port));

    let vars: Map<_, _> = (0..190).map(|number| (format!("v{number}"), json!(0))).collect();
    let hosts: Map<_, _> = (0..300)
        .map(|number| (format!("h{number}"), json!({"vars": vars})))
        .collect();
    sandbox.write("fleet.yaml", json!({"hosts": hosts}).to_string());
    sandbox.run("tfleet configure").ok();
    let keys = sandbox.run(&format!(
        "curl -s http://127.0.0.1:{}/v1/kv/prod.tfleet/receipts/?keys",
        server.port
    ));
    assert_eq!(
        keys.json().as_array().unwrap().len(),
        2,
        "the receipts take two chunks, and no old ones stay"
    );
    sandbox.run("tfleet status").ok();
}

#[test]
fn pg() {
    let sandbox = Sandbox::new();
    let server = Server::postgres(&sandbox);
    let url = |user: &str| format!("postgres://{user}:{PG_SECRET}@127.0.0.1:{}/postgres", server.port);
    contract(&sandbox, &url("tester"));

    let grants = "CREATE ROLE reader LOGIN PASSWORD 'pg-secret-word'; GRANT USAGE ON SCHEMA terraform_remote_state TO reader; \
        GRANT SELECT ON terraform_remote_state.states_tfleet TO reader";
    sandbox.run(&format!("psql {} -c \"{grants}\"", url("tester"))).ok();
    use_store(&sandbox, &url("reader"));
    let needed = "grant SELECT, INSERT and UPDATE on \"terraform_remote_state\".\"states_tfleet\"";
    assert!(
        sandbox
            .run("tfleet configure")
            .exits(2)
            .never_says(PG_SECRET)
            .err
            .contains(needed)
    );
    assert!(sandbox.run("tfleet doctor --no-logins").ok().out.contains(needed));
    assert_eq!(
        (sandbox.log().as_str(), sandbox.status(), sandbox.history("").len()),
        ("", vec!["a: current".to_owned()], 2)
    );
}

#[test]
fn http() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    let address = format!("127.0.0.1:{}/api/v4/projects/1/terraform/state/prod", server.port);
    contract(&sandbox, &format!("http://tester:{TOKEN}@{address}"));

    // A writer that was killed has left the server's lock.
    let lock = r#"{"ID": "dead", "Created": "2020-01-01T00:00:00Z"}"#;
    sandbox
        .run(&format!(
            "curl -sf -u tester:{TOKEN} -d '{lock}' http://{address}-head/lock"
        ))
        .ok();
    sandbox.run("tfleet configure").ok();
}

#[test]
fn a_backend_with_no_room_for_the_record_is_told_of_early_and_refused_until_a_store_is_named() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    crate::backends::applied(&sandbox, &http_backend(&server));
    sandbox.write("tfleet.toml", SETTINGS);
    for (command, status) in [("init --no-provider", 0), ("doctor --no-logins", 1), ("configure", 2)] {
        let run = sandbox.run(&format!("tfleet {command}")).exits(status);
        assert!(run.transcript().contains("add `store = \"URL\"` under [team]"), "{run}");
    }
    assert_eq!(sandbox.run("tfleet inventory").ok().err, "");

    // The second address has the login of the first.
    sandbox.write(
        "tfleet.toml",
        format!("team.store = 'http://127.0.0.1:{}/state/team'{SETTINGS}", server.port),
    );
    sandbox.run("tfleet configure").ok();
    server.fault(&sandbox, "none");
    sandbox.remove(".tfleet");
    sandbox.run("tfleet inventory --known-hosts").ok();
    assert_eq!(
        server.fault(&sandbox, "none"),
        ["GET /state/app 200", "GET /state/team-fleet 200"]
    );
    for command in ["status", "history", "configure --check", "doctor --no-logins"] {
        sandbox.run(&format!("tfleet {command}"));
    }
    assert!(
        server
            .fault(&sandbox, "none")
            .iter()
            .all(|request| request.starts_with("GET "))
    );
}

#[test]
fn a_store_that_is_down_refuses_a_change_and_no_read() {
    let sandbox = Sandbox::new();
    let server = Server::consul(&sandbox);
    sandbox.write("main.tf", code(&consul_backend(&server, false))).write(
        "tfleet.toml",
        format!("team.store = 'consul://127.0.0.1:9/prod'{SETTINGS}"),
    );
    terraform(&sandbox, "init");
    terraform(&sandbox, "apply -auto-approve");
    let refused = sandbox.run("tfleet configure").exits(2);
    assert!(
        refused
            .err
            .contains("the team's record at consul://127.0.0.1:9/prod.tfleet: it is unreachable"),
        "{refused}"
    );
    assert_eq!((sandbox.log().as_str(), sandbox.hosts("").as_str()), ("", "default-1"));
    sandbox.run("tfleet status").exits(1);
    assert!(
        sandbox
            .run("tfleet --offline configure")
            .ok()
            .err
            .contains("unseen and unchecked by other clones")
    );
}

fn encryption(passphrase: &str, state: &str) -> String {
    let key = |name: &str, provider: &str| {
        format!(
            "key_provider \"pbkdf2\" \"{name}\" {{\n iterations = 200000\n {provider}\n}}\n\
                 method \"aes_gcm\" \"{name}\" {{ keys = key_provider.pbkdf2.{name} }}\n"
        )
    };
    let first = key("first", &format!("passphrase = \"{passphrase}\""));
    // Only OpenTofu follows a chain, as only it can ask a key service.
    let second =
        key("inner", &format!("passphrase = \"{passphrase}\"")) + &key("second", "chain = key_provider.pbkdf2.inner");
    format!("encryption {{\n{first}{second}method \"unencrypted\" \"plain\" {{}}\nstate {{\n{state}\n}}\n}}")
}

#[test]
fn the_record_is_encrypted_as_the_state_is_and_follows_each_change_of_its_key() {
    let sandbox = Sandbox::with(TOFU);
    let documents = || {
        sandbox
            .run("sh -c 'cat .terraform.tfstate.tfleet/h*.json .terraform.tfstate.tfleet/[fr]*.json'")
            .ok()
            .out
    };
    sandbox.write("tfleet.toml", SETTINGS).write("main.tf", code(""));
    sandbox.run("tfleet up --yes").ok();
    sandbox.run("tfleet configure").ok();
    assert!(!documents().contains("encrypted_data"));

    for (runs, method, earlier) in [
        (4, "aes_gcm.first", "unencrypted.plain"),
        (6, "aes_gcm.second", "aes_gcm.first"),
    ] {
        let with = |state: &str| sandbox.write("main.tf", code(&encryption("the long passphrase", state)));
        with(&format!(
            "method = method.{method}\nfallback {{ method = method.{earlier} }}"
        ));
        sandbox.run(&format!("tfleet up --yes -- -var generation={runs}")).ok();
        with(&format!("method = method.{method}"));
        sandbox.run("tfleet configure --outdated").ok();
        assert_eq!(sandbox.history("").len(), runs);
        assert_eq!(
            documents().matches("\"encrypted_data\"").count(),
            documents().matches("\"nonce\"").count()
        );
    }
    sandbox.write(
        "main.tf",
        code(&encryption("another long passphrase", "method = method.aes_gcm.second")),
    );
    sandbox.run("tfleet history").refused().never_says("long passphrase");
}
