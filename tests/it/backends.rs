//! One contract for every backend: real Terraform writes, and tfleet reads with no Terraform to fall back on.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use serde_json::json;
use snapbox::str;

use crate::support::servers::{Certificates, MINIO_SECRET, PG_SECRET, Server, free_port};
use crate::support::{Sandbox, TERRAFORM, TOFU, resource, state, tool};

pub const TOKEN: &str = "emulator-secret-token";

/// One host, named after the workspace and the generation, and something that no copy should hold.
pub fn code(backend: &str) -> String {
    format!(
        r#"terraform {{
             {backend}
           }}
           variable "generation" {{ default = 1 }}
           variable "padding" {{ default = 0 }}
           resource "terraform_data" "other" {{
             input = ["not-for-the-fleet", [for i in range(var.padding) : [for j in range(1000) : sha512("${{i}} ${{j}}")]]]
           }}
           output "tfleet" {{
             value = {{ hosts = {{ "${{terraform.workspace}}-${{var.generation}}" = {{ address = "192.0.2.1" }} }} }}
           }}"#
    )
}

/// Terraform, which is not on the sandbox's `PATH`.
pub fn terraform(sandbox: &Sandbox, arguments: &str) {
    sandbox.run(&format!("{} {arguments}", tool(TERRAFORM).display())).ok();
}

pub fn applied(sandbox: &Sandbox, backend: &str) {
    sandbox.write("main.tf", code(backend));
    terraform(sandbox, "init -input=false");
    terraform(sandbox, "apply -auto-approve");
}

