//! Every member's vars, laid out so that a server reads those of one without reading the others'.
//!
//! One file holds JSON maps one after another: any that all members get, and the vars of each group and target. Another
//! has a line for each member, sorted by name: its name, its digest and its own JSON, which says where in the first
//! file its other parts are.

use std::io::Write;

use serde::Serialize;
use tfleet_base::digest;
use tfleet_base::error::Result;
use tfleet_base::maps::QuickSet;
use tfleet_model::fleet::{Fleet, Host};

use crate::entry_map::EntryMap;

pub struct SharedVars {
    pub bytes: Vec<u8>,
    for_all: Option<Extent>,
    /// One for each of the fleet's shared layers of vars. `None` for one that is empty, or that no member has.
    layers: Vec<Option<Extent>>,
}

pub struct Line<'a> {
    pub name: &'a str,
    /// It changes with anything that the member would get otherwise.
    pub digest: String,
    pub text: Vec<u8>,
}

struct Extent {
    start: usize,
    size: usize,
    digest: String,
}

impl Extent {
    fn since(bytes: &[u8], start: usize) -> Self {
        Self {
            start,
            size: bytes.len() - start,
            digest: digest::fingerprint(&bytes[start..]),
        }
    }
}

impl SharedVars {
    /// `for_all` is a map in JSON, or empty.
    pub fn of(fleet: &Fleet, members: &[&Host], for_all: Vec<u8>) -> Result<Self> {
        let (for_all, mut bytes) = ((!for_all.is_empty()).then(|| Extent::since(&for_all, 0)), for_all);
        // The vars of other hosts have no business on the server.
        let used: QuickSet<usize> = members.iter().flat_map(|host| fleet.shared_layers_of(host)).collect();
        let mut layers = Vec::new();
        for (position, vars) in fleet.shared_var_layers().enumerate() {
            let start = bytes.len();
            if !vars.is_empty() && used.contains(&position) {
                serde_json::to_writer(&mut bytes, &EntryMap(vars.winners().collect()))?;
            }
            layers.push((bytes.len() > start).then(|| Extent::since(&bytes, start)));
        }
        Ok(Self { bytes, for_all, layers })
    }

    /// `own` is a map, and `files` is the digest of what else the member gets.
    pub fn line<'a>(&self, fleet: &Fleet, host: &'a Host, own: &impl Serialize, files: &str) -> Result<Line<'a>> {
        let layers = fleet
            .shared_layers_of(host)
            .filter_map(|position| self.layers[position].as_ref());
        let shared = Vec::from_iter(self.for_all.iter().chain(layers));
        let own = serde_json::to_vec(own)?;
        // Where a part is in the file changes nothing for the member.
        let mut contents = vec![&own[..], files.as_bytes()];
        contents.extend(shared.iter().map(|part| part.digest.as_bytes()));
        let digest = digest::fingerprint(contents.concat());

        let mut text = Vec::with_capacity(own.len() + 128);
        write!(text, "{}\t{digest}\t{{\"shared\":", host.name)?;
        serde_json::to_writer(
            &mut text,
            &Vec::from_iter(shared.iter().map(|part| [part.start, part.size])),
        )?;
        text.push(b',');
        text.extend(&own[1..]);
        text.push(b'\n');
        Ok(Line {
            name: &host.name,
            digest,
            text,
        })
    }
}
