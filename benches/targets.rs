//! Times compound targets over 100,000 hosts that are already loaded, and prints the medians as JSON.

use std::time::Instant;

use serde_json::{Value, json};
use tfleet_base::error::Result;
use tfleet_inventory::declare::document;
use tfleet_inventory::select::{Registry, Target};
use tfleet_model::fleet::{Declarations, Fleet, Sensitivity};

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const HOSTS: usize = 100_000;
const RUNS: usize = 11;
const TARGETS: [&str; 3] = [
    "web* and G@os:Debian and not I@env:stage",
    r"( G@cloud:zone:eu-* or P@os:(rocky|suse) ) and not E@db\d+ and I@tls:true",
    "N@edge or S@10.1.0.0/16 or J@env:(dev|test)$ or G@roles:queue",
];

fn host(n: usize) -> (String, Value) {
    let role = ["web", "db", "cache", "lb", "queue"][n % 5];
    let (os, zone, env) = (
        ["Debian", "Rocky", "SUSE"][n % 3],
        ["eu-1a", "us-2b"][n % 2],
        ["prod", "stage"][n / 7 % 2],
    );
    let address = format!("10.{}.{}.{}", n >> 16, n >> 8 & 255, n & 255);
    let facts = json!({"os": os, "roles": [role, "base"], "cloud": {"zone": zone}});
    (
        format!("{role}{n}.example.com"),
        json!({"address": address, "groups": [role], "facts": facts, "vars": {"env": env}}),
    )
}

fn main() -> Result<()> {
    let hosts: Value = (0..HOSTS).map(host).collect();
    let fleet =
        json!({"hosts": hosts, "groups": {"all": {"vars": {"tls": true}}}, "nodegroups": {"edge": "N@lb or cache*"}});
    let mut declarations = Declarations::default();
    document::read(fleet, &"benchmark".into(), Sensitivity::Public, &mut declarations)?;
    let (fleet, registry) = (Fleet::merge(vec![declarations])?, Registry::built_in());
    for target in TARGETS {
        let (mut seconds, mut matched) = (Vec::new(), 0);
        for _ in 0..RUNS {
            let started = Instant::now();
            matched = registry.evaluate(&fleet, Target::guess(target))?.sorted(&fleet).len();
            seconds.push(started.elapsed().as_secs_f64());
        }
        seconds.sort_by(f64::total_cmp);
        println!(
            "{}",
            json!({"target": target, "matched": matched, "seconds": seconds[RUNS / 2]})
        );
    }
    Ok(())
}
