//! The rule for one host's key, or the certificate that holds it. It takes values, and does nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tfleet_model::fleet;

/// The record of a fleet's keys, which the server keeps so that every clone has it.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
pub struct ManagedKeys {
    pub keys: BTreeMap<String, ManagedKey>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ManagedKey {
    /// The accepted key's fingerprint.
    pub key: String,
    /// The fingerprints of the machine that had it.
    pub machine: Vec<String>,
    pub proof: Proof,
    /// tfleet has had its certificate signed, and so knows all that it should hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_issued: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Proof {
    /// The host showed it, or the fleet declares it.
    Verified,
    /// Someone else accepted it, and the host could not be asked.
    Unverified,
    /// Someone else accepted it, and the host has another. It is not ours to delete.
    Foreign,
}

/// All that is known of one member before its host is asked. Keys are given by their fingerprints.
#[derive(Default)]
pub struct Case<'a> {
    pub accepted: Option<&'a str>,
    pub pending: Option<&'a str>,
    pub denied: Option<&'a str>,
    pub is_rejected: bool,
    pub record: Option<&'a ManagedKey>,
    pub declared: Option<String>,
    pub machine: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// The server has no key for it, and none is offered.
    Absent,
    Keep(Proof),
    /// The host's own key is accepted.
    Accept,
    /// The accepted key goes. The host's own is accepted, if it is known.
    Replace,
    Refuse(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Rejected,
    /// A key is offered, and nothing shows it to be the host's.
    Unproved,
    /// The host has another key than it had, on the same machine.
    Changed,
    Foreign,
}

impl Case<'_> {
    /// The record, if it is of the key that is accepted now.
    pub fn known(&self) -> Option<&ManagedKey> {
        let accepted = self.accepted?;
        self.record.filter(|record| record.key == accepted)
    }

    pub fn is_offered(&self) -> bool {
        self.pending.is_some() || self.denied.is_some()
    }

    pub fn is_replaced(&self, known: &ManagedKey) -> bool {
        known.proof != Proof::Foreign && fleet::is_replaced(&known.machine, &self.machine)
    }

    /// Whether the host's own key could change the decision. `is_needed` if a step is about to run on it.
    pub fn needs_own_key(&self, is_needed: bool) -> bool {
        if self.is_rejected || self.declared.is_some() {
            return false;
        }
        match self.known() {
            _ if self.is_offered() => true,
            Some(known) => self.is_replaced(known) || (is_needed && known.proof != Proof::Verified),
            None => self.accepted.is_some() || is_needed,
        }
    }

    /// `own` is the key that the fleet declares or the host has shown.
    pub fn decide(&self, own: Option<&str>) -> Decision {
        if self.is_rejected {
            return Decision::Refuse(Refusal::Rejected);
        }
        let Some(accepted) = self.accepted else {
            return match own {
                Some(_) => Decision::Accept,
                None if self.is_offered() => Decision::Refuse(Refusal::Unproved),
                None => Decision::Absent,
            };
        };
        match (own, self.known()) {
            // In Salt 3008 a pending key hides the accepted one of its name.
            (Some(own), _) if own == accepted && self.pending.is_some() => Decision::Accept,
            (Some(own), _) if own == accepted => Decision::Keep(Proof::Verified),
            (_, Some(known)) if self.is_replaced(known) => Decision::Replace,
            (Some(_), Some(known)) if known.proof == Proof::Verified && self.declared.is_some() => Decision::Replace,
            (Some(_), Some(known)) if known.proof == Proof::Verified => Decision::Refuse(Refusal::Changed),
            (Some(_), _) => Decision::Refuse(Refusal::Foreign),
            (None, Some(known)) if known.proof == Proof::Foreign => Decision::Refuse(Refusal::Foreign),
            (None, Some(known)) => Decision::Keep(known.proof),
            (None, None) => Decision::Keep(Proof::Unverified),
        }
    }

    /// Half way through a replacement a host has fewer parts. The old ones must still be on record when the new come.
    pub fn machine_to_record(&self) -> Vec<String> {
        match self.known() {
            Some(known) if self.machine.iter().all(|part| known.machine.contains(part)) => known.machine.clone(),
            _ => self.machine.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "old";
    const NEW: &str = "new";

    fn record(proof: Proof) -> ManagedKey {
        ManagedKey {
            key: OLD.to_owned(),
            is_issued: false,
            machine: vec!["first".to_owned()],
            proof,
        }
    }

    /// The server has accepted the old key, and has denied the new one.
    fn case<'a>(record: Option<&'a ManagedKey>, machine: &str) -> Case<'a> {
        Case {
            accepted: Some(OLD),
            denied: Some(NEW),
            record,
            machine: vec![machine.to_owned()],
            ..Case::default()
        }
    }

    #[test]
    fn a_new_key_replaces_ours_only_on_a_new_machine_or_by_declaration() {
        let ours = record(Proof::Verified);
        assert_eq!(case(Some(&ours), "second").decide(Some(NEW)), Decision::Replace);
        assert_eq!(
            case(Some(&ours), "first").decide(Some(NEW)),
            Decision::Refuse(Refusal::Changed)
        );
        let declared = Case {
            declared: Some(NEW.to_owned()),
            ..case(Some(&ours), "first")
        };
        assert_eq!(declared.decide(Some(NEW)), Decision::Replace);
    }

    #[test]
    fn a_replaced_machine_loses_its_key_even_if_silent_and_keeps_one_that_it_still_has() {
        let ours = record(Proof::Verified);
        assert_eq!(case(Some(&ours), "second").decide(None), Decision::Replace);
        assert_eq!(
            case(Some(&ours), "second").decide(Some(OLD)),
            Decision::Keep(Proof::Verified)
        );
    }

    #[test]
    fn a_key_that_was_never_the_hosts_is_not_deleted_even_when_the_machine_is_replaced() {
        let foreign = record(Proof::Foreign);
        for record in [None, Some(&foreign)] {
            assert_eq!(
                case(record, "second").decide(Some(NEW)),
                Decision::Refuse(Refusal::Foreign)
            );
        }
        assert_eq!(
            case(Some(&foreign), "second").decide(None),
            Decision::Refuse(Refusal::Foreign)
        );
    }

    #[test]
    fn a_pending_key_is_never_accepted_on_its_own_word() {
        let pending = Case {
            pending: Some(NEW),
            ..Case::default()
        };
        assert_eq!(pending.decide(None), Decision::Refuse(Refusal::Unproved));
    }

    #[test]
    fn a_host_is_asked_only_where_its_answer_matters() {
        let ours = record(Proof::Verified);
        let settled = Case {
            denied: None,
            ..case(Some(&ours), "first")
        };
        assert!(!settled.needs_own_key(true));
        assert!(!Case::default().needs_own_key(false) && Case::default().needs_own_key(true));
        assert!(case(Some(&ours), "first").needs_own_key(false));
    }
}
