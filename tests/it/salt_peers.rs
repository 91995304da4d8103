//! States, pillar files and top files that ask about other hosts, under real salt-ssh.

use serde_json::json;

use crate::support::Sandbox;
use crate::support::site::Site;

const READER: &str = r#"
{{ pillar.out }}/state:
  file.serialize:
    - serializer: json
    - dataset:
        group: {{ salt['mine.get']('N@backs', 'port', tgt_type='compound') | json }}
        hosts_grain: {{ salt['mine.get']('G@kernel:Linux and I@seen:back', 'port', 'compound') | json }}
        nobody: {{ salt['mine.get']('localhost', 'port') | json }}
        published: {{ salt['publish.publish']('web2', 'test.echo', 'hello') | json }}
        pillar: {{ [pillar.seen, pillar.tier, pillar.ports, pillar.get('big')] | json }}
{{ pillar.out }}/template:
  file.managed: [source: 'salt://pool.j2', template: jinja, context: {word: server}]
"#;

fn site<'a>(sandbox: &'a Sandbox, salt: &str) -> Site<'a> {
    sandbox.install(&format!("{salt}/bin/salt-ssh"));
    let mut site = Site::start(sandbox, 2, "[matchers.cpus]\nletter = 'C'\npython = 'cpus.py'\n");
    let vars = json!({"tier": "front", "out": site.outside(""), "ports": [1]});
    site.hosts["web1"]["vars"] = vars;
    site.hosts["web1"]["facts"] = json!({"cpus": 8});
    site.hosts["web2"]["vars"] = json!({"tier": "back", "port": 81});
    site.hosts["web2"]["groups"] = json!(["backs"]);
    site.save();
    let pillar_top = "base:\n  'I@tier:front or I@tfleet:self:groups:backs': [seen]\n  'N@backs': [mine]\n  \
                      '4': [{match: cpus}, big]\n  'N@huge': [missing]\n";
    site.write("cpus.py", "def match(tgt, opts=None):\n    return opts['grains'].get('cpus', 1) >= int(tgt)\n")
        .write("etc/salt/master", "pillar_merge_lists: true\nnodegroups: {huge: 'not C@1'}\n")
        .write("srv/pillar/top.sls", pillar_top)
        .write("srv/pillar/seen.sls", "seen: {{ salt['pillar.get']('tier') }}\ntier: not {{ pillar.tier }}\nports: [2]")
        .write("srv/pillar/big.sls", "big: true")
        .write("srv/pillar/mine.sls", "mine_functions: {port: [{mine_function: pillar.get}, port]}")
        .write("srv/salt/top.sls", "base: {'C@4 and web*': [reader], 'not C@4': [idle]}")
        .write("srv/salt/idle.sls", "idle: test.nop")
        .write("srv/salt/reader.sls", READER)
        .write(
            "srv/salt/pool.j2",
            "#!/bin/sh\n{% for name, port in salt['mine.get']('*', 'port').items() %}{{ word }} {{ name }}:{{ port }}\n{% endfor %}",
        );
    site.run("tfleet init --salt --no-provider").ok();
    site
}

fn assert_answers(site: &Site) {
    let expected = json!({
        "group": {"web2": 81}, "hosts_grain": {"web2": 81}, "nobody": {}, "published": {"web2": "hello"},
        "pillar": ["front", "front", [2, 1], true],
    });
    assert_eq!(site.run("cat ../state").json(), expected);
    assert_eq!(site.read("../template").trim_end(), "#!/bin/sh\nserver web2:81");
}

#[test]
fn a_step_answers_the_mine_and_follows_those_that_fill_it() {
    let sandbox = Sandbox::new();
    let mut site = site(&sandbox, "salt");
    site.run("tfleet configure").ok();
    assert_answers(&site);

    site.hosts["web2"]["vars"]["port"] = json!(82);
    site.save();
    assert_eq!(site.status()[0], "web1: outdated: var `port` of `web2` changed");

    let declaration = site.read("srv/pillar/mine.sls");
    site.append("srv/pillar/mine.sls", "\noops: [unclosed");
    let summary = site.run("tfleet configure web1").exits(1).summary();
    assert!(summary[0].contains("its pillar does not render"), "{summary:?}");
    site.write("srv/pillar/mine.sls", declaration);

    site.servers[1] = None;
    let summary = site.run("tfleet configure web1").exits(1).summary();
    assert!(
        summary[0].contains("the mine of web2 cannot be read: ssh: connect"),
        "{summary:?}"
    );
    assert_answers(&site);
}

#[test]
fn salt_3006_by_hand_gets_the_same_answers() {
    let sandbox = Sandbox::new();
    let site = site(&sandbox, "salt-3006");
    site.run("salt-ssh web1 state.apply").ok();
    assert_answers(&site);

    site.write("srv/salt/top.sls", "base: {'Z@4': [reader]}");
    let run = site.run("salt-ssh web1 state.apply").exits(20);
    assert!(run.out.contains("no matcher has the letter Z"), "{run}");
}
