//! Day two on separate hosts. These tests need root.

use serde_json::json;

use crate::support::eventually;
use crate::support::lab::{Lab, PASSWORD, answers_during};

#[test]
fn each_tool_shows_its_change_dry_and_then_makes_it_on_the_outdated_hosts() {
    let lab = Lab::open();
    lab.run("tfleet init --salt --ansible --puppet").ok();
    lab.run("tfleet up --yes").ok();
    let current = ["db: current", "gate: current", "legacy: current", "web: current"];
    assert_eq!(lab.status_in_clone(), current);

    lab.append(
        "srv/salt/note.sls",
        "/etc/new-by-salt: {file.managed: [contents: from-salt]}\n",
    )
    .append(
        "site.yml",
        "    - copy: {dest: /etc/new-by-ansible, content: from-ansible}\n",
    )
    .append(
        "manifests/site.pp",
        "file { '/etc/by-puppet-too': content => 'from-puppet' }\n",
    );
    assert_eq!(
        lab.status()[3],
        "web: outdated: state `file: /etc/new-by-salt` is new: site.yml changed: File[/etc/by-puppet-too] is new"
    );
    let new_files = "cat /etc/new-by-salt /etc/new-by-ansible /etc/by-puppet-too";
    let receipt = || lab.on("web", "sh -c 'cat /home/deploy/.tfleet/receipts/*'").ok().out;
    let before = receipt();
    let dry = lab.run("tfleet configure --check --diff web").ok();
    for file in new_files.split(' ').skip(1) {
        assert!(dry.err.contains(file), "{file} in {dry}");
    }
    assert_eq!(dry.summary()[0].matches("would change").count(), 3, "{dry}");
    assert_eq!(lab.on("web", new_files).out, "");
    assert_eq!(receipt(), before);

    // Neither Terraform nor a right to write the state is needed.
    lab.remove("../bin/terraform");
    lab.run("tfleet configure -v --outdated --batch 1,100%")
        .ok()
        .never_says(PASSWORD);
    for machine in ["db", "gate", "legacy", "web"] {
        assert_eq!(lab.on(machine, new_files).out, "from-salt\nfrom-ansiblefrom-puppet");
    }
    assert_eq!(lab.status(), current);
    lab.run("tfleet logs").ok().never_says(PASSWORD);

    // What a change takes out of a file may be a secret that was just rotated.
    lab.on(
        "web",
        "sh -c 'echo old-value | tee /etc/by-salt /etc/by-ansible /etc/by-puppet'",
    )
    .ok();
    assert_eq!(
        lab.run("tfleet configure web --check --diff")
            .ok()
            .err
            .matches("-old-value")
            .count(),
        3
    );
    lab.run("tfleet configure web --ansible-args=--diff").ok();
    lab.run("grep -r old-value .tfleet/logs").exits(1);
}

#[test]
fn a_copy_of_a_machines_disk_is_new_and_a_read_only_home_falls_back_on_the_record() {
    let lab = Lab::open();
    lab.run("./lab create web --key id.pub public=198.18.0.11").ok();
    let web = json!({"address": "198.18.0.11", "user": "deploy", "identity_file": "id"});
    lab.write("fleet.json", json!({"hosts": {"web": web}}).to_string());
    lab.write("tfleet.toml", "sources = ['fleet.json']\n[[steps]]\nrun = 'true'");
    lab.run("tfleet wait").ok();
    lab.on("web", "sh -c 'echo 1111 >/etc/machine-id'").ok();
    lab.run("tfleet configure").ok();
    lab.on("web", "sh -c 'echo 2222 >/etc/machine-id'").ok();
    assert_eq!(lab.status(), ["web: new: its receipt is that of another machine"]);

    lab.on("web", "mount -o remount,ro /home").ok();
    lab.run("tfleet configure --changed").ok();
    assert_eq!(lab.status(), ["web: current"]);
    assert_eq!(lab.status_in_clone(), ["web: current"]);
}

const BALANCER: &str = "
defaults
  mode http
  timeout connect 5s
  timeout client 20s
  timeout server 20s
  timeout check 5s
