//! Discovery against the clouds' real providers: their schemas, and AWS's applied to a mock.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use snapbox::str;
use tfleet_base::json::members;
use tfleet_config::Alternative;
use tfleet_inventory::declare::cloud::MachineTypes;

use crate::support::clouds::CLOUD_PROVIDERS;
use crate::support::servers::Server;
use crate::support::{Sandbox, TERRAFORM, snapshot};

fn sandbox_with_providers() -> Sandbox {
    let sandbox = Sandbox::with(TERRAFORM);
    sandbox.use_cloud_providers();
    sandbox
}

/// A block's schema in the form of an attribute's type.
fn type_of(block: &Value) -> Value {
    let mut fields = json!({});
    for (name, attribute) in members(&block["attributes"]) {
        fields[name] = attribute["type"].clone();
    }
    for (name, nested) in members(&block["block_types"]) {
        let inner = type_of(&nested["block"]);
        fields[name] = if nested["nesting_mode"] == "single" {
            inner
        } else {
            json!(["list", inner])
        };
    }
    json!(["object", fields])
}

fn has_path(kind: &Value, steps: &str) -> bool {
    let (step, rest) = steps.split_once('.').unwrap_or((steps, ""));
    match kind[0].as_str() {
        _ if steps.is_empty() => !kind.is_null(),
        Some("object") => has_path(&kind[1][step], rest),
        Some("map") => true,
        Some("list" | "set") => (step == "*" || step.parse::<usize>().is_ok()) && has_path(&kind[1], rest),
        _ => false,
    }
}

struct Schemas(Value);

impl Schemas {
    fn of(&self, kind: &str) -> Value {
        let (section, name) = match kind.strip_prefix("data.") {
            Some(name) => ("data_source_schemas", name),
            None => ("resource_schemas", kind),
        };
        let mut found = members(&self.0["provider_schemas"]).filter_map(|(_, provider)| provider[section].get(name));
        found.next().map_or(Value::Null, |schema| type_of(&schema["block"]))
    }

    /// What one machine of a data source has.
    fn of_member(&self, kind: &str, lists: &[String]) -> Value {
        let mut own = self.of(kind);
        for list in lists {
            let item = own[1][list][1].take();
            assert!(!item.is_null(), "{kind} has no list {list}");
            match item[0].as_str() {
                Some("object") => tfleet_base::json::merge(&mut own[1], item[1].clone()),
                _ => own[1][list] = item,
            }
        }
        own
    }

    fn allow(&self, machine: &Value, alternative: &Alternative) -> bool {
        let allows_join = |join: &tfleet_config::Join| {
            let other = self.of(&join.kind);
            has_path(&other, &join.key) && has_path(&other, &join.steps)
        };
        has_path(machine, &alternative.steps) && alternative.joins.iter().all(allows_join)
    }
}

