//! `tfleet puppet apply` over loopback sshd.

use serde_json::json;
use snapbox::str;

use crate::support::Sandbox;
use crate::support::sshd::{Machines, with};

/// A Forge module's own type, a module's file, a module's fact and a gathered fact all take part.
const SITE: &str = r#"
$out = lookup('out')
node /^web/ {
  @@concat::fragment { $trusted['certname']:
    target  => "${out}/backends",
    content => "${trusted['certname']} ${facts['kernel']} ${facts['flavour']} ${facts['os']['family']}\n",
  }
  @@file { "${out}/never-${trusted['certname']}": ensure => file }
}
node 'lb' {
  concat { "${out}/backends": }
  Concat::Fragment <<| |>>
  file { "${out}/shipped": source => 'puppet:///modules/own/dir', recurse => true }
  file { "${out}/secret": content => Sensitive('puppet-secret') }
}"#;

#[test]
fn one_run_converges_and_the_second_changes_nothing() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = [2, 3, 4, 5].map(|number| machines.start(number));
    let host = |number| with(machines.host(number), json!({"vars": {"out": sandbox.dir}}));
    let declared = with(
        host(5),
        json!({"facts": {"kernel": "Declared", "os": {"name": "Other"}}}),
    );
    machines.declare(json!({"lb": host(2), "web1": host(3), "web2": host(4), "web3": declared}));
    sandbox
        .write("manifests/site.pp", SITE)
        .write("modules/own/files/dir/a.txt", "from the module");
    sandbox.write(
        "modules/own/lib/facter/flavour.rb",
        "Facter.add(:flavour) { setcode { 'mild' } }",
    );

    // Without the system's other modules, whose facts are slow to gather.
    sandbox.write("environment.conf", "modulepath = modules");
    sandbox
        .run("ln -s /usr/share/puppet/modules/concat /usr/share/puppet/modules/stdlib modules")
        .ok();

    sandbox.run("tfleet puppet apply --noop lb").shows(str![[r#"
exit 0
--- stderr
...
Summary: 1 ok, 0 failed
ok     lb: puppet: 4 resources would change
"#]]);
    assert!(!sandbox.exists("backends") && !sandbox.exists(".tfleet/puppet/default.json"));
    sandbox
        .run("tfleet puppet apply")
        .shows(str![[r#"
exit 0
--- stderr
...
Summary: 4 ok, 0 failed
ok     lb: puppet: 4 resources changed
ok     web1: puppet: 0 resources changed
ok     web2: puppet: 0 resources changed
ok     web3: puppet: 0 resources changed
"#]])
        .never_says("puppet-secret");
    assert_eq!(
        sandbox.read("backends"),
        "web1 Linux mild Debian\nweb2 Linux mild Debian\nweb3 Declared mild Debian\n"
    );
    assert_eq!(
        [sandbox.read("shipped/a.txt"), sandbox.read("secret")],
        ["from the module", "puppet-secret"]
    );
    assert!(!sandbox.exists("never-web1"));
    sandbox.run("tfleet puppet apply lb").shows(str![[r#"
exit 0
--- stderr
...
Summary: 1 ok, 0 failed
ok     lb: puppet: 0 resources changed
"#]]);
    sandbox.run("tfleet puppet catalog lb").shows(str![[r#"
exit 0
--- stdout
...
  content => "web1 Linux mild Debian\n",
...
"#]]);
}

#[test]
fn each_hosts_failure_is_its_own() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    machines.declare(json!({
        "good": machines.host(2),
        "failing": machines.host(2),
        "cyclic": machines.host(2),
        "dead": machines.host(3),
    }));
    let site = "node 'failing' { exec { '/bin/false': } }\n\
        node 'cyclic' { notify { 'a': } -> notify { 'b': } -> Notify['a'] }\n\
        node default { }";

    sandbox.write("environment.conf", "modulepath = modules");
    sandbox
        .write("manifests/site.pp", site)
        .run("tfleet puppet apply")
        .shows(str![[r#"
exit 1
--- stderr
...
Summary: 1 ok, 3 failed
FAILED cyclic: puppet: 2 resources failed: Error: Failed to apply catalog: One or more resource dependency cycles detected in graph
FAILED dead: puppet: exit 255: ssh: connect to host 127.0.0.3 port [PORT]: Connection refused
FAILED failing: puppet: 1 resource failed: Error: /Stage[main]/Main/Node[failing]/Exec[/bin/false]/returns: change from 'notrun' to ['0'] failed: '/bin/false' returned 1 instead of one of [0]
ok     good: puppet: 0 resources changed
error: 3 of 4 hosts failed: cyclic, dead, failing
"#]]);
}

/// Puppet gives up on a catalog with this type before it counts a resource, and exits 0.
const PICKY_TYPE: &str = "
Puppet::Type.newtype(:picky) do
  newparam(:name)
  def pre_run_check
    raise Puppet::Error, 'not here'
  end
end";

#[test]
fn a_catalog_that_puppet_rejects_on_the_host_is_a_failure() {
    let sandbox = Sandbox::new();
    let machines = Machines::new(&sandbox);
    let _running = machines.start(2);
    machines.declare(json!({"empty": machines.host(2), "rejected": machines.host(2)}));
    sandbox.write("environment.conf", "modulepath = modules");
    sandbox.write("modules/own/lib/puppet/type/picky.rb", PICKY_TYPE);
    sandbox.write(
        "manifests/site.pp",
        "node 'rejected' { picky { 'a': } }\nnode default { }",
    );
    let expected = [
        "ok empty: puppet: 0 resources changed",
        "FAILED rejected: puppet: the catalog was not applied: Error: /Stage[main]/Main/Node[rejected]/Picky[a]: not here",
    ];
    assert_eq!(sandbox.run("tfleet puppet apply").exits(1).summary(), expected);
}
