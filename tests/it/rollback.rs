//! Going back to an earlier revision, and going on with a rollout that another clone has left.

use rustix::process::Signal;

use crate::support::farm::{BY_KEY, Farm};
use crate::support::site::Site;
use crate::support::{Sandbox, TERRAFORM, eventually};

/// A host is sick while it has the release `bad`. Only `code` ties the file `release` to the step.
const RELEASES: &str = r#"
[[steps]]
name = "release"
command = ["sh", "-c", "for h in $TFLEET_HOSTS; do cat release >../on-$h; echo $h $(cat release) $(cat notes/ignored) >>../log; done"]
code = ["release", "notes"]

[[steps]]
when = "health"
command = ["sh", "-c", "for h in $TFLEET_HOSTS; do ! grep -qs bad ../on-$h ../sick-$h || exit; done"]
"#;

fn site_with_releases<'a>(sandbox: &'a Sandbox, more: &str) -> Site<'a> {
    let site = Site::start(sandbox, 3, &format!("{more}{RELEASES}"));
    site.write("notes/.gitignore", "ignored").write("notes/ignored", "+");
    deploy(&site, "r1").ok();
    site.log();
    site
}

fn deploy(sandbox: &Sandbox, release: &str) -> crate::support::Run {
    sandbox.write("release", release).commit();
    sandbox.run("tfleet configure --outdated")
}

#[test]
fn a_rollback_asks_takes_the_broken_host_first_and_leaves_the_clone_as_it_is() {
    let sandbox = Sandbox::new();
    let site = site_with_releases(&sandbox, "");
    deploy(&site, "r2").ok();
    site.write("../sick-web3", "bad")
        .write("release", "unfinished work")
        .log();
    let asked = site.run("tfleet rollback").exits(2);
    assert!(
        asked.err.contains("in run 1 at") && asked.err.contains("Roll back? [y/N]"),
        "{asked}"
    );
    assert_eq!((site.log().as_str(), site.history("").len()), ("", 2));

    // The sick host stays so, and no other can be spared meanwhile.
    let stopped = site.run("tfleet rollback --yes --timeout 1s").exits(1);
    assert!(
        stopped.err.contains("`tfleet rollback --to 1` finishes the work"),
        "{stopped}"
    );
    assert_eq!(site.log(), "web3 r1 +");
    site.remove("../sick-web3");
    site.feed("tfleet rollback", "y\n").ok();
    assert_eq!(site.log(), "web3 r1 +, web1 r1 +, web2 r1 +");

    assert_eq!(
        (site.read("release").as_str(), site.exists(".tfleet/.tfleet-checkout")),
        ("unfinished work", false)
    );
    site.run("git checkout -q --force HEAD~").ok();
    assert_eq!(site.status(), ["web1: current", "web2: current", "web3: current"]);
    site.run("tfleet rollback --yes").refused();
    site.run("tfleet rollback --yes --to 2").ok();
    assert_eq!(site.read("../on-web2"), "r2");
}

#[test]
fn a_failed_check_or_soak_rolls_back_by_itself_and_still_exits_1() {
    let sandbox = Sandbox::new();
    let site = site_with_releases(&sandbox, "rollout = { on_failure = 'rollback', soak = '1s' }\n");
    let failed = deploy(&site, "bad").exits(1);
    assert!(failed.err.contains("hint: the hosts are back at"), "{failed}");
    assert_eq!(site.log(), "web1 bad +, web1 r1 +");
    assert_eq!(
        site.history("")[..2],
        ["3 ok web1=ok", "2 failed web1=failed web2=skipped web3=skipped"]
    );

    // This one passes its first check, and goes bad during the soak.
    let undrain = "for h in $TFLEET_HOSTS; do sed -i s/late/bad/ ../on-$h; done";
    site.append(
        "tfleet.toml",
        &format!("[[steps]]\nwhen = 'undrain'\ncommand = ['sh', '-c', '{undrain}']"),
    );
    assert!(deploy(&site, "late").exits(1).err.contains("soak: unhealthy"));
    assert_eq!(site.log(), "web1 late +, web1 r1 +");
}

#[test]
fn code_that_no_commit_has_is_not_gone_back_to() {
    let sandbox = Sandbox::new();
    let site = site_with_releases(&sandbox, "rollout.on_failure = 'rollback'\n");
    site.write("release", "by hand").run("tfleet configure").ok();
    site.log();
    let failed = deploy(&site, "bad").exits(1);
    assert!(
        failed.err.contains("run 2 had edits that were not committed"),
        "{failed}"
    );
    assert_eq!(site.log(), "web1 bad +");
}

