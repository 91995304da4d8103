//! Every kind of change to a fleet that is under load, on separate hosts. These tests need root.

use rustix::process::Signal;

use crate::support::lab::{Lab, answers_during};
use crate::support::{Run, eventually, repository, tool};

const BALANCER: &str = "198.18.0.10";

/// `examples/rolling`, with all its hosts current.
struct WebTier {
    lab: Lab,
    /// Whether one server is broken before each change.
    is_bad_day: bool,
}

impl WebTier {
    fn new(is_bad_day: bool) -> Self {
        let lab = Lab::of_example("rolling");
        lab.run("tfleet init --ansible").ok();
        lab.run("tfleet up --yes").ok();
        Self { lab, is_bad_day }
    }

    /// In git, with its state outside the clone.
    fn of_team() -> Self {
        let lab = Lab::of_example("rolling");
        lab.write(
            "backend.tf",
            "terraform {\n  backend \"local\" { path = \"../terraform.tfstate\" }\n}\n",
        );
        lab.append("tfleet.toml", "[rollout]\non_failure = 'rollback'\n");
        lab.run("tfleet init --ansible").ok();
        lab.commit();
        lab.run("tfleet up --yes").ok();
        Self { lab, is_bad_day: false }
    }

    /// Commits, and makes a fresh clone for each job.
    fn merge(&self, jobs: &[&str]) {
        self.lab.commit();
        for job in jobs {
            self.lab.check_out(job).run(&format!("cp -p id ../{job}")).ok();
        }
    }

    /// Runs a command under load, and asserts which answers the clients got. A failed request would be one of them.
    #[track_caller]
    fn change(&self, line: &str, status: i32, answers: &[&str]) -> Run {
        if self.is_bad_day {
            // It is not the first by its name or by its zone.
            self.lab.on("web4", "pkill -f http.server").ok();
            eventually("the balancer to notice", || {
                (0..8).all(|_| self.lab.ask(BALANCER).code == Some(0))
            });
        }
        self.change_as_it_is(line, status, answers)
    }

    #[track_caller]
    fn change_as_it_is(&self, line: &str, status: i32, expected: &[&str]) -> Run {
        self.under_load(expected, || self.lab.run(line)).exits(status)
    }

    #[track_caller]
    fn under_load(&self, expected: &[&str], work: impl FnOnce() -> Run) -> Run {
        let (run, mut answers) = answers_during(|| self.lab.ask(BALANCER), work);
        assert!(answers.len() > 3, "{answers:?} during {run}");
        answers.sort();
        answers.dedup();
        assert_eq!(answers, expected, "{run}");
        run
    }

    fn edit_playbook(&self, old: &str, new: &str) {
        self.lab.write("web.yml", self.lab.read("web.yml").replace(old, new));
    }

    fn boots(&self) -> Vec<String> {
        let boot_of = |number| {
            self.lab
                .on(&format!("web{number}"), "cat /proc/sys/kernel/random/boot_id")
                .ok()
                .out
        };
        (1..=4).map(boot_of).collect()
    }

    #[track_caller]
    fn assert_each_boots_anew(&self, work: impl FnOnce() -> Run) {
        let before = self.boots();
        let run = work();
        assert!(self.boots().iter().all(|boot| !before.contains(boot)), "{run}");
        self.lab.run("tfleet status --health").ok();
    }

    fn go_through_every_change(&self) {
        self.edit_playbook("r1", "r2");
        self.change("tfleet configure --outdated", 0, &["r1 on v1", "r2 on v1"]);

        self.edit_playbook("sudo restart-app", "sudo restart-app; rm /var/www/app");
        let summary = self.change("tfleet configure --outdated", 1, &["r2 on v1"]).summary();
        assert_eq!(
            summary.iter().filter(|it| it.starts_with("FAILED")).count(),
            1 + usize::from(summary.len() > 3),
            "{summary:?}"
        );
        self.edit_playbook("; rm /var/www/app", "");
        self.change_as_it_is("tfleet configure --outdated", 0, &["r2 on v1"]);

        self.assert_each_boots_anew(|| self.change("tfleet reboot N@web", 0, &["r2 on v1"]));
        self.lab.write("size.auto.tfvars", "size = \"large\"");
        self.assert_each_boots_anew(|| self.change("tfleet up --yes --changed", 0, &["r2 on v1"]));
        self.lab.write("image.auto.tfvars", "image = \"v2\"");
        self.assert_each_boots_anew(|| self.change("tfleet up --yes", 0, &["r2 on v1", "r2 on v2"]));

        self.change("tfleet up --yes -- -var servers=6", 0, &["r2 on v2"]);
        assert!(self.lab.on("lb", "cat /home/deploy/haproxy.cfg").out.contains("web6"));
        self.change("tfleet up --yes", 0, &["r2 on v2"]);
        assert_eq!(self.lab.hosts("N@web"), "web1 web2 web3 web4");
        self.lab.run("terraform plan -detailed-exitcode").ok();
        assert!(self.lab.status_in_clone().iter().all(|it| it.ends_with(": current")));
    }
}