listen app
  bind 198.18.0.1:8000
  option httpchk GET /in-service
  default-server check inter 200ms fall 1 rise 1
  server web1 198.18.0.11:8080
  server web2 198.18.0.12:8080
  server web3 198.18.0.13:8080
";

/// The balancer sends a backend requests while it serves the file `in-service`.
const ROLLOUT: &str = "
sources = ['fleet.json']

[[steps]]
name = 'drain'
run = 'rm -f www/in-service; sleep 3'

[[steps]]
ansible = ['release.yml']

[[steps]]
name = 'healthy'
run = 'curl -fsS localhost:8080/app'
retry_for = '3s'

[[steps]]
name = 'enable'
run = 'touch www/in-service; sleep 1'

[rollout]
batch = [1, '50%']
";

/// The bad release takes the page away.
const RELEASE: &str = "
- hosts: all
  gather_facts: false
  tasks:
    - raw: \"{{ 'rm www/app' if release == 'bad' else 'echo ' + release + ' >www/app' }}\"
";

fn declare_release(lab: &Lab, release: &str) {
    let mut hosts = json!({});
    for number in 1..=3 {
        hosts[format!("web{number}")] = json!({
            "address": format!("198.18.0.1{number}"), "user": "deploy", "identity_file": "id", "vars": {"release": release},
        });
    }
    lab.write("fleet.json", json!({"hosts": hosts}).to_string());
}

#[test]
fn a_bad_release_stops_at_the_canary_and_no_client_sees_an_error() {
    let lab = Lab::open();
    for number in 1..=3 {
        lab.run(&format!(
            "./lab create web{number} --key id.pub public=198.18.0.1{number}"
        ))
        .ok();
    }
    declare_release(&lab, "v1");
    lab.write("tfleet.toml", ROLLOUT)
        .write("release.yml", RELEASE)
        .write("haproxy.cfg", BALANCER);
    lab.run("tfleet init --ansible --no-provider").ok();
    lab.run("tfleet wait").ok();
    let serve =
        "mkdir www; cd www; echo v1 >app; touch in-service; setsid python3 -m http.server 8080 >/dev/null 2>&1 &";
    lab.run(&format!("tfleet run '*' -- '{serve}'")).ok();
    lab.run("tfleet configure --batch 100%").ok();
    let _balancer = lab.start("/usr/sbin/haproxy -db -f haproxy.cfg");
    eventually("the balancer", || {
        lab.run("curl -fsS 198.18.0.1:8000/app").code == Some(0)
    });

    declare_release(&lab, "bad");
    let (_, answers) = answers_during(
        || lab.ask("198.18.0.1"),
        || {
            let summary = lab.run("tfleet configure --outdated").exits(1).summary();
            assert!(
                summary[0].starts_with("FAILED web1: healthy: ") && summary[0].contains("404"),
                "{summary:?}"
            );
            assert!(summary[1..].iter().all(|line| line.starts_with("skip ")), "{summary:?}");
        },
    );
    assert!(
        answers.len() > 10 && answers.iter().all(|answer| answer == "v1"),
        "{answers:?}"
    );

    declare_release(&lab, "v2");
    let (_, answers) = answers_during(
        || lab.ask("198.18.0.1"),
        || drop(lab.run("tfleet configure --outdated").ok()),
    );
    assert!(
        answers.iter().all(|answer| answer == "v1" || answer == "v2"),
        "{answers:?}"
    );
    assert_eq!(answers.last().unwrap(), "v2");
    assert_eq!(lab.status(), ["web1: current", "web2: current", "web3: current"]);

    // The client does see the same release where nothing protects it.
    declare_release(&lab, "bad");
    let (_, answers) = answers_during(
        || lab.ask("198.18.0.1"),
        || {
            lab.run("tfleet configure --step ansible --batch 100%").ok();
            std::thread::sleep(std::time::Duration::from_secs(1));
        },
    );
    assert!(answers.last().unwrap().contains("404"), "{answers:?}");
}
