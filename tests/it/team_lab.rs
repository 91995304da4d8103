//! `examples/team` on separate hosts: a repository that was there before tfleet.

use crate::support::lab::Lab;

#[test]
fn init_and_up_work_with_no_edit_to_the_code() {
    let lab = Lab::of_team();
    lab.run("sh -c 'git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm start'")
        .ok();
    lab.run_in("ansible", "tfleet init").ok();
    let changed = lab.run("git status --short").ok().words();
    assert_eq!(
        changed,
        "M ansible/ansible.cfg ?? ansible/tfleet-inventory ?? tfleet.toml"
    );
    lab.append("tfleet.toml", "\n[ssh]\nknown_hosts = 'known_hosts'\nstrict = true\n");
    let role = |machine| lab.on(machine, "cat /etc/role").ok().words();

    // This run does not make the static host, so its key needs a person's word.
    let first = lab.run("tfleet --env stage up --yes").exits(1);
    assert!(first.err.contains("Summary: 2 ok, 1 failed"), "{first}");
    assert!(
        first
            .err
            .contains("`tfleet --env stage wait --accept-new-keys monitor`"),
        "{first}"
    );
    assert_eq!(role("stage-web1"), "web server");
    lab.run("tfleet --env stage wait --accept-new-keys monitor").ok();
    lab.run_in("terraform/modules", "tfleet --env stage up --yes --changed")
        .ok();
    assert_eq!(role("monitor"), "monitor watches the others");

    // `web1` of prod has the name and the address of that of stage, and another key.
    lab.run_in("terraform/envs/prod", "tfleet --env prod up --yes 'not monitor'")
        .ok();
    for (environment, names) in [("stage", "stage-web1"), ("prod", "prod-web1 prod-web2")] {
        let by_tfleet = lab
            .run(&format!("tfleet --env {environment} run -p 1 'web*' -- hostname"))
            .ok()
            .out;
        assert_eq!(
            by_tfleet.lines().map(|line| &line[7..]).collect::<Vec<_>>().join(" "),
            names
        );
        let by_ansible = lab.run_in(
            "ansible",
            &format!("TFLEET_ENV={environment} ansible web1 -m raw -a hostname"),
        );
        assert!(by_ansible.ok().out.contains(&format!("{environment}-web1")));
    }
    lab.write("../config", lab.run("tfleet --env prod render ssh-config").ok().out);
    assert_eq!(
        lab.run_in("terraform", "ssh -F ../../config web2 hostname")
            .ok()
            .words(),
        "prod-web2"
    );
    assert_eq!(
        lab.run("tfleet --env stage ssh web1 hostname").ok().words(),
        "stage-web1"
    );
    lab.run("tfleet --env prod cp README.md N@web:note").ok();
    lab.on("prod-web2", "test -s /home/deploy/note").ok();
    lab.on("stage-web1", "test -s /home/deploy/note").exits(1);

    // A CI job has only what is committed. It replaces a machine, and this clone learns its key from the record.
    lab.clone_project();
    lab.run("tfleet --env stage --dir ../clone status").ok();
    let replace = r#"-- '-replace=module.site.terraform_data.machine["web1"]'"#;
    lab.run(&format!(
        "tfleet --env stage --dir ../clone up --yes --rolling {replace}"
    ))
    .ok();
    lab.run("cp -R ../clone/states .").ok();

    lab.run("tfleet --env stage status").ok();
    lab.run("tfleet --env stage doctor").ok();
    lab.run("tfleet --env prod run 'web*' -- true").ok();
    assert_eq!(lab.run("git status --short terraform").ok().out, "");
}