#[test]
fn no_request_fails_through_any_change_with_one_server_broken_beforehand() {
    WebTier::new(true).go_through_every_change();
}

#[test]
fn a_broken_image_stops_at_one_zone_and_patching_reboots_only_the_hosts_that_need_it() {
    let tier = WebTier::new(false);
    let (lab, before) = (&tier.lab, tier.boots());
    tier.change("tfleet up --yes -- -var image=broken", 1, &["r1 on v1"]);
    tier.change("tfleet up --yes --outdated", 0, &["r1 on v1"]);
    let replaced = Vec::from_iter(tier.boots().iter().map(|boot| !before.contains(boot)));
    assert_eq!(replaced, [true, false, true, false]);

    let before = tier.boots();
    let patch = "sudo restart-app; sleep 1; test $(hostname) != web2 || sudo touch /run/reboot-required";
    tier.change(&format!("tfleet run --drain N@web -- '{patch}'"), 0, &["r1 on v1"]);
    tier.change("tfleet reboot --if-needed", 0, &["r1 on v1"]);
    let rebooted = Vec::from_iter(tier.boots().iter().map(|boot| !before.contains(boot)));
    assert_eq!(rebooted, [false, true, false, false]);
    assert!(
        lab.run("tfleet reboot --if-needed")
            .ok()
            .err
            .contains("no host needs a reboot")
    );
    lab.run("tfleet status --health").ok();

    // A command that returns, on a host that stays up, is no reboot.
    lab.on(
        "web1",
        "sh -c 'echo true | tee /usr/local/bin/reboot /usr/local/bin/shutdown'",
    )
    .ok();
    let summary = tier
        .change("tfleet reboot web1 --timeout 3s", 1, &["r1 on v1"])
        .summary();
    assert!(summary[0].ends_with("it has not rebooted"), "{summary:?}");

    // The client does see a failure where nothing protects it.
    let unprotected = || lab.run("tfleet run N@web -- 'rm /var/www/app; sleep 3'").ok();
    let (_, answers) = answers_during(|| lab.ask(BALANCER), unprotected);
    assert!(answers.iter().any(|it| it.starts_with("curl: ")), "{answers:?}");
}

#[test]
fn no_request_fails_through_two_rollouts_at_once_a_killed_job_and_a_release_that_rolls_back() {
    let tier = WebTier::of_team();
    let lab = &tier.lab;
    tier.edit_playbook("r1", "r2");
    tier.merge(&["one", "two"]);
    tier.under_load(&["r1 on v1", "r2 on v1"], || {
        let mut jobs = ["one", "two"].map(|job| {
            lab.start(&format!(
                "tfleet --dir ../{job} configure --outdated --lock-timeout 10m"
            ))
        });
        let [one, two] = jobs.each_mut().map(|job| job.finish().ok());
        let waiting = if one.err.contains("waiting for up to") {
            one
        } else {
            two
        };
        assert!(
            waiting.err.contains("holds the lock") && waiting.err.contains("nothing to do"),
            "{waiting}"
        );
        waiting
    });

    lab.write("image.auto.tfvars", "image = \"v2\"");
    tier.merge(&["one", "two"]);
    tier.under_load(&["r2 on v1", "r2 on v2"], || {
        let mut killed = lab.start("tfleet --dir ../one up --yes --outdated");
        killed.wait_for("Apply complete!").signal(Signal::KILL).finish();
        lab.run_in_clone("two", "up --yes --outdated --lock-timeout 2m").ok()
    });
    assert!(
        lab.history("")[1].contains(" killed web1=unfinished web3=unfinished"),
        "{:?}",
        lab.history("")
    );

    tier.edit_playbook("sudo restart-app", "sudo restart-app; rm /var/www/app");
    tier.merge(&["one"]);
    let bad = tier
        .under_load(&["r2 on v2"], || lab.run_in_clone("one", "up --yes --outdated"))
        .exits(1);
    assert!(bad.err.contains("the hosts are back at"), "{bad}");
    lab.run("git revert --no-edit HEAD").ok();
    lab.run("tfleet status --health").ok();
}

/// It writes the next number through whichever member answers.
const WRITER: &str = r#"
number=$(($(cat ../written) + 1))
for try in 1 2 3 4 5; do
  for address in $(cat ../members); do
    etcdctl --endpoints "$address:2379" --dial-timeout 300ms --command-timeout 1s put "key$number" x >/dev/null 2>&1 &&
      echo $number >../written && echo written && exit
  done
done
echo "no quorum"
"#;

