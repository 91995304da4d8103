//! The S3 backend's finer settings, against MinIO over TLS.

use snapbox::str;

use crate::backends::{applied, code};
use crate::support::servers::{Certificates, MINIO_SECRET, Server, free_port};
use crate::support::{Run, Sandbox};

const CUSTOMER_KEY: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

fn backend(more: &str) -> String {
    format!(
        "backend \"s3\" {{\n bucket = \"states\"\n key = \"app\"\n region = \"us-east-1\"\n use_path_style = true
         skip_credentials_validation = true\n skip_requesting_account_id = true\n skip_metadata_api_check = true
         {more}\n }}"
    )
}

/// A state that Terraform wrote, in a clone with no `init`. The environment has the endpoint and the CA, but no login.
fn stored(more: &str) -> (Sandbox, Server) {
    let mut sandbox = Sandbox::new();
    let server = Server::minio_over("https", &sandbox);
    let ca = format!("{}/ca.pem", Certificates::new(&sandbox).dir);
    sandbox
        .set("AWS_ENDPOINT_URL", format!("https://127.0.0.1:{}", server.port))
        .set("AWS_CA_BUNDLE", ca);
    applied(&sandbox, &backend(&format!("{}\n{more}", keys())));
    sandbox.remove(".terraform");
    (sandbox, server)
}

fn keys() -> String {
    format!("access_key = \"tester\"\n secret_key = \"{MINIO_SECRET}\"")
}

fn read(sandbox: &Sandbox, variables: &str, more: &str) -> Run {
    sandbox.write("main.tf", code(&backend(more)));
    sandbox
        .run(&format!("{variables} tfleet hosts --fresh"))
        .never_says(MINIO_SECRET)
}

#[test]
fn the_customer_key_is_sent_only_with_encrypt() {
    let key = format!("sse_customer_key = \"{CUSTOMER_KEY}\"");
    for (written, other) in [("true", "false"), ("false", "true")] {
        let (sandbox, _server) = stored(&format!("{key}\n encrypt = {written}"));
        let with = |switch| read(&sandbox, "", &format!("{}\n {key}\n encrypt = {switch}", keys()));
        assert_eq!(with(written).ok().words(), "default-1");
        sandbox.remove(".tfleet");
        with(other).refused();
    }
}

#[test]
fn logins_endpoints_and_buckets_are_those_that_terraform_would_use() {
    let (sandbox, server) = stored("");
    let login = format!("aws_access_key_id = tester\naws_secret_access_key = {MINIO_SECRET}\n");
    sandbox
        .write("../home/.aws/credentials", format!("[team]\n{login}"))
        .write("own-config", format!("[default]\n{login}"))
        .write("process-config", "[default]\ncredential_process = cat keys.json")
        .write(
            "keys.json",
            format!(r#"{{"Version": 1, "AccessKeyId": "tester", "SecretAccessKey": "{MINIO_SECRET}"}}"#),
        );
    let role = "assume_role = { role_arn = \"arn:aws:iam::123456789012:role/reader\" }";
    for (variables, more) in [
        ("AWS_DEFAULT_PROFILE=team", ""),
        (
            "AWS_DEFAULT_PROFILE=other AWS_PROFILE=team AWS_USE_FIPS_ENDPOINT=false",
            "",
        ),
        ("AWS_SHARED_CONFIG_FILE=own-config", ""),
        ("AWS_CONFIG_FILE=process-config", ""),
        // STS has the same private CA.
        ("AWS_PROFILE=team", role),
        ("AWS_PROFILE=team AWS_CA_BUNDLE=", &format!("insecure = true\n {role}")),
    ] {
        assert_eq!(read(&sandbox, variables, more).ok().words(), "default-1");
    }

    // What `aws login` leaves: a session in the config, and its keys in a cache that the session's hash names.
    let session = "arn:aws:iam::123456789012:user/tester";
    let hash = hex::encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        session.as_bytes(),
    ));
    let cached = serde_json::json!({
        "accessToken": {
            "accessKeyId": "tester", "secretAccessKey": MINIO_SECRET, "sessionToken": "not-minios",
            "accountId": "123456789012", "expiresAt": "2099-01-01T00:00:00Z",
        },
        "tokenType": "aws_sigv4", "clientId": "c", "refreshToken": "r", "idToken": "i", "dpopKey": "k",
    });
    sandbox
        .write(
            "../home/.aws/config",
            format!("[profile console]\nlogin_session = {session}\n"),
        )
        .write(&format!("../home/.aws/login/cache/{hash}.json"), cached.to_string());
    let signed = read(&sandbox, "AWS_PROFILE=console", "").refused();
    assert!(signed.err.contains("access was denied: 403"), "{signed}");

    // The tests' proxy is a closed port, so Amazon's own endpoint is named and not reached.
    read(
        &sandbox,
        "AWS_PROFILE=team AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true",
        "",
    )
    .shows(str![[r#"
exit 2
--- stderr
error: s3://states/app: it is unreachable: [..]
...
"#]]);
    let url = format!("s3://absent/app?endpoint=https://127.0.0.1:{}", server.port);
    sandbox
        .run(&format!("AWS_PROFILE=team tfleet hosts --from {url}"))
        .shows(str![[r#"
exit 2
--- stderr
error: s3://absent/app at https://127.0.0.1:[PORT]: its bucket or container does not exist
 hint: check the name, the account and the endpoint
"#]]);
}

#[test]
fn skip_metadata_api_check_keeps_the_machines_role_unasked() {
    let mut sandbox = Sandbox::new();
    let metadata = Server::emulator(&mut sandbox);
    sandbox.unset("AWS_EC2_METADATA_DISABLED");
    sandbox.set(
        "AWS_EC2_METADATA_SERVICE_ENDPOINT",
        format!("http://127.0.0.1:{}", metadata.port),
    );
    for (skips, is_asked) in [(true, false), (false, true)] {
        let query = format!(
            "endpoint=http://127.0.0.1:{}&skip_metadata_api_check={skips}",
            free_port()
        );
        sandbox
            .run(&format!("tfleet hosts --from s3://states/app?{query}"))
            .refused();
        assert_eq!(!metadata.fault(&sandbox, "none").is_empty(), is_asked);
    }
}