pub fn contract(sandbox: &Sandbox, backend: &str, url: &str) {
    applied(sandbox, backend);
    assert_eq!(sandbox.hosts(""), "default-1");
    assert_eq!(sandbox.hosts(&format!("--from '{url}'")), "default-1");
    assert_eq!(sandbox.run("tfleet state list").ok().words(), "terraform_data.other");

    terraform(sandbox, "workspace new prod");
    terraform(sandbox, "apply -auto-approve");
    assert_eq!(sandbox.hosts(""), "prod-1");
    assert_eq!(
        sandbox.run("TF_WORKSPACE=default tfleet hosts").ok().words(),
        "default-1"
    );
    assert_eq!(
        sandbox
            .run("TF_WORKSPACE=default tfleet hosts --workspace prod")
            .ok()
            .words(),
        "prod-1"
    );
    assert_eq!(sandbox.hosts(&format!("--from '{url}' --workspace prod")), "prod-1");
    sandbox.run("tfleet hosts --workspace stage").shows(str![[r#"
exit 2
--- stderr
error: .: there is no workspace `stage`
 hint: the workspaces are: default, prod
"#]]);
    assert_eq!(sandbox.read(".terraform/environment"), "prod");
    if !backend.contains("hostname") {
        crate::team_stores::record_beside_state(sandbox);
    }

    terraform(sandbox, "apply -auto-approve -var generation=2");
    assert_eq!(sandbox.hosts(""), "prod-2");
    assert_eq!(sandbox.hosts("--offline"), "prod-2");

    // A fresh clone, which has only the backend block.
    sandbox.remove(".terraform");
    assert_eq!(sandbox.hosts(""), "default-1");
    sandbox.write(
        "tfleet.toml",
        "[[sources]]\nfrom = '.'\nworkspace = '*'\nprefix = 'eu-'\ngroups = ['{workspace}']",
    );
    assert_eq!(sandbox.hosts(""), "eu-default-1 eu-prod-2");
    assert_eq!(sandbox.hosts("--offline -N prod"), "eu-prod-2");
    sandbox.remove("tfleet.toml");
}

#[test]
fn local() {
    let sandbox = Sandbox::new();
    contract(
        &sandbox,
        "backend \"local\" {\n path = \"state/main.json\"\n workspace_dir = \"state/others\"\n }",
        sandbox.dir.to_str().unwrap(),
    );
    assert!(sandbox.exists("state/others/prod/terraform.tfstate"));
}

pub fn consul_backend(server: &Server, gzip: bool) -> String {
    format!(
        "backend \"consul\" {{\n address = \"127.0.0.1:{}\"\n path = \"team/app\"\n gzip = {gzip}\n }}",
        server.port
    )
}

#[test]
fn consul() {
    for gzip in [false, true] {
        let sandbox = Sandbox::new();
        let server = Server::consul(&sandbox);
        contract(
            &sandbox,
            &consul_backend(&server, gzip),
            &format!("consul://127.0.0.1:{}/team/app", server.port),
        );

        terraform(&sandbox, "init");
        terraform(&sandbox, "apply -auto-approve -var generation=3 -var padding=6");
        let stored = sandbox
            .run(&format!("curl -s http://127.0.0.1:{}/v1/kv/team/app?raw", server.port))
            .json();
        assert!(
            stored["chunks"].is_array(),
            "the state is too small for Consul to split it"
        );
        assert_eq!(sandbox.hosts(""), "default-3");
    }
}

#[test]
fn consuls_token_file_wins_over_its_token_variable() {
    let sandbox = Sandbox::new();
    let variables = "CONSUL_HTTP_TOKEN=one CONSUL_HTTP_TOKEN_FILE=token";
    let run = sandbox
        .write("token", "two")
        .run(&format!("{variables} tfleet -v hosts --from consul://127.0.0.1:9/a"));
    let origins: Vec<&str> = run
        .err
        .lines()
        .filter_map(|line| line.strip_prefix("debug: credentials: "))
        .collect();
    assert_eq!(origins, ["CONSUL_HTTP_TOKEN_FILE"]);
    let blank = sandbox
        .write("token", "\n")
        .run(&format!("{variables} tfleet -v hosts --from consul://127.0.0.1:9/a"));
    assert!(blank.err.contains("debug: credentials: CONSUL_HTTP_TOKEN\n"), "{blank}");
}

#[test]
fn consuls_token_never_goes_in_the_clear_once_tls_is_asked_for() {
    let mut sandbox = Sandbox::new();
    let plain = Server::emulator(&mut sandbox);
    sandbox.write("main.tf", code("backend \"consul\" { path = \"a\" }"));
    let read = |switch: &str| {
        let address = format!("CONSUL_HTTP_ADDR=http://127.0.0.1:{}", plain.port);
        sandbox
            .run(&format!("CONSUL_HTTP_SSL={switch} {address} tfleet hosts"))
            .refused();
        plain.fault(&sandbox, "none")
    };
    assert_eq!(read("false"), ["GET /v1/kv/a 401"]);
    assert!(read("T").iter().all(|request| !request.contains("/v1/kv")));
}

pub fn s3_backend(server: &Server, more: &str) -> String {
    format!(
        "backend \"s3\" {{\n bucket = \"states\"\n key = \"team/app.tfstate\"\n region = \"us-east-1\"\n use_path_style = true
         endpoints = {{ s3 = \"http://127.0.0.1:{0}\", sts = \"http://127.0.0.1:{0}\" }}
         skip_credentials_validation = true\n skip_requesting_account_id = true\n skip_metadata_api_check = true\n {more}\n }}",
        server.port
    )
}

/// A MinIO server, and its keys in the environment.
pub fn minio() -> (Sandbox, Server) {
    let mut sandbox = Sandbox::new();
    let server = Server::minio(&sandbox);
    sandbox
        .set("AWS_ACCESS_KEY_ID", "tester")
        .set("AWS_SECRET_ACCESS_KEY", MINIO_SECRET);
    (sandbox, server)
}

#[test]
fn s3() {
    let (sandbox, server) = minio();
    let url = format!(
        "s3://states/team/app.tfstate?endpoint=http://127.0.0.1:{}&workspace_key_prefix=envs",
        server.port
    );
    contract(&sandbox, &s3_backend(&server, "workspace_key_prefix = \"envs\""), &url);
}

#[test]
fn s3_takes_a_profile_in_the_backend_then_keys_then_a_profile_in_the_environment() {
    let (mut sandbox, server) = minio();
    applied(&sandbox, &s3_backend(&server, ""));
    let profile = format!("[team]\naws_access_key_id = tester\naws_secret_access_key = {MINIO_SECRET}\n");
    sandbox.write("../home/.aws/credentials", profile).remove(".terraform");

    sandbox.write("main.tf", code(&s3_backend(&server, "profile = \"team\"")));
    assert_eq!(
        sandbox
            .run("AWS_SECRET_ACCESS_KEY=wrong-secret tfleet hosts")
            .ok()
            .words(),
        "default-1"
    );
    sandbox.write("main.tf", code(&s3_backend(&server, "")));
    sandbox
        .run("AWS_SECRET_ACCESS_KEY=wrong-secret tfleet hosts")
        .shows(str![[r#"
exit 2
--- stderr
error: s3://states/team/app.tfstate at http://127.0.0.1:[PORT]: access was denied: 403 Forbidden
 hint: check the credentials and what they may read
"#]])
        .never_says("wrong-secret");
    sandbox.unset("AWS_ACCESS_KEY_ID");
    assert_eq!(sandbox.run("AWS_PROFILE=team tfleet hosts").ok().words(), "default-1");
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: s3://states/team/app.tfstate at http://127.0.0.1:[PORT]: access was denied: no AWS credentials were found
 hint: check the credentials and what they may read
"#]]);
}

#[test]
fn s3_assumes_a_role_with_its_policy() {
    let (sandbox, server) = minio();
    applied(&sandbox, &s3_backend(&server, ""));
    sandbox.remove(".terraform");
    let read_as_role_that_may = |action: &str| {
        let statement = json!({"Effect": "Allow", "Action": [action], "Resource": ["arn:aws:s3:::*"]});
        let policy = json!({"Version": "2012-10-17", "Statement": [statement]});
        let role = format!(
            "assume_role = {{ role_arn = \"arn:aws:iam::123456789012:role/reader\", policy = {} }}",
            json!(policy.to_string())
        );
        sandbox
            .write("main.tf", code(&s3_backend(&server, &role)))
            .run("tfleet hosts")
    };
    assert_eq!(read_as_role_that_may("s3:GetObject").ok().words(), "default-1");
    read_as_role_that_may("s3:PutObject").shows(str![[r#"
exit 2
--- stderr
error: s3://states/team/app.tfstate at http://127.0.0.1:[PORT]: access was denied: 403 Forbidden
 hint: check the credentials and what they may read
"#]]);
}

#[test]
fn pg() {
    let sandbox = Sandbox::new();
    let server = Server::postgres(&sandbox);
    let url = format!("postgres://tester:{PG_SECRET}@127.0.0.1:{}/postgres", server.port);
    let backend = format!("backend \"pg\" {{\n conn_str = \"{url}\"\n schema_name = \"odd \\\"schema\"\n }}");
    let url = format!("{url}?schema_name=odd%20%22schema");
    contract(&sandbox, &backend, &url);

    let ca = format!("{}/ca.pem", Certificates::new(&sandbox).dir);
    assert_eq!(
        sandbox.hosts(&format!("--from '{url}&sslmode=verify-full&sslrootcert={ca}'")),
        "default-1"
    );
    sandbox
        .run(&format!("tfleet hosts --from '{url}&sslmode=verify-full'"))
        .shows(str![[r#"
exit 2
--- stderr
error: postgres://127.0.0.1:[PORT]/postgres odd "schema.states: TLS failed: invalid peer certificate: UnknownIssuer
 hint: check the certificates; SSL_CERT_FILE can name a private CA
"#]]);
    sandbox
        .run(&format!("tfleet hosts --from '{}'", url.replace(PG_SECRET, "wrong-word")))
        .shows(str![[r#"
exit 2
--- stderr
error: postgres://127.0.0.1:[PORT]/postgres odd "schema.states: access was denied: password authentication failed for user "tester"
 hint: check the credentials and what they may read
"#]])
        .never_says("wrong-word");
    // Large enough to come in several pieces, with characters that a piece may end within.
    terraform(&sandbox, "init");
    sandbox.write(
        "wide.tf",
        format!("output \"wide\" {{ value = \"{}\" }}", "é€".repeat(150_000)),
    );
    terraform(&sandbox, "apply -auto-approve");
    let pulled = sandbox.run("tfleet state pull").ok().json();
    assert!(pulled["outputs"]["wide"]["value"] == "é€".repeat(150_000));
    assert_eq!(sandbox.hosts(&format!("--from '{url}'")), "default-1");
    sandbox.remove(".terraform");

    sandbox.write("main.tf", code("backend \"pg\" {}"));
    let variables = format!(
        "PG_CONN_STR='host=127.0.0.1 port={} dbname=postgres' PGUSER=tester PGPASSWORD={PG_SECRET}",
        server.port
    );
    assert_eq!(
        sandbox
            .run(&format!("{variables} 'PG_SCHEMA_NAME=odd \"schema' tfleet hosts"))
            .ok()
            .words(),
        "default-1"
    );
    drop(server);
    sandbox
        .run(&format!("tfleet hosts --from '{url}'"))
        .shows(str![[r#"
exit 0
--- stdout
default-1
--- stderr
warning: postgres://127.0.0.1:[PORT]/postgres odd "schema.states: it is unreachable: Connection refused (os error 111); using the cached state, from [TIME]
"#]])
        .never_says(PG_SECRET);
}

#[test]
fn a_large_pg_state_earns_time_as_it_arrives() {
    let sandbox = Sandbox::new();
    let (server, slow_port) = (Server::postgres(&sandbox), free_port());
    let url = |port| format!("postgres://tester:{PG_SECRET}@127.0.0.1:{port}/postgres?sslmode=disable");
    let text = state(vec![resource("ansible_host.a", json!({"name": "web"}))]);
    let sql = format!(
        "CREATE SCHEMA terraform_remote_state; CREATE TABLE terraform_remote_state.states AS \
         SELECT 'default'::text AS name, '{text}' || repeat(' ', 16 * 1024 * 1024) AS data"
    );
    sandbox
        .feed(&format!("psql -v ON_ERROR_STOP=1 {}", url(server.port)), sql)
        .ok();
    // At 2 MiB a second, the state takes 8 s.
    let relay = r#"
import select, socket, sys, time
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[2])))
    while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 18):
        (far if source is near else near).sendall(data)
        time.sleep(len(data) / (2 << 20))
"#;
    sandbox
        .write("relay.py", relay)
        .write("tfleet.toml", "backend.timeout = '6s'");
    let line = format!("python3 relay.py {slow_port} {}", server.port);
    let _relay = Server::start(sandbox.command(&line), "127.0.0.1", slow_port);
    assert_eq!(sandbox.hosts(&format!("--from {}", url(slow_port))), "web");
}

#[test]
fn gcs() {
    let mut sandbox = Sandbox::new();
    let _server = Server::emulator(&mut sandbox);
    sandbox
        .set("GOOGLE_OAUTH_ACCESS_TOKEN", TOKEN)
        .set("GOOGLE_ENCRYPTION_KEY", "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=");
    contract(
        &sandbox,
        "backend \"gcs\" {\n bucket = \"states\"\n prefix = \"team/app\"\n }",
        "gs://states/team/app",
    );
    assert_eq!(sandbox.hosts("--from gs://states/team/app/prod.tfstate"), "prod-2");
    // What the customer's key encrypts there stays encrypted here.
    sandbox.run("grep -r 192.0.2.1 .tfleet").exits(1);

    sandbox.unset("GOOGLE_OAUTH_ACCESS_TOKEN");
    let key = std::fs::read_to_string(format!("{}/client.key", Certificates::new(&sandbox).dir)).unwrap();
    let account = json!({
        "type": "service_account",
        "private_key": key,
        "private_key_id": "1",
        "client_email": "reader@example.com",
    });
    assert_eq!(
        sandbox
            .write("account.json", account.to_string())
            .run("GOOGLE_CREDENTIALS=account.json tfleet hosts")
            .ok()
            .words(),
        "default-1"
    );
}

pub fn http_backend(server: &Server) -> String {
    format!(
        r#"
        backend "http" {{
          address = "http://127.0.0.1:{}/state/app"
          username = "tester"
          password = "{TOKEN}"
        }}"#,
        server.port
    )
}

#[test]
fn http() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    sandbox
        .write("main.tf", code(&http_backend(&server)))
        .run("tfleet hosts")
        .shows(str![[r#"
exit 2
--- stderr
error: no state found at http://127.0.0.1:[PORT]/state/app
 hint: run `terraform apply` first, or name a source with --from
"#]]);
    applied(&sandbox, &http_backend(&server));
    server.fault(&sandbox, "none");
    assert_eq!([sandbox.hosts(""), sandbox.hosts("")], ["default-1", "default-1"]);
    assert_eq!(
        server.fault(&sandbox, "none"),
        ["GET /state/app 200", "GET /state/app 304"]
    );

    let address = format!("127.0.0.1:{}/state/app", server.port);
    assert_eq!(
        sandbox.hosts(&format!("--from http://tester:{TOKEN}@{address}")),
        "default-1"
    );
    assert_eq!(
        sandbox
            .run(&format!(
                "TF_HTTP_USERNAME=tester TF_HTTP_PASSWORD={TOKEN} tfleet hosts --from http://{address}"
            ))
            .ok()
            .words(),
        "default-1"
    );
    let both = format!("TF_HTTP_USERNAME=tester TF_HTTP_PASSWORD={TOKEN} tfleet hosts --from http://a:b@{address}");
    assert_eq!(sandbox.run(&both).ok().words(), "default-1");
    sandbox.run("tfleet hosts --workspace prod").shows(str![[r#"
exit 2
--- stderr
error: .: there is no workspace `prod`
 hint: the workspaces are: default
"#]]);
}

/// Stores a state with one host at the emulator's http backend, and returns its URL and its text.
pub fn stored_at(sandbox: &Sandbox, server: &Server, path: &str, host: &str) -> (String, String) {
    let url = format!("http://tester:{TOKEN}@127.0.0.1:{}/{path}", server.port);
    let text = state(vec![resource("ansible_host.a", json!({"name": host}))]);
    sandbox.feed(&format!("curl -sf --data-binary @- {url}"), &text).ok();
    (url, text)
}

#[test]
fn content_md5_may_be_base64_or_hex_but_not_wrong() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    let (url, text) = stored_at(&sandbox, &server, "state", "web");
    let digest = Md5::digest(text);
    for (header, status) in [
        (BASE64_STANDARD.encode(digest), 0),
        (hex::encode_upper(digest), 0),
        (BASE64_STANDARD.encode([1; 16]), 2),
        (hex::encode([1; 16]), 2),
    ] {
        server.fault(&sandbox, &format!("md5-{header}"));
        sandbox.run(&format!("tfleet state list --from {url}")).exits(status);
    }
}

#[test]
fn addresses_that_differ_only_before_an_at_sign_have_their_own_copies() {
    let mut sandbox = Sandbox::new();
    let server = Server::emulator(&mut sandbox);
    let urls = ["a", "b"].map(|name| stored_at(&sandbox, &server, &format!("{name}/x@prod"), name).0);
    for flag in ["", "--offline"] {
        let read = |url: &String| {
            sandbox
                .run(&format!("tfleet hosts {flag} --from {url}"))
                .never_says(TOKEN)
                .words()
        };
        assert_eq!(urls.each_ref().map(read), ["a", "b"]);
    }
}

#[test]
fn gclouds_impersonated_and_federated_logins_go_through_state_pull() {
    let sandbox = Sandbox::new();
    sandbox.write("main.tf", code("backend \"gcs\" { bucket = \"states\" }"));
    for kind in ["impersonated_service_account", "external_account"] {
        let login = json!({"type": kind}).to_string();
        sandbox.write("../home/.config/gcloud/application_default_credentials.json", login);
        sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: .: its `gcs` backend is read through `state pull`, because the login of `gcloud` is impersonated or federated, and [..]
...
"#]]);
    }
}

#[test]
fn settings_come_from_the_data_dir_and_from_override_files() {
    let mut sandbox = Sandbox::new();
    sandbox
        .set("TF_DATA_DIR", "elsewhere")
        .write("main.tf", code("backend \"local\" {}"));
    terraform(&sandbox, "init -backend-config=path=partial.tfstate");
    terraform(&sandbox, "apply -auto-approve");
    assert_eq!(sandbox.hosts(""), "default-1");
    sandbox.unset("TF_DATA_DIR");
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: no state found at terraform.tfstate
 hint: run `terraform apply` first, or name a source with --from
"#]]);
    sandbox.write(
        "a_override.tf.json",
        r#"{"terraform": [{"required_version": ">= 1"}, {"backend": {"local": {"path": "partial.tfstate"}}}]}"#,
    );
    assert_eq!(sandbox.hosts(""), "default-1");
}

#[test]
fn a_setting_that_we_do_not_honour_goes_through_state_pull() {
    let (mut sandbox, server) = minio();
    sandbox.set("TF_CLI_CONFIG_FILE", "/missing/so/it/warns");
    applied(&sandbox, &s3_backend(&server, "no_proxy = \"127.0.0.1\""));
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: .: its `s3` backend is read through `state pull`, because tfleet does not honour `no_proxy`, and neither terraform nor tofu is on PATH
 hint: install one, or set `program` under [terraform] in tfleet.toml
"#]]);
    sandbox.install(TERRAFORM);
    assert_eq!(
        [sandbox.hosts(""), sandbox.hosts("--offline")],
        ["default-1", "default-1"]
    );
    sandbox.run("tfleet hosts --workspace prod").shows(str![[r#"
exit 2
--- stderr
error: .: there is no workspace `prod`
 hint: the workspaces are: default
"#]]);
    assert_eq!(sandbox.run("terraform workspace list").ok().out.trim(), "* default");
}

#[test]
fn a_variable_in_opentofus_backend_block_is_honoured() {
    let sandbox = Sandbox::with(TOFU);
    let variable = "\nvariable \"file\" { default = \"own.tfstate\" }";
    sandbox.write("main.tf", code("backend \"local\" { path = var.file }") + variable);
    sandbox.run("tofu init").ok();
    sandbox.run("tofu apply -auto-approve").ok();
    assert_eq!(sandbox.hosts(""), "default-1");
}

#[test]
fn a_backend_that_we_have_no_client_for_needs_terraform() {
    let sandbox = Sandbox::new();
    sandbox.write("main.tf", "terraform {\n backend \"kubernetes\" {}\n}");
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 2
--- stderr
error: .: its `kubernetes` backend is read through `state pull`, because tfleet has no client for it, and neither terraform nor tofu is on PATH
 hint: install one, or set `program` under [terraform] in tfleet.toml
"#]]);
}