#[test]
fn etcd_keeps_its_quorum_while_every_member_is_replaced_and_a_dead_one_goes_first() {
    let lab = Lab::of_example("etcd");
    lab.run("tfleet init --ansible").ok();
    lab.run("tfleet up --yes").ok();
    lab.script("../bin/write", WRITER).write("../written", "0");
    let replace_all = |generation: u8| {
        let addresses = |it| format!("198.18.0.{it}1 198.18.0.{it}2 198.18.0.{it}3");
        lab.write(
            "../members",
            format!("{} {}", addresses(generation), addresses(generation - 1)),
        );
        let line = format!("tfleet up --yes -- -var generation={generation}");
        let (run, answers) = answers_during(|| lab.run("write"), || lab.run(&line).ok());
        assert!(
            answers.len() > 5 && answers.iter().all(|it| it == "written"),
            "{answers:?}"
        );

        let members = lab.on("etcd1", "etcdctl member list").ok().out;
        let is_new = |line: &&str| line.contains(", started, ") && line.contains(&format!("198.18.0.{generation}"));
        assert_eq!(
            (members.lines().count(), members.lines().filter(is_new).count()),
            (3, 3),
            "{members}"
        );
        let keys = lab.on("etcd1", "etcdctl get key --prefix --keys-only").ok().words();
        assert_eq!(keys.split(' ').count().to_string(), lab.read("../written").trim());
        run.batches()
    };
    assert_eq!(replace_all(2), ["etcd1", "etcd2", "etcd3"]);

    lab.run("../lab/lab destroy etcd3").ok();
    let blocked = lab.run("tfleet reboot etcd1 --timeout 1s").exits(1);
    assert!(
        blocked.err.contains("error: etcd3 is down, so etcd1 cannot be spared"),
        "{blocked}"
    );
    assert_eq!(replace_all(3), ["etcd3", "etcd1", "etcd2"]);
}

/// It takes the place of the example's `main.tf`. No resource declares a host.
const ON_AWS: &str = r#"
provider "aws" {
  region                      = "eu-west-1"
  access_key                  = "a"
  secret_key                  = "b"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
  endpoints { ec2 = "http://127.0.0.1:5000" }
}
variable "image" { default = "v1" }
variable "size" { default = "t3.micro" }
resource "aws_vpc" "lab" { cidr_block = "198.18.0.0/24" }
resource "aws_subnet" "lab" {
  vpc_id     = aws_vpc.lab.id
  cidr_block = "198.18.0.0/24"
}
resource "aws_instance" "lb" {
  ami           = "ami-00000001"
  instance_type = "t3.micro"
  subnet_id     = aws_subnet.lab.id
  tags          = { Name = "lb" }
}
resource "aws_instance" "ended_first" {
  ami           = "ami-0000000${substr(var.image, 1, 1)}"
  instance_type = var.size
  subnet_id     = aws_subnet.lab.id
  user_data     = file("images/${var.image}.sh")
  tags          = { Name = "web1" }
}
resource "aws_instance" "made_first" {
  ami           = "ami-0000000${substr(var.image, 1, 1)}"
  instance_type = var.size
  subnet_id     = aws_subnet.lab.id
  user_data     = file("images/${var.image}.sh")
  tags          = { Name = "web2" }
  lifecycle { create_before_destroy = true }
}
"#;

#[test]
fn the_real_aws_provider_replaces_and_resizes_discovered_machines_with_no_failed_request() {
    let lab = Lab::of_example("rolling");
    let script = repository().join("tests/it/support/cloud.py");
    let mut cloud = lab.start(&format!("{} {}", tool("moto/bin/python").display(), script.display()));
    eventually("the cloud", || {
        cloud.has_ended() || lab.run("curl -s 127.0.0.1:5000").code == Some(0)
    });
    let settings = lab.read("tfleet.toml").split("[[budgets]]").next().unwrap().to_owned();
    let login = "[groups]\nweb = 'web*'\n[[defaults]]\ntarget = '*'\nuser = 'deploy'\nidentity_file = 'id'\n";
    lab.use_cloud_providers()
        .write("main.tf", ON_AWS)
        .write("tfleet.toml", settings + login);
    lab.run("tfleet init --ansible --no-provider").ok();
    lab.run("tfleet up --yes").ok();

    let balancer = lab.run("tfleet hosts lb --format json").ok().json()[0]["address"].clone();
    let change = |variables: &str, expected: &[&str]| {
        let line = format!("tfleet up --yes -- {variables}");
        let (run, mut answers) = answers_during(|| lab.ask(balancer.as_str().unwrap()), || lab.run(&line).ok());
        answers.sort();
        answers.dedup();
        assert_eq!(answers, expected, "{run}");
        assert_eq!(run.batches(), ["web1", "web2"]);
    };
    change("-var image=v2", &["r1 on v1", "r1 on v2"]);
    change("-var image=v2 -var size=t3.large", &["r1 on v2"]);

    lab.run("tfleet status --health").ok();

    let events = cloud.signal(rustix::process::Signal::KILL).finish().words();
    let (made, replaced) = ("running running running", "terminated running running terminated");
    assert_eq!(events, format!("{made} {replaced} stopped running stopped running"));
}
