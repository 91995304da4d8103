//! What `salt sync` publishes, as Salt's own code reads it from a master on this computer.

use proptest::collection::{btree_map, vec};
use serde_json::{Map, Value, json};
use snapbox::str;

use crate::properties::samples;
use crate::support::salt_master::{LocalMaster, VERSIONS, loopback_settings};
use crate::support::servers::{Server, free_port};
use crate::support::{Sandbox, resource, tool};

fn project(master: &LocalMaster, fleet: Value) -> Sandbox {
    let project = Sandbox::with_fleet(fleet);
    master.serve(&project, "");
    project
}

fn shop() -> Value {
    json!({
        "groups": {
            "all": {"vars": {"motd": "{{ grains.id }}", "port": 1}},
            "web": {"vars": {"port": 80, "token": "shared-by-the-webs"}},
            "front": {"children": ["web"]},
            "empty": {},
        },
        "nodegroups": {"edge": "web2 or G@role:db"},
        "hosts": {
            "web1": {"groups": ["web"], "facts": {"role": "web"}, "vars": {"port": 8080}},
            "web2": {"groups": ["web"], "facts": {"role": "web"}},
            "db, é": {"facts": {"role": "db"}, "vars": {"password": "only-for-the-db"}},
        },
    })
}

const SHOP: [&str; 3] = ["db, é", "web1", "web2"];

