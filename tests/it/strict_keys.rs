//! A committed list of host keys, and `strict`.

use serde_json::json;
use snapbox::str;

use crate::support::sshd::Machines;
use crate::support::{Sandbox, TERRAFORM};

const SETTINGS: &str = "[ssh]\nknown_hosts = 'ssh/known_hosts'\nstrict = true\n";

#[test]
fn no_tool_accepts_a_first_key_until_a_person_does() {
    let sandbox = Sandbox::with("salt/bin/salt-ssh");
    let machines = Machines::new(&sandbox);
    let server = machines.start(2);
    machines.declare(json!({"web": machines.host(2)}));
    // The settings come later than the wiring, which has the private list in `ansible.cfg`.
    sandbox.install_ansible().run("tfleet init --salt --ansible").ok();
    sandbox.append("tfleet.toml", SETTINGS);
    let tools = [
        "tfleet run web -- true",
        "salt-ssh web -r true",
        "ansible web -m raw -a true -e ansible_ssh_args=-C",
    ];
    let accepted_by = |sandbox: &Sandbox| tools.iter().filter(|line| sandbox.run(line).code == Some(0)).count();
    assert_eq!(accepted_by(&sandbox), 0);
    sandbox.run("tfleet wait").shows(str![[r#"
exit 1
--- stderr
==> wait (web)

Summary: 0 ok, 1 failed
FAILED web: wait: its host key is not in ssh/known_hosts, and this run did not make the machine; if you trust the network, run `tfleet wait --accept-new-keys web`
error: 1 of 1 host failed: web
"#]]);
    sandbox.run("tfleet wait --accept-new-keys").ok();
    assert_eq!(sandbox.mode("ssh/known_hosts") & 0o044, 0o044);

    // As another clone has it, from an editor on Windows.
    sandbox.remove(".tfleet");
    sandbox.write(
        "ssh/known_hosts",
        format!("\u{feff}{}", sandbox.read("ssh/known_hosts").replace('\n', "\r\n")),
    );
    assert_eq!(accepted_by(&sandbox), 3);
    drop(server);
    let _impostor = machines.start(2);
    assert_eq!(accepted_by(&sandbox), 0);
    sandbox.run("tfleet wait --accept-new-keys").exits(1);
    assert!(!sandbox.exists(".tfleet/known_hosts"));
}

#[test]
fn to_declare_a_host_is_not_to_make_its_machine() {
    let sandbox = Sandbox::with(TERRAFORM);
    let machines = Machines::new(&sandbox);
    let _servers = [2, 3].map(|number| machines.start(number));
    let code = |numbers: &[u8], declared: &[u8]| {
        let (mut resources, mut hosts) = (json!({}), json!({}));
        for number in numbers {
            resources[format!("machine{number}")] = json!({"input": format!("127.0.0.{number}")});
        }
        for number in declared {
            hosts[format!("web{number}")] = machines.host(*number);
        }
        json!({"resource": {"terraform_data": resources}, "output": {"tfleet": {"value": {"hosts": hosts}}}})
            .to_string()
    };
    sandbox
        .write("tfleet.toml", SETTINGS)
        .write("main.tf.json", code(&[2], &[]));
    sandbox.run("tfleet up --yes").ok();
    sandbox.write("main.tf.json", code(&[2, 3], &[2, 3]));
    let summary = sandbox.run("tfleet up --yes").exits(1).summary();
    assert!(summary.iter().any(|line| line.starts_with("ok web3")), "{summary:?}");
    assert!(
        summary
            .iter()
            .any(|line| line.contains("web2") && line.contains("this run did not make")),
        "{summary:?}"
    );
}