#[test]
fn a_revision_has_passed_once_every_host_has_it_in_however_many_runs() {
    let sandbox = Sandbox::new();
    let site = site_with_releases(&sandbox, "rollout.on_failure = 'rollback'\n");
    site.write("release", "r2").commit();
    for hosts in ["web1", "'not web1'"] {
        site.run(&format!("tfleet configure {hosts}")).ok();
    }
    site.write("release", "bad").commit();
    site.run("tfleet configure --changed").ok();
    site.log();
    site.run("tfleet configure --outdated").exits(1);
    assert_eq!(site.log(), "web1 bad +, web1 r2 +");
    assert!(site.run("tfleet status").err.contains("has rolled back to"));
}

#[test]
fn a_run_whose_uncommitted_code_this_clone_lacks_is_not_gone_back_to() {
    let sandbox = Sandbox::new();
    let site = site_with_releases(&sandbox, "");
    site.write("vars.yml", "").run("tfleet configure").ok();
    site.remove("vars.yml");
    deploy(&site, "r2").ok();
    assert!(
        site.run("tfleet rollback --yes")
            .exits(2)
            .err
            .contains("this clone lacks: vars.yml")
    );
}

#[test]
fn a_secret_that_has_been_set_since_does_not_fall_back_to_its_default() {
    let farm = shared_farm("[[steps]]\nwhen = 'health'\nrun = 'true'\n", BY_KEY);
    farm.write(
        "secret.tf",
        SECRET.replace("{ sensitive = true }", "{\nsensitive = true\ndefault = \"\"\n}"),
    )
    .commit();
    farm.run("tfleet up --yes").ok();
    farm.commit();
    farm.run("tfleet up --yes -- -var password=hunter22").ok();
    assert!(
        farm.run("tfleet rollback --yes")
            .exits(2)
            .err
            .contains("set TF_VAR_password")
    );
}

const SECRET: &str = r#"
variable "password" { sensitive = true }
resource "terraform_data" "secret" { input = var.password }
"#;

/// Its state is outside the clone, and its first commit is deployed.
fn shared_farm(steps: &str, code: &str) -> Farm {
    let backend = "terraform {\n backend \"local\" { path = \"../state/main.tfstate\" }\n}";
    let files = [("main.tf", code), ("backend.tf", backend)];
    let farm = Farm::with_steps(TERRAFORM, steps, &files);
    farm.commit();
    farm
}

#[test]
fn a_shallow_clone_rolls_back_terraforms_code_and_variables_and_asks_for_the_secret_ones() {
    let farm = shared_farm("[[steps]]\nwhen = 'health'\nrun = 'true'\n", BY_KEY);
    farm.write("secret.tf", SECRET).commit();
    farm.run("tfleet up --yes -- -var size=2 -var password=hunter22").ok();
    farm.write("extra.tf", "resource \"terraform_data\" \"extra\" {}")
        .commit();
    farm.commit();
    farm.run("TF_VAR_image=v2 tfleet up --yes -- -var size=2 -var password=hunter22")
        .ok();
    farm.log();
    let unpack = r#"sh -c 'for f in ../state/.*.tfleet/*.json; do cut -d\" -f12 $f | base64 -d | gunzip; done'"#;
    assert!(
        farm.run(unpack)
            .ok()
            .never_says("hunter22")
            .out
            .contains("-var size=2 -var password=…")
    );

    let refused = farm.check_out("job").run_in_clone("job", "rollback --yes").exits(2);
    assert!(refused.err.contains("set TF_VAR_password"), "{refused}");
    let run = farm
        .feed("TF_VAR_image=v2 tfleet --dir ../job rollback", "changed since\ny\n")
        .ok()
        .never_says("changed since");
    assert!(run.err.contains("the variable `image` goes back to v1"), "{run}");
    assert_eq!(farm.log(), "end web1, make web1, end web2, make web2");
    farm.remove("extra.tf");
    farm.run("terraform plan -detailed-exitcode -var size=2 -var 'password=changed since'")
        .ok();
}

#[test]
fn a_failed_image_is_rolled_back_by_itself_with_the_secrets_of_the_same_run() {
    let steps = "[rollout]\non_failure = 'rollback'\n[[steps]]\nwhen = 'health'\nrun = 'case $SSH_CONNECTION in *\" 127.0.0.2\"?\" \"*) false; esac'\nretry_for = '0s'\n";
    let farm = shared_farm(steps, BY_KEY);
    farm.write("secret.tf", SECRET).commit();
    farm.run("tfleet up --yes -- -var password=hunter22").ok();
    farm.run("tfleet up --yes -- -var password=hunter22 -var image=v2")
        .exits(1)
        .never_says("hunter22");
    assert_eq!(farm.log(), "end web1, make web1, end web1, make web1");
    farm.run("terraform plan -detailed-exitcode -var password=hunter22")
        .ok();
    farm.run("tfleet status --health").ok();
}

