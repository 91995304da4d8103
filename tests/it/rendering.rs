//! Salt's and Puppet's hosts are judged by what those tools render for them, and by their dry runs.

use serde_json::json;

use crate::support::Sandbox;
use crate::support::site::Site;

#[test]
fn salt_follows_what_it_renders_for_each_host() {
    let sandbox = Sandbox::new();
    sandbox.install("salt/bin/salt-ssh");
    let mut site = Site::start(&sandbox, 2, "");
    let managed = |host: &str, more: &str| {
        format!(
            "{}:\n  file.managed: [source: 'salt://{host}.conf'{more}]\n",
            site.outside(host).display()
        )
    };
    site.write(
        "srv/salt/top.sls",
        "base: {web1: [one], 'G@kernel:Linux and web2': [two]}\n",
    )
    .write("srv/salt/one.sls", managed("web1", ", template: jinja"))
    .write(
        "srv/salt/two.sls",
        managed("web2", "") + "{% if not opts['test'] %}\n/bin/true: cmd.run\n{% endif %}\n",
    )
    .write("srv/salt/web1.conf", "{{ pillar.tfleet.hosts | length }}")
    .write("srv/salt/web2.conf", "")
    .write("srv/pillar/top.sls", "base: {web2: [own]}\n")
    .write("srv/pillar/own.sls", "a: 1\n");
    site.run("tfleet init --salt --no-provider").ok();
    site.run("tfleet configure").ok();

    site.append("srv/salt/one.sls", "# A comment.\r\n")
        .write("srv/salt/unused.sls", "a: test.nop")
        .append("srv/salt/web2.conf", "x");
    assert_eq!(
        site.status_in_clone(),
        ["web1: current", "web2: outdated: salt://web2.conf changed"]
    );
    site.write("srv/salt/web2.conf", "");

    site.write("../web2", "by hand");
    let drift = site.run("tfleet status --drift --format json").exits(1).json();
    let expected = json!([{"step": "salt", "name": site.outside("web2")}]);
    assert_eq!(
        [&drift["hosts"]["web1"]["drift"], &drift["hosts"]["web2"]["drift"]],
        [&json!([]), &expected]
    );

    site.hosts["db"] = json!({"address": "127.0.0.9", "vars": {"ansible_connection": "local"}});
    site.save();
    assert_eq!(
        site.status()[1..],
        [
            "web1: outdated: the fleet that its templates are shown changed",
            "web2: current"
        ]
    );
}

#[test]
fn salt_3006_follows_pillars_from_a_stack_and_from_a_command() {
    let sandbox = Sandbox::new();
    sandbox.install("salt-3006/bin/salt-ssh");
    let site = Site::start(&sandbox, 1, "");
    let sources = format!(
        "ext_pillar: [{{stack: {0}/stack.cfg}}, {{cmd_yaml: cat {0}/printed.yml}}]\n",
        site.outside("data").display()
    );
    site.write("etc/salt/master", sources)
        .write("srv/salt/top.sls", "base: {'*': [one]}")
        .write("srv/salt/one.sls", "one: test.nop")
        .write("../data/stack.cfg", "stacked.yml")
        .write("../data/stacked.yml", "a: 1")
        .write("../data/printed.yml", "b: 1");
    site.run("tfleet init --salt --no-provider").ok();
    site.run("tfleet configure").ok();
    assert_eq!(site.status(), ["web1: current"]);
    site.write("../data/stacked.yml", "a: 2")
        .write("../data/printed.yml", "b: 2");
    assert_eq!(
        site.status(),
        ["web1: outdated: pillar `a` changed: pillar `b` changed"]
    );
}

const MANIFEST: &str = r#"
node 'web1' {
  File <<| |>>
  file { 'OUT/conf': source => 'puppet:///modules/app/conf' }
  exec { '/bin/true': loglevel => debug }
}
node 'web2' {
  @@file { 'OUT/member': content => $facts['kernel'] }
  file { 'OUT/own': content => lookup('text') }
}
"#;

#[test]
fn puppet_follows_the_catalog_its_files_and_the_machines_that_it_collects_from() {
    let sandbox = Sandbox::new();
    let mut site = Site::start(&sandbox, 2, "[[steps]]\npuppet = true\n");
    let out = site.outside("out").display().to_string();
    site.write("manifests/site.pp", MANIFEST.replace("OUT", &out))
        .write("environment.conf", "modulepath = modules")
        .write(
            "hiera.yaml",
            "{version: 5, hierarchy: [{name: all, path: common.yaml}]}",
        )
        .write("data/common.yaml", "text: a\n")
        .write("modules/app/files/conf", "")
        .write("../out/.keep", "");
    site.hosts["web2"]["machine_id"] = json!("first");
    site.save();
    site.run("tfleet configure").ok();

    site.append("manifests/site.pp", "# A comment.\n")
        .append("data/common.yaml", "unused: 1\n")
        .write("modules/app/files/other", "");
    site.write("../out/member", "by hand");
    let drift = site.run("tfleet status --drift --format json").exits(1).json();
    assert_eq!(
        drift["hosts"]["web1"]["drift"],
        json!([{"step": "puppet", "name": format!("File[{out}/member]")}])
    );
    assert_eq!(drift["hosts"]["web2"]["state"], "current");

    assert_eq!(
        site.while_edited("modules/app/files/conf", "x", || site.while_edited(
            "data/common.yaml",
            "text: b\n",
            || site.status()
        )),
        [
            "web1: outdated: puppet:///modules/app/conf changed".to_owned(),
            format!("web2: outdated: File[{out}/own] changed")
        ]
    );
    site.hosts["web2"]["machine_id"] = json!("second");
    site.save();
    assert_eq!(
        site.status()[0],
        "web1: outdated: it collects from a machine that `web2` no longer has"
    );
    site.run("tfleet configure web2").ok();
    assert_eq!(site.outdated(), "");
}