#[test]
fn a_stopped_master_gets_the_pillars_and_groups_and_keeps_its_own_settings() {
    for version in VERSIONS {
        let master = LocalMaster::new(version);
        let own = "ext_pillar: [{cmd_json: 'echo \\{\\}'}]\nnodegroups: {legacy: 'old*'}\n";
        master.folder.append("master", own);
        let before = master.folder.read("master");
        let project = project(&master, shop());
        project.run("tfleet salt sync").shows(str![[r#"
exit 0
--- stderr
note: published 3 minions to the Salt master on this computer, as the fleet `project`
note: db, é, web1, web2 have not asked to join yet
note: the Salt master on this computer is not running; its minions get their pillars when it starts
"#]]);

        let pillars = master.ask("pillars", &[&SHOP[..], &["stranger"]].concat());
        for host in SHOP {
            assert_eq!(
                pillars[host],
                project.run(&format!("tfleet pillar '{host}'")).ok().json()
            );
        }
        assert_eq!(pillars["web1"]["motd"], "{{ grains.id }}");
        assert_eq!(pillars["stranger"], json!({}));
        for secret in ["only-for-the-db", "shared-by-the-webs"] {
            let files = master.files_with(secret);
            assert!(
                matches!(&files[..], [file] if file.starts_with("600 ./tfleet/data/")),
                "{files:?}"
            );
            assert_eq!(master.folder.read(&files[0][4..]).matches(secret).count(), 1);
        }
        assert_eq!(master.folder.mode("tfleet/data"), 0o700);

        // An edit of the main file counts at once, as it did before.
        assert_eq!(master.folder.read("master"), before);
        master.folder.write("master", before.replace("old*", "web1"));
        let groups = ["web", "front", "edge", "empty", "ungrouped", "project.web"];
        let matched = master.nodegroups(&SHOP, &[&groups[..], &["legacy"]].concat());
        for group in groups {
            let listed = project.run(&format!("tfleet hosts N@{}", group.trim_start_matches("project.")));
            assert_eq!(matched[group], json!(Vec::from_iter(listed.out.lines())), "{group}");
        }
        assert_eq!(matched["legacy"], json!(["web1"]));
        assert_eq!(
            master.ask("settings", &["ext_pillar"])["ext_pillar"][0]["cmd_json"],
            r"echo \{\}"
        );
    }
}

#[test]
fn a_setting_that_a_drop_in_overrides_stays_overridden() {
    let master = LocalMaster::new("salt");
    let own = "file_roots: {base: [/main]}\nnodegroups: [{legacy: 'old*'}]\next_pillar: [{cmd_yaml: 'echo hunter2'}]\n";
    master.folder.append("master", own).run("chmod 640 master").ok();
    let drop_in = "file_roots: {base: [/drop-in]}\nfileserver_backend: [minionfs]\n";
    master.folder.write("master.d/roots.conf", drop_in);
    project(&master, shop()).run("tfleet salt sync").ok();

    let settings = master.ask(
        "settings",
        &["file_roots", "fileserver_backend", "ext_pillar", "nodegroups"],
    );
    assert_eq!(settings["file_roots"], json!({"base": ["/drop-in"]}));
    assert_eq!(settings["fileserver_backend"], json!(["minionfs", "tfleet"]));
    assert_eq!(
        settings["ext_pillar"],
        json!([{"cmd_yaml": "echo hunter2"}, {"tfleet_published": {}}])
    );
    assert_eq!(settings["nodegroups"]["legacy"], "old*");
    assert!(master.files_with("hunter2").iter().all(|file| file.starts_with("640 ")));
}

#[test]
fn settings_that_would_hide_ours_or_that_salt_cannot_read_are_refused() {
    let master = LocalMaster::new("salt");
    let project = project(&master, shop());
    master
        .folder
        .append("master", "include: more.yml\n")
        .write("more.yml", "ext_pillar: []\n");
    project.run("tfleet salt sync").shows(str![[r#"
exit 2
--- stderr
error: the Salt master on this computer: Salt does not take [..]/master.d/zz-tfleet.conf into account
 hint: leave `default_include` as it was, and move ext_pillar, fileserver_backend, module_dirs, nodegroups out of the files that `include` names
"#]]);
    master.folder.write("more.yml", "password: [hunter2\n");
    project.run("tfleet -vv salt sync").refused().never_says("hunter2");
}

#[test]
fn pillar_files_are_rendered_for_the_fleets_minions_alone_by_its_groups_and_facts() {
    for version in VERSIONS {
        let master = LocalMaster::new(version);
        let project = project(&master, shop());
        let top = "base:\n  '*': [common]\n  'N@edge and not N@web': [edge]\n  'role:web': [{match: grain}, web]\n  \
                   'I@port:80 and I@tfleet:self:groups:web and W@2': [seen]\n";
        let own_files = master.folder.outside("pillar").display().to_string();
        master
            .folder
            .append("master", &format!("pillar_roots: {{base: [{own_files}]}}\n"))
            .write("../pillar/top.sls", "base: {'I@port:80': [own]}")
            .write("../pillar/own.sls", "own: {{ salt['pillar.get']('port') }}\nport: 0");
        project
            .append("tfleet.toml", "[matchers.ends]\nletter = 'W'\npython = 'ends.py'\n")
            .write(
                "ends.py",
                "def match(tgt, minion_id=None):\n    return minion_id.endswith(tgt)\n",
            )
            .write("srv/pillar/seen.sls", "seen: {{ pillar.get('port') }}\n")
            .write("srv/pillar/top.sls", top)
            .write("srv/pillar/common.sls", "port: 0\nrole: {{ grains.role }}\n")
            .write("srv/pillar/edge.sls", "edge: true\n")
            .write("srv/pillar/web.sls", "web: true\n")
            .write("srv/salt/top.sls", "")
            .write("srv/salt/_modules/own.py", "")
            .write("srv/salt/nginx/init.sls", "");
        project.run("tfleet salt sync").ok();

        let mut pillars = master.ask("pillars", &["db, é", "web2", "stranger"]);
        for (_, pillar) in pillars.as_object_mut().unwrap() {
            pillar
                .as_object_mut()
                .unwrap()
                .retain(|key, _| ["port", "role", "edge", "web", "seen", "own"].contains(&&**key));
        }
        let expected = json!({
            "db, é": {"port": 1, "role": "db", "edge": true},
            "web2": {"port": 80, "role": "web", "web": true, "seen": 80, "own": 80},
            "stranger": {},
        });
        assert_eq!(pillars, expected);
        // Other minions use `base`, and must find no top file and no module of ours there.
        let expected = json!({
            "base": ["nginx/init.sls"],
            "tfleet-project": ["_modules/own.py", "nginx/init.sls", "tfleet-no-states.sls", "top.sls"],
        });
        assert_eq!(master.ask("files", &["base", "tfleet-project"]), expected);
    }
}

#[test]
fn a_pillar_top_file_that_salt_cannot_evaluate_is_an_error_in_the_pillar() {
    for version in VERSIONS {
        let master = LocalMaster::new(version);
        master.folder.append("master", "nodegroups: {legacy: 'web1'}\n");
        let project = project(&master, shop());
        project.write("srv/pillar/extra.sls", "extra: true\n");
        let pillar_with = |target: &str| {
            project.write("srv/pillar/top.sls", format!("base:\n  '{target}': [extra]\n"));
            project.run("tfleet salt sync").ok();
            master.ask("pillars", &["web1"])["web1"].take()
        };
        let errors = pillar_with("not N@nope")["_errors"].to_string();
        assert!(
            errors.contains("`not N@nope` names the unknown group `nope`"),
            "{errors}"
        );
        let errors = pillar_with("web* and")["_errors"].to_string();
        assert!(errors.contains("Invalid compound target"), "{errors}");
        let pillar = pillar_with("N@nope");
        assert!(pillar["_errors"].is_null() && pillar["extra"].is_null(), "{pillar}");
        assert_eq!(pillar_with("N@legacy")["extra"], true);
    }
}

#[test]
fn a_nodegroup_that_the_master_gets_later_takes_its_name_back() {
    let master = LocalMaster::new("salt");
    let project = project(&master, shop());
    project.run("tfleet salt sync").ok();
    master.folder.append("master", "nodegroups: {web: 'db*'}\n");
    let sync = project.run("tfleet salt sync").ok();
    assert!(sync.err.contains("as in `project.web`"), "{sync}");
    let matched = master.nodegroups(&SHOP, &["web", "project.web"]);
    assert_eq!(matched, json!({"web": ["db, é"], "project.web": ["web1", "web2"]}));
}

#[test]
fn with_files_off_none_is_published() {
    let master = LocalMaster::new("salt");
    let project = project(&master, shop());
    project
        .write("srv/pillar/top.sls", "a-pillar-file")
        .write("srv/salt/top.sls", "a-state-file");
    project.run("tfleet salt sync").ok();
    assert_eq!(master.files_with("a-state-file").len(), 1);
    project
        .append("tfleet.toml", "files = false\n")
        .run("tfleet salt sync")
        .ok();
    assert_eq!(
        [master.files_with("a-state-file"), master.files_with("a-pillar-file")].concat(),
        [""; 0]
    );
}

#[test]
fn states_in_the_project_folder_itself_are_not_shown_to_every_minion() {
    let master = LocalMaster::new("salt");
    let project = project(&master, shop());
    project.write("top.sls", "").run("tfleet salt sync").shows(str![[r#"
exit 2
--- stderr
error: the states' folder . holds more than states, and a master shows it to every minion
 hint: move the states to a folder of their own, such as srv/salt, and name that in `file_roots`
"#]]);
}

fn state_with(lineage: &str, serial: u64, hosts: &[&str]) -> String {
    let host = |name: &&str| resource(&format!("tfleet_host.{name}"), json!({"name": name, "groups": ["web"]}));
    let resources: Vec<Value> = hosts.iter().map(host).collect();
    json!({"version": 4, "lineage": lineage, "serial": serial, "resources": resources}).to_string()
}

fn project_with_state(master: &LocalMaster, lineage: &str, hosts: &[&str]) -> Sandbox {
    let project = Sandbox::new();
    project.write("terraform.tfstate", state_with(lineage, 2, hosts));
    master.serve(project.write("srv/salt/site.sls", lineage), "");
    project
}

/// Those of `hosts` that get a pillar.
fn served(master: &LocalMaster, hosts: &[&str]) -> String {
    let pillars = master.ask("pillars", hosts);
    let mut hosts = hosts.to_vec();
    hosts.retain(|&host| pillars[host]["tfleet"]["self"]["name"] == host);
    hosts.join(" ")
}

#[test]
fn two_projects_share_a_master_and_neither_can_take_the_others_minion_or_names() {
    let master = LocalMaster::new("salt");
    let first = project_with_state(&master, "first", &["a1", "a2"]);
    let second = project_with_state(&master, "other-state", &["b1"]);
    first.run("tfleet salt sync").ok();
    second
        .append("tfleet.toml", "name = 'blog'\n")
        .run("tfleet salt sync")
        .shows(str![[r#"
exit 0
--- stderr
note: published 1 minion to the Salt master on this computer, as the fleet `blog`
warning: on the master, all, ungrouped, web already name other nodegroups; give `salt -N` this fleet's as in `blog.all`
warning: `base` has another fleet's states; to apply one of this fleet's by hand, add `saltenv=tfleet-blog`
...
"#]]);
    let expected = json!({"web": ["a1", "a2"], "blog.web": ["b1"]});
    assert_eq!(master.nodegroups(&["a1", "a2", "b1"], &["web", "blog.web"]), expected);

    second.write("terraform.tfstate", state_with("other-state", 3, &["a1", "b1"]));
    second.run("tfleet salt sync --yes").shows(str![[r#"
exit 2
--- stderr
error: the Salt master on this computer has a1 in the fleet `project`, and each minion can be in only one
 hint: rename the hosts, or leave them out of `minions` under [salt.master]; if that fleet is this very one, set `name = "project"` there
"#]]);
    second.write("terraform.tfstate", state_with("other-state", 4, &[]));
    second.run("tfleet salt sync --yes").ok();
    assert_eq!(served(&master, &["a1", "a2", "b1"]), "a1 a2");
    assert_eq!(master.files_with("other-state"), [""; 0]);
}

#[test]
fn environments_and_projects_that_read_one_state_are_fleets_of_their_own() {
    let master = LocalMaster::new("salt");
    let [one, other] = ["a", "b"].map(|minion| {
        let project = project_with_state(&master, "same", &["a", "b"]);
        project.append("tfleet.toml", &format!("minions = '{minion}'\n"));
        project
    });
    let staged = Sandbox::new();
    let settings = "[environments]\nstage.sources = ['stage.json']\nprod.sources = ['prod.json']\n";
    master.serve(staged.write("tfleet.toml", settings), "");
    for environment in ["stage", "prod"] {
        staged.write(
            &format!("{environment}.json"),
            json!({"hosts": {environment: {}}}).to_string(),
        );
        staged.run(&format!("tfleet --env {environment} salt sync")).ok();
    }
    for project in [&one, &other, &one] {
        project.run("tfleet salt sync").ok();
    }
    assert_eq!(served(&master, &["a", "b", "stage", "prod"]), "a b stage prod");
}

#[test]
fn a_second_clone_is_the_same_fleet_and_a_stale_or_partial_one_is_never_published() {
    let master = LocalMaster::new("salt");
    let project = project_with_state(&master, "only", &["a", "b"]);
    project.run("tfleet salt sync").ok();
    project.clone_project();
    project.write("../clone/terraform.tfstate", state_with("only", 3, &["a", "c"]));
    project.run("tfleet --dir ../clone salt sync").ok();

    project.run("tfleet salt sync --yes").shows(str![[r#"
exit 2
--- stderr
error: terraform.tfstate has serial 2, and the Salt master on this computer was given 3: a stale fleet is never published
 hint: get the newer state; if you went back on purpose, remove [..]/tfleet/data/fleets/project on the master
"#]]);
    project.write("terraform.tfstate", state_with("only", 4, &["a"]));
    project
        .run("tfleet --from terraform.tfstate salt sync --yes")
        .shows(str![[r#"
exit 2
--- stderr
error: --from replaces the project's sources, and a partial fleet is never published to a Salt master
 hint: leave it out, or list the source under `sources` in tfleet.toml
"#]]);
    project.append("tfleet.toml", "minions = 'N@wbe'\n");
    project.run("tfleet salt sync --yes").shows(str![[r#"
exit 2
--- stderr
error: tfleet.toml: salt.master.minions: it matches no host, and the master serves a
 hint: correct it; `tfleet hosts TARGET` shows what a target matches
"#]]);
    project.remove("terraform.tfstate");
    project.run("tfleet salt sync --yes").refused();
    assert_eq!(served(&master, &["a", "b", "c"]), "a c");
}

#[test]
fn a_unit_whose_state_is_missing_does_not_pass_for_destroyed() {
    let master = LocalMaster::new("salt");
    let project = Sandbox::new();
    master.serve(project.write("tfleet.toml", "sources = ['live/*']"), "");
    for unit in ["a", "b"] {
        project.write(&format!("live/{unit}/main.tf"), "");
        project.write(&format!("live/{unit}/terraform.tfstate"), state_with(unit, 1, &[unit]));
    }
    project.run("tfleet salt sync").ok();
    project.remove("live/b/terraform.tfstate");
    let refused = project.run("tfleet salt sync --yes").refused();
    assert!(
        refused.err.contains("a source has no state, and the fleet lacks b"),
        "{refused}"
    );

    project.remove("live/b");
    project.run("tfleet salt sync --yes").ok();
    assert_eq!(served(&master, &["a", "b"]), "a");
}

#[test]
fn the_last_good_copy_is_never_published() {
    let master = LocalMaster::new("salt");
    let project = Sandbox::new();
    let consul = Server::consul(&project);
    let address = format!("127.0.0.1:{}", consul.port);
    project.write("state", state_with("only", 1, &["a"]));
    project
        .run(&format!(
            "curl -sf -X PUT --data-binary @state http://{address}/v1/kv/state"
        ))
        .ok();
    let backend = json!({"terraform": {"backend": {"consul": {"address": address, "path": "state"}}}});
    master.serve(project.write("main.tf.json", backend.to_string()), "");
    assert_eq!(project.hosts(""), "a");
    drop(consul);

    project.run("tfleet salt sync").refused();
    let offline = project.run("tfleet --offline salt sync").refused();
    assert!(offline.err.contains("a stale fleet is never published"), "{offline}");
    assert!(!master.folder.exists("master.d"));
}

#[test]
fn a_sync_that_is_cut_off_leaves_the_earlier_release_whole() {
    let master = LocalMaster::new("salt");
    let project = project(&master, json!({"hosts": {"a": {"vars": {"release": "first"}}}}));
    // It loses the end of what is sent, as a dropped connection would.
    let python = format!("{}/bin/python", tool("salt").display());
    project.script("python", &format!("head -c 100000 | {python} \"$@\""));
    project
        .append("tfleet.toml", "python = './python'\n")
        .run("tfleet salt sync")
        .ok();

    let large = "second".repeat(20_000);
    project.write(
        "fleet.json",
        json!({"hosts": {"a": {"vars": {"release": large}}}}).to_string(),
    );
    project.run("tfleet salt sync").shows(str![[r#"
exit 2
--- stderr
error: the Salt master on this computer: the connection ended before all files had arrived
 hint: run this again
"#]]);
    assert_eq!(master.ask("pillars", &["a"])["a"]["release"], "first");

    project
        .script("python", &format!("exec {python} \"$@\""))
        .run("tfleet salt sync")
        .ok();
    assert_eq!(master.folder.run("ls -A tfleet/data/releases").out.lines().count(), 1);
}

#[test]
fn syncs_at_the_same_moment_all_land() {
    let master = LocalMaster::new("salt");
    let hosts = ["a", "b", "c"];
    let projects = hosts.map(|host| project_with_state(&master, host, &[host]));
    let mut syncs = projects.each_ref().map(|project| project.start("tfleet salt sync"));
    for sync in &mut syncs {
        sync.finish().ok();
    }
    assert_eq!(served(&master, &hosts), "a b c");
}

#[test]
fn a_running_master_is_told_to_restart_only_when_it_must() {
    let master = LocalMaster::new("salt-3006");
    let project = project(&master, shop());
    master.folder.append(
        "master",
        &format!("file_roots: {{base: [{}/states]}}\n", master.folder.dir.display()),
    );
    let running = master.start();
    let restart = || {
        let said = project.run("tfleet salt sync").ok().err;
        Vec::from_iter(said.lines().filter(|line| line.contains("restart")).map(str::to_owned)).concat()
    };
    assert!(restart().contains("needs a restart, since it started before tfleet last changed its settings"));
    assert!(
        project
            .run("tfleet doctor")
            .exits(1)
            .out
            .contains("ERROR running master")
    );
    drop(running);

    let _running = master.start();
    let mut fleet = shop();
    fleet["hosts"]["web3"] = json!({"groups": ["web"]});
    project.write("fleet.json", fleet.to_string());
    assert_eq!(restart(), "");
    master.folder.write("states/top.sls", "base: {N@web: [nginx]}");
    assert!(restart().contains("its own top files use the nodegroup `web`, whose hosts have changed"));
    master.folder.write("states/top.sls", "base: {N@empty: [nginx]}");
    assert_eq!(restart(), "");
    fleet["groups"].as_object_mut().unwrap().remove("empty");
    project.write("fleet.json", fleet.to_string());
    assert!(restart().contains("its own top files use the nodegroup `empty`"));
}

#[test]
fn the_external_pillar_that_init_wires_loads_under_a_master() {
    for version in VERSIONS {
        let project = Sandbox::with_fleet(json!({"hosts": {"web1": {"vars": {"port": 80}}}}));
        project.run("tfleet init --salt").ok();
        project.append("etc/salt/master", &loopback_settings(free_port()));
        // A master reads its settings, changes to `/`, and only then compiles pillars.
        let script = "import json, os, salt.config, salt.pillar; opts = salt.config.master_config('etc/salt/master'); \
            os.chdir('/'); print(json.dumps(dict(salt.pillar.Pillar(opts, {}, 'web1', 'base').compile_pillar())))";
        let compiled = project.run(&format!("{}/bin/python -c \"{script}\"", tool(version).display()));
        assert_eq!(compiled.ok().json(), project.run("tfleet pillar web1").json());
    }
}

#[test]
fn a_large_default_pillar_is_warned_of_until_peers_narrows_it() {
    let host = |number| (format!("web{number}"), json!({"facts": {"note": "x".repeat(2000)}}));
    let project = Sandbox::with_fleet(json!({"hosts": Map::from_iter((0..600).map(host))}));
    let warning = "warning: each host's pillar takes 1.2 MB, since it describes all the other hosts; \
        set `peers` under [salt] in tfleet.toml to a target for those that your states look up\n";
    assert_eq!(project.run("tfleet pillar web1").ok().err, warning);
    project.append("tfleet.toml", "salt.peers = 'web2'\n");
    assert_eq!(project.run("tfleet pillar web1").ok().err, "");
}

#[test]
fn any_minion_gets_from_the_master_what_tfleet_pillar_prints() {
    let vars = || btree_map("[a-c]|\\PC{1,3}", "\\PC{0,8}|[\t\n\"\\\\\u{2028}]{1,3}", 0..3);
    let host = (vars(), vars(), vec("[gh]|i[ \u{2028}\u{ffff}😀]i", 0..3));
    let fleets = (
        btree_map("[a-cé][a-c ,\"\u{2028}]{0,2}[a-c]", host, 12..20),
        vars(),
        vars(),
    );
    for (hosts, of_g, of_h) in samples(fleets, 1) {
        let declare = |(name, (vars, facts, groups))| (name, json!({"vars": vars, "facts": facts, "groups": groups}));
        let hosts = Map::from_iter(hosts.into_iter().map(declare));
        let master = LocalMaster::new("salt-3006");
        let project = project(
            &master,
            json!({"hosts": hosts, "groups": {"g": {"vars": of_g}, "h": {"vars": of_h}}}),
        );
        project.run("tfleet salt sync").ok();
        let names: Vec<&str> = hosts.keys().map(String::as_str).collect();
        let pillars = master.ask("pillars", &[&names[..], &["0", "b", "ü"]].concat());
        for name in names {
            assert_eq!(
                pillars[name],
                project.run(&format!("tfleet pillar '{name}'")).ok().json()
            );
        }
        assert_eq!([&pillars["0"], &pillars["b"], &pillars["ü"]], [&json!({}); 3]);
    }
}

#[test]
fn the_master_gets_no_login_and_no_var_of_another_host_and_all_of_it_on_standard_input() {
    let master = LocalMaster::new("salt");
    let mut fleet = shop();
    fleet["hosts"]["web1"]["password"] = "for-logging-in".into();
    let project = Sandbox::with_fleet(fleet);
    master.serve(&project, "minions = 'web*'\npython = './python'");
    let python = format!("{}/bin/python", tool("salt").display());
    let record = project.outside("seen");
    project.script(
        "python",
        &format!("{{ echo \"$@\"; env; }} >>{}; exec {python} \"$@\"", record.display()),
    );
    project
        .run("tfleet -vv salt sync")
        .ok()
        .never_says("shared-by-the-webs");

    assert_eq!(master.files_with("shared-by-the-webs").len(), 1);
    for kept_back in ["only-for-the-db", "for-logging-in"] {
        assert_eq!(master.files_with(kept_back), [""; 0]);
    }
    assert!(!project.read("../seen").contains("shared-by-the-webs"));
}

#[test]
fn a_claimed_grain_counts_in_a_top_file_only_where_the_fleet_has_no_such_fact() {
    let master = LocalMaster::new("salt");
    let project = project(
        &master,
        json!({"hosts": {"told": {"facts": {"role": "web"}}, "untold": {}}}),
    );
    project.write("srv/pillar/top.sls", "base:\n  'G@role:claimed': [prize]\n");
    project
        .write("srv/pillar/prize.sls", "prize: true\n")
        .run("tfleet salt sync")
        .ok();
    let pillars = master.ask("pillars", &["told", "untold"]);
    assert_eq!(
        [&pillars["told"]["prize"], &pillars["untold"]["prize"]],
        [&Value::Null, &json!(true)]
    );
}

#[test]
fn a_fleet_that_a_later_tfleet_has_published_is_not_replaced() {
    let master = LocalMaster::new("salt");
    let project = project(&master, shop());
    project.run("tfleet salt sync").ok();
    let path = "tfleet/data/fleets/project/manifest.json";
    let mut manifest: Value = serde_json::from_str(&master.folder.read(path)).unwrap();
    manifest["version"] = 2.into();
    master.folder.write(path, manifest.to_string());
    let run = project.run("tfleet salt sync").refused();
    assert!(run.err.contains("a newer tfleet has published"), "{run}");
}
