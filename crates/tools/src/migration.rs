//! All that tfleet knows of what earlier releases stored. Each record is taken over when it is first read, and the next
//! write leaves it in today's name and format.

use std::path::PathBuf;

use serde_json::{Map, Value, json};
use tfleet_base::clock::Moment;
use tfleet_base::json;
use tfleet_config::ProjectDir;

/// Release 0.2.0 named a record by its workspace alone, where today's name has the state's tag too.
pub fn untagged_record(project: &ProjectDir, folder: &str, workspace: &str) -> PathBuf {
    project.private(&format!("{folder}/{workspace}.json"))
}

/// Format 1 of the receipt cache also listed each host as finished or not. That says something only of a host without a
/// receipt, as all were in 0.2.0.
pub fn receipt_cache_from_format_1(mut old: Value) -> Value {
    let lacks_receipt = |host: &str| old["receipts"].get(host).is_none();
    let mut configured = Map::new();
    for (host, machine) in json::members(&old["hosts"]) {
        if lacks_receipt(host) {
            configured.insert(host.clone(), machine.clone());
        }
    }
    let mut taken_up = Map::new();
    for host in json::strings_in(&old["unfinished"]) {
        if lacks_receipt(host) {
            // Any receipt that the host may have is newer.
            taken_up.insert(host.to_owned(), json!(Moment::from_unix(Default::default())));
        }
    }
    taken_up.extend(json::members(&old["taken_up"]).map(|(host, time)| (host.clone(), time.clone())));
    old["taken_up"] = taken_up.into();
    old["configured_without_receipt"] = configured.into();
    old
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_keeps_what_no_receipt_says() {
        let machine = json!({"endpoint": "a", "fingerprints": []});
        let new = receipt_cache_from_format_1(json!({
            "hosts": {"old": machine, "recent": machine},
            "unfinished": ["failed", "queued", "stopped"],
            "taken_up": {"queued": "2026-01-01T00:00:00.000Z"},
            "receipts": {"recent": {}, "failed": {}},
        }));
        assert_eq!(new["configured_without_receipt"], json!({"old": machine}));
        assert_eq!(
            new["taken_up"],
            json!({"queued": "2026-01-01T00:00:00.000Z", "stopped": "1970-01-01T00:00:00.000Z"})
        );
    }
}