/// The output depends on no resource, so Terraform writes it only after the last batch.
const IN_OUTPUT: &str = r#"
resource "terraform_data" "web" {
  for_each         = local.addresses
  input            = { name = each.key, address = each.value }
  triggers_replace = var.image
  LOGGED
}
output "tfleet" {
  value = { hosts = { for name, address in local.addresses : name => { address = address } } }
}
"#;

/// The step of `web2` lasts for as long as the file `hold` exists.
const HELD_AT_WEB2: &str = r#"
[[steps]]
command = ["sh", "-c", 'test "$TFLEET_HOSTS" != web2 -o ! -e ../hold || { touch ../held; sleep 200; }']
[[steps]]
when = "after-destroy"
command = ["sh", "-c", "test ! -e ../refuse && echo gone $TFLEET_HOSTS >>../log"]
[[steps]]
when = "health"
run = "true"
"#;

fn kill_at_web2(farm: &Farm, line: &str) {
    let mut killed = farm.write("../hold", "").start(line);
    eventually("the second batch", || farm.exists("../held") || killed.has_ended());
    assert_eq!(killed.signal(Signal::KILL).finish().code, None);
    farm.run("rm ../hold ../held").ok();
}

#[test]
fn every_clone_has_the_true_fleet_during_a_rollout_and_finishes_it_from_the_same_saved_plan() {
    let late = IN_OUTPUT.to_owned();
    let early = IN_OUTPUT.replace(
        "{ address = address }",
        "{ address = address, machine_id = terraform_data.web[name].id }",
    );
    for code in [late, early] {
        let farm = shared_farm(HELD_AT_WEB2, &code);
        farm.append("tfleet.toml", "[ssh]\nstrict = true\nknown_hosts = 'known_hosts'\n")
            .commit();
        farm.run("tfleet plan --out ../plan -- -var image=v2").ok();
        kill_at_web2(&farm, "tfleet up --yes --plan ../plan");
        assert_eq!(
            farm.log(),
            "end web1, make web1, gone web1, end web2, make web2, gone web2"
        );

        farm.check_out("job");
        for clone in ["project", "job"] {
            let hosts = farm.run_in_clone(clone, "hosts --format json").ok().json();
            assert_eq!(
                [0, 1, 2].map(|it| &hosts[it]["address"]),
                ["127.0.0.21", "127.0.0.22", "127.0.0.13"]
            );
        }
        farm.write("../job/more.tf", "resource \"terraform_data\" \"unseen\" {}");
        let refused = farm.run_in_clone("job", "up --yes --plan ../plan").exits(2);
        assert!(
            refused
                .err
                .contains("create terraform_data.unseen, which the whole plan does not"),
            "{refused}"
        );

        // What is left to do after a machine's end is no clone's own either.
        farm.write("../refuse", "")
            .check_out("job")
            .run_in_clone("job", "up --yes --plan ../plan")
            .exits(1);
        farm.remove("../refuse");
        farm.check_out("job")
            .run_in_clone("job", "up --yes --plan ../plan")
            .ok();
        assert_eq!(farm.log(), "end web3, make web3, gone web3");
        farm.assert_finished("-var image=v2");
        assert!(
            farm.run("tfleet up --yes --plan ../plan")
                .exits(2)
                .err
                .contains("the plan is stale")
        );
    }
}

#[test]
fn a_replace_that_is_done_is_not_done_again_and_an_apply_by_hand_ends_what_the_record_holds() {
    let farm = shared_farm(HELD_AT_WEB2, IN_OUTPUT);
    let line = format!(
        "up --yes -- {}",
        [1, 2, 3]
            .map(|it| format!("'-replace=terraform_data.web[\"web{it}\"]'"))
            .join(" ")
    );
    kill_at_web2(&farm, &format!("tfleet {line}"));
    farm.log();
    farm.check_out("job").run_in_clone("job", &line).ok();
    assert_eq!(farm.log(), "end web3, make web3, gone web3");

    kill_at_web2(&farm, "tfleet up --yes -- -var image=v2");
    farm.run("terraform apply -auto-approve -var size=2").ok();
    let hosts = farm.run("tfleet hosts --format json").ok().json();
    assert_eq!(
        Vec::from_iter(hosts.as_array().unwrap().iter().map(|it| &it["address"])),
        ["127.0.0.11", "127.0.0.12"]
    );
}
