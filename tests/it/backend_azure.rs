//! The azurerm backend against Azurite, which checks each signature.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use snapbox::str;

use crate::backends::contract;
use crate::support::Sandbox;
use crate::support::servers::{AZURE_KEY, Server};

/// An account's SAS for reading and listing blobs.
fn sas(key: &str) -> String {
    let signed = "account\nrl\nb\nco\n\n2099-01-01T00:00:00Z\n\n\n2019-12-12\n";
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(key).unwrap());
    let signature = BASE64_STANDARD.encode(hmac::sign(&key, signed.as_bytes()));
    let signature: String = url::form_urlencoded::byte_serialize(signature.as_bytes()).collect();
    format!("?sv=2019-12-12&ss=b&srt=co&sp=rl&se=2099-01-01T00:00:00Z&sig={signature}")
}

#[test]
fn every_login_reads_what_terraform_wrote() {
    let mut sandbox = Sandbox::new();
    let proxy = Server::emulator(&mut sandbox);
    let (_azurite, token) = Server::azurite(&sandbox, &proxy);
    sandbox.set("ARM_ACCESS_KEY", AZURE_KEY);
    let backend = r#"
        backend "azurerm" {
          storage_account_name = "account"
          container_name = "states"
          key = "team/app.tfstate"
        }"#;
    contract(&sandbox, backend, "azurerm://account/states/team/app.tfstate");
    sandbox
        .run("tfleet hosts --from azurerm://account/other/app.tfstate")
        .shows(str![[r#"
exit 2
--- stderr
error: https://account.blob.core.windows.net/other/app.tfstate: its bucket or container does not exist
 hint: check the name, the account and the endpoint
"#]]);

    sandbox.unset("ARM_ACCESS_KEY");
    sandbox.set("ARM_USE_AZUREAD", "true").write("client", "a\n");
    // The real `az` needs an account. This one records what it is asked.
    sandbox.script(
        "../bin/az",
        &format!(r#"echo "$@" > asked; echo '{{"accessToken": "{token}"}}'"#),
    );
    let read = |login: &str| sandbox.run(&format!("{login} tfleet hosts"));
    for login in [
        &format!("ARM_SAS_TOKEN={}", sas(AZURE_KEY)),
        "ARM_CLIENT_ID=a ARM_CLIENT_SECRET=b ARM_TENANT_ID=c ARM_USE_OIDC=false ARM_USE_DNS_ZONE_ENDPOINT=0",
        "ARM_CLIENT_ID_FILE_PATH=client ARM_CLIENT_SECRET=b ARM_TENANT_ID=c",
    ] {
        assert_eq!(read(login).ok().words(), "default-1");
    }
    for wrong in ["ARM_ACCESS_KEY=d3Jvbmc=", &format!("ARM_SAS_TOKEN={}", sas("d3Jvbmc="))] {
        let run = read(wrong).refused();
        // With bearer tokens turned on, Azurite answers a wrong key with 400.
        assert!(
            run.err.contains("403 Forbidden") || run.err.contains("400 Bad Request"),
            "{run}"
        );
    }
    for left_to_terraform in ["ARM_USE_CLI=false", "ARM_USE_DNS_ZONE_ENDPOINT=true"] {
        assert!(
            read(left_to_terraform)
                .refused()
                .err
                .contains("is read through `state pull`")
        );
    }
    assert!(!sandbox.exists("asked"));

    for (account, last_words) in [
        ("ARM_TENANT_ID=t ARM_SUBSCRIPTION_ID=s", "/.default --tenant t\n"),
        ("ARM_SUBSCRIPTION_ID=s", "/.default --subscription s\n"),
    ] {
        assert_eq!(read(account).ok().words(), "default-1");
        assert!(sandbox.read("asked").ends_with(last_words));
    }
}
