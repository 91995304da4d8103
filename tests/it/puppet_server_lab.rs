//! `examples/puppet-server` on separate hosts, with Debian's Puppet server and PuppetDB. This test needs root.
//!
//! A server takes long to start, so one goes through its whole life.

use crate::support::lab::{Lab, answers_during};

#[test]
fn a_server_follows_the_fleet() {
    let lab = Lab::of_example("puppet-server");
    from_nothing(&lab);
    a_dry_run_publishes_nothing(&lab);
    web_servers_are_replaced_in_turn(&lab);
    a_new_server_has_every_export_before_a_collector_runs(&lab);
    only_a_hosts_own_and_declared_request_is_signed(&lab);
    dead_and_destroyed_machines_leave_nothing(&lab);
}

fn query(lab: &Lab, query: &str) -> String {
    let login = "--cacert /etc/puppetdb/ca.pem --cert /etc/puppetdb/puppet.pem --key /etc/puppetdb/key.pem";
    let asked = format!(
        "curl -fsS --noproxy puppet {login} -G https://puppet:8081/pdb/query/v4 --data-urlencode 'query={query}'"
    );
    let rows = lab.on("puppet", &asked).ok().json();
    let mut values = Vec::from_iter(tfleet_base::json::strings_in(&rows).flat_map(str::split_whitespace));
    values.sort_unstable();
    values.join(" ")
}

fn exports(lab: &Lab) -> String {
    query(lab, "resources[parameters.content] { exported = true }")
}

fn backends(lab: &Lab) -> String {
    lab.on("lb", "sh -c 'grep -ho \"198.*\" /etc/haproxy/backends/*'")
        .words()
}

fn signed(lab: &Lab) -> String {
    lab.on("puppet", "ls /etc/puppet/puppetserver/ca/signed").words()
}

fn revoked(lab: &Lab) -> usize {
    let list = lab.on(
        "puppet",
        "openssl crl -in /etc/puppet/puppetserver/ca/ca_crl.pem -noout -text",
    );
    list.ok().out.matches("Serial Number").count()
}

fn from_nothing(lab: &Lab) {
    let up = lab
        .run("tfleet up -v --yes")
        .ok()
        .never_says("Error")
        .never_says("reloaded");
    assert_eq!(
        up.err.matches("lb | Notice: Applied catalog").count(),
        2,
        "one to compile, one to apply: {up}"
    );
    assert_eq!(backends(lab), "198.18.0.21:8080 198.18.0.22:8080");
    assert!(lab.ask("198.18.0.10").ok().out.starts_with("hello from web"));
    assert_eq!(lab.outdated(), "");
    lab.run("tfleet doctor").ok();
}

fn a_dry_run_publishes_nothing(lab: &Lab) {
    let published = || {
        lab.on(
            "puppet",
            "sh -c 'cd /etc/puppet && ls -l code/environments tfleet/data/fleets'",
        )
        .out
    };
    let (before, manifest) = ((published(), exports(lab)), lab.read("site/role/manifests/web.pp"));
    lab.write(
        "site/role/manifests/web.pp",
        manifest.replace(":8080", ":9").replace(" from ", " by "),
    );
    let summary = lab.run("tfleet configure --check web1").ok().summary();
    assert_eq!(summary, ["ok web1: puppet: 1 resource would change"]);
    assert_eq!((published(), exports(lab)), before);
    assert_eq!(lab.on("web1", "cat /var/www/app").words(), "hello from web1");
    lab.write("site/role/manifests/web.pp", manifest);
}

fn web_servers_are_replaced_in_turn(lab: &Lab) {
    lab.write("terraform.tfvars", "generation = 2\n");
    let (up, answers) = answers_during(|| lab.ask("198.18.0.10"), || lab.feed("tfleet up --changed", "y\n"));
    let up = up.ok();
    assert!(
        answers.iter().all(|answer| answer.starts_with("hello from web")),
        "{answers:?}\n{up}"
    );
    assert_eq!(backends(lab), "198.18.0.31:8080 198.18.0.32:8080");
    assert_eq!(
        exports(lab),
        "198.18.0.31:8080 198.18.0.32:8080 server server web1 web2"
    );
    assert_eq!(
        (signed(lab), revoked(lab)),
        ("lb.pem puppet.pem web1.pem web2.pem".to_owned(), 2)
    );
    assert_eq!(lab.outdated(), "");
}