#[test]
fn every_path_is_in_its_providers_schema_unless_it_is_for_another_release() {
    let sandbox = sandbox_with_providers();
    let required: Value = CLOUD_PROVIDERS.iter().map(|name| (*name, json!({}))).collect();
    sandbox.write("main.tf.json", json!({"provider": required}).to_string());
    let schemas = Schemas(sandbox.run("terraform providers schema -json").ok().json());
    assert_eq!(members(&schemas.0["provider_schemas"]).count(), CLOUD_PROVIDERS.len());

    let table = MachineTypes::new(&serde_json::from_value(json!({"data_sources": true})).unwrap()).unwrap();
    let mut absent = BTreeSet::new();
    for (kind, entry) in &table.types {
        let provider = kind.trim_start_matches("data.").split('_').next().unwrap();
        if !CLOUD_PROVIDERS.contains(&provider) {
            continue;
        }
        let machine = schemas.of_member(kind, entry.members.as_deref().unwrap_or_default());
        if machine.is_null() {
            absent.insert(kind.clone());
            continue;
        }
        for (_, path) in entry.paths_by_key() {
            for (alternative, text) in path.alternatives.iter().zip(path.to_string().split('|')) {
                if !schemas.allow(&machine, alternative) {
                    absent.insert(format!("{kind}: {}", text.trim()));
                }
            }
        }
    }
    // Each is from an older release, or from a newer one than conda-forge has of DigitalOcean and OpenStack. The
    // machine image's type is only in google-beta. A data source also gets the paths of the type that it is `like`.
    snapshot::assert_matches(
        &Vec::from_iter(absent).join("\n"),
        str![[r#"
data.digitalocean_droplet: id -> digitalocean_reserved_ip.droplet_id: ip_address
data.digitalocean_droplet: id -> digitalocean_reserved_ip_assignment.droplet_id: ip_address
data.digitalocean_droplets: id -> digitalocean_reserved_ip.droplet_id: ip_address
data.digitalocean_droplets: id -> digitalocean_reserved_ip_assignment.droplet_id: ip_address
data.google_compute_instance: network_interface.*.access_config.*.assigned_nat_ip
data.google_compute_instance: network_interface.*.address
data.openstack_compute_instance_v2: all_metadata
data.openstack_compute_instance_v2: floating_ip
data.openstack_compute_instance_v2: image_name
data.openstack_compute_instance_v2: network.*.floating_ip
data.openstack_compute_instance_v2: power_state
digitalocean_droplet: id -> digitalocean_reserved_ip.droplet_id: ip_address
digitalocean_droplet: id -> digitalocean_reserved_ip_assignment.droplet_id: ip_address
docker_container: ip_address
google_compute_instance: network_interface.*.access_config.*.assigned_nat_ip
google_compute_instance: network_interface.*.address
google_compute_instance_from_machine_image
google_compute_instance_from_template: network_interface.*.access_config.*.assigned_nat_ip
google_compute_instance_from_template: network_interface.*.address
"#]],
    );
}

const ESTATE: &str = r#"
provider "aws" {
  region                      = "eu-west-1"
  access_key                  = "a"
  secret_key                  = "b"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
  endpoints {
    ec2         = "ENDPOINT"
    autoscaling = "ENDPOINT"
  }
}
variable "size" { default = "t3.micro" }
resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }
resource "aws_subnet" "a" {
  vpc_id            = aws_vpc.main.id
  cidr_block        = "10.0.1.0/24"
  availability_zone = "eu-west-1a"
}
resource "aws_instance" "worker" {
  for_each      = { a = "etcd,,kube_node", b = "kube_node" }
  ami           = "ami-12345678"
  instance_type = "m5.large"
  subnet_id     = aws_subnet.a.id
  user_data     = "hunter2"
  tags          = { Name = "worker", Role = each.value, User = "ops" }
}
resource "aws_eip" "a" { instance = aws_instance.worker["a"].id }
resource "aws_launch_template" "web" {
  image_id      = "ami-12345678"
  instance_type = var.size
}
resource "aws_autoscaling_group" "web" {
  min_size                  = 2
  max_size                  = 2
  vpc_zone_identifier       = [aws_subnet.a.id]
  wait_for_capacity_timeout = "0"
  launch_template { id = aws_launch_template.web.id }
}
data "aws_instances" "everything" {
  depends_on = [aws_autoscaling_group.web, aws_eip.a, aws_launch_template.web]
}
variable "lookups" { default = 0 }
data "aws_instance" "member" {
  count       = var.lookups
  instance_id = element(data.aws_instances.everything.ids, count.index)
}
output "vpc" { value = aws_vpc.main.id }
output "eip" { value = aws_eip.a.public_ip }
output "size" { value = var.size }
"#;

const SETTINGS: &str = r#"
sources = [{ from = ".", outputs = ["size"] }]
keyed_groups = [{ fact = "tags:Role", split = "," }, { fact = "size", prefix = "size" }]
[discovery]
name = "{tags.Name}-{key}"
user = "tags.User"
exclude = "G@state:stopped"
facts = { vpc = "subnet_id -> aws_subnet.id: vpc_id" }
"#;

#[test]
fn what_the_real_aws_provider_makes_is_listed_and_planned() {
    let sandbox = sandbox_with_providers();
    let moto = Server::moto(&sandbox);
    sandbox
        .write(
            "main.tf",
            ESTATE.replace("ENDPOINT", &format!("http://127.0.0.1:{}", moto.port)),
        )
        .write("tfleet.toml", SETTINGS)
        .run("terraform apply -auto-approve")
        .ok();
    sandbox.run("tfleet hosts").shows(str![[r#"
exit 0
--- stdout
worker-a
worker-b
--- stderr
note: the members of aws_autoscaling_group.web are not hosts; to take those that `data.aws_instances` lists, set `data_sources = true` under [discovery] in tfleet.toml
"#]]);
    let outputs = &serde_json::from_str::<Value>(&sandbox.read("terraform.tfstate")).unwrap()["outputs"];
    let worker = sandbox
        .run("tfleet hosts worker-a --format json --show-sensitive")
        .never_says("hunter2")
        .json();
    let (worker, facts) = (&worker[0], &worker[0]["facts"]);
    assert_eq!(
        json!([
            worker["address"],
            worker["user"],
            facts["vpc"],
            facts["size"],
            facts["image"],
            facts["state"]
        ]),
        json!([
            outputs["eip"]["value"],
            "ops",
            outputs["vpc"]["value"],
            "m5.large",
            "ami-12345678",
            "running"
        ])
    );
    assert_eq!(sandbox.hosts("'N@etcd and N@size_m5_large'"), "worker-a");

    sandbox.append("tfleet.toml", "data_sources = true");
    let all = sandbox.run("tfleet hosts -N everything").shows(str![[r#"
exit 0
--- stdout
i-[..]
i-[..]
worker-a
worker-b
"#]]);

    // The manual's recipe: more lookups than machines still give each machine once.
    sandbox.run("terraform apply -auto-approve -var lookups=5").ok();
    let members = sandbox.run("tfleet hosts -N member").ok();
    assert_eq!(members.out.lines().count(), all.out.lines().count(), "{members}");

    // The listings are read only during this apply. No machine must look as if it went, though four lookups do.
    let plan =
        "terraform plan -out saved -var size=t3.small -var lookups=1 >&2 && terraform show -json saved > plan.json";
    sandbox.run(&format!("sh -c '{plan}'")).ok();
    let forecast = sandbox.run("tfleet plan --plan plan.json --format json").ok().json();
    for name in members.out.lines() {
        let host = &forecast["hosts"][name];
        let changed = json!([
            host["action"],
            host["changes"].as_array().unwrap().len(),
            host["changes"][0]["after"]
        ]);
        assert_eq!(changed, json!(["change", 1, "t3.small"]), "{forecast:#}");
    }
    sandbox.write("tfleet.toml", "discovery.data_sources = true");
    sandbox
        .run("tfleet plan --plan plan.json --format markdown")
        .shows(str![[r#"
exit 0
--- stdout
### Fleet: known only after the apply

Only the apply can tell whether a host comes, changes or goes.

Terraform: 0 to add, 1 to change, 0 to destroy.

```text
note: the hosts of data.aws_instance.member are known only after the apply, so any may come or go
note: the hosts of data.aws_instances.everything are known only after the apply, so any may come or go
```
"#]]);
}