fn a_new_server_has_every_export_before_a_collector_runs(lab: &Lab) {
    lab.run(r#"terraform apply -auto-approve '-replace=terraform_data.other["puppet"]'"#)
        .ok();
    assert_eq!(lab.outdated(), "lb puppet web1 web2");
    lab.run("tfleet configure --yes puppet").ok();
    lab.on("web2", "puppet agent --disable").ok();
    let refused = lab.run("tfleet configure --yes lb").exits(1);
    assert!(
        refused.err.contains("no exports of web2: its Puppet agent is disabled")
            && refused.err.contains("it would lose what it collects from web2"),
        "{refused}"
    );
    assert_eq!(backends(lab), "198.18.0.31:8080 198.18.0.32:8080");

    lab.on("web2", "puppet agent --enable").ok();
    lab.run("tfleet configure --yes lb").ok();
    assert_eq!(backends(lab), "198.18.0.31:8080 198.18.0.32:8080");
    assert_eq!(lab.outdated(), "web1 web2");
}

/// `stranger` is a node of nobody's fleet, and has asked under the name of a host that is yet to come.
fn only_a_hosts_own_and_declared_request_is_signed(lab: &Lab) {
    lab.run("../lab/lab create stranger --image image.sh public=198.18.0.66")
        .ok();
    lab.append("terraform.tfvars", "servers = 3\n")
        .run("terraform apply -auto-approve")
        .ok();
    lab.run("tfleet wait").ok();
    lab.on("stranger", "puppet ssl submit_request --certname web3").ok();
    lab.on(
        "web3",
        "sh -c 'echo \"extension_requests: {pp_zone: dmz}\" >/etc/puppet/csr_attributes.yaml'",
    )
    .ok();
    let sync = lab.run("tfleet puppet sync").exits(1);
    assert!(sync.err.contains("another machine has asked to join as web3"), "{sync}");
    assert!(
        sync.err.contains("web3: its certificate request asks for pp_zone"),
        "{sync}"
    );
    assert!(!signed(lab).contains("web3"));

    lab.on("web3", "rm /etc/puppet/csr_attributes.yaml").ok();
    lab.run("tfleet puppet sync").ok();
    let on_server = lab.on(
        "puppet",
        "openssl x509 -in /etc/puppet/puppetserver/ca/signed/web3.pem -noout -pubkey",
    );
    assert_eq!(
        on_server.ok().out,
        lab.on(
            "web3",
            "openssl pkey -in /var/lib/puppet/ssl/private_keys/web3.pem -pubout"
        )
        .out
    );

    lab.on("web3", "puppet agent --disable 'disk swap'").ok();
    let summary = lab.run("tfleet configure web3").exits(1).summary();
    assert!(
        summary[0].contains("its Puppet agent is disabled: disk swap"),
        "{summary:?}"
    );

    lab.on("stranger", "puppet ssl submit_request").ok();
    lab.on("puppet", "puppetserver ca sign --certname stranger").ok();
    lab.on("stranger", "puppet agent --test").ok().never_says("tfleet");
}

fn dead_and_destroyed_machines_leave_nothing(lab: &Lab) {
    lab.run("../lab/lab destroy web2").ok();
    lab.write("terraform.tfvars", "generation = 2\nservers = 1\n");
    lab.run("terraform apply -auto-approve").ok();
    lab.run("tfleet puppet sync").exits(2);
    assert!(signed(lab).contains("web2"));
    lab.run("tfleet configure --yes lb").ok();
    assert_eq!(backends(lab), "198.18.0.31:8080");
    assert_eq!(signed(lab), "lb.pem puppet.pem stranger.pem web1.pem");

    // A server that the state only describes outlives `down`.
    let code = lab.read("main.tf").replace(r#"puppet = "198.18.0.9", "#, "");
    lab.run(r#"terraform state rm 'terraform_data.other["puppet"]'"#).ok();
    lab.write(
        "main.tf",
        code.replace(
            "merge(\n",
            "merge(\n{ puppet = merge(local.login, { address = \"198.18.0.9\" }) },\n",
        ),
    );
    lab.run("terraform apply -auto-approve").ok();
    lab.run("tfleet down --yes").ok();
    assert_eq!(signed(lab), "puppet.pem stranger.pem");
    assert_eq!(
        (query(lab, "nodes[certname] { }"), exports(lab)),
        ("stranger".to_owned(), String::new())
    );
    let left = lab.on(
        "puppet",
        "sh -c 'cd /etc/puppet && find code/environments tfleet/hiera tfleet/data/*/ -mindepth 1'",
    );
    assert_eq!(left.words(), "code/environments/production");
}
