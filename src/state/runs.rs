//! Scans a large state on all cores. Nearly all of its text is runs of instances, and each run can be read apart.
//!
//! Where a run starts is only a guess. Each is replaced by a numbered stub, and the guesses count only if the
//! outline that remains parses with every stub in a list of instances. So no byte goes unchecked.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Instance, Resource, budget};
use crate::base::limits;
use crate::base::parallel::{concat, cores, in_parallel};

/// The keys that Terraform and OpenTofu write first in an instance.
const FIRST_KEYS: [&str; 2] = ["\"index_key\"", "\"schema_version\""];

/// How far an instance may reach past its part. Without a bound, every part could scan to the end of the text.
const OVERHANG: usize = 2 << 20;

/// Instances that follow each other with only commas between them.
struct Run<'a> {
    span: Range<usize>,
    instances: Vec<Instance<'a>>,
}

pub struct Runs<'a>(Vec<Run<'a>>);

impl<'a> Runs<'a> {
    /// Searches `parts` equal parts of the text at once.
    pub fn find(json: &'a str, parts: usize) -> Option<Self> {
        let bound = |part: usize| json.floor_char_boundary(json.len().div_ceil(parts) * part);
        let mut runs: Vec<Run> = Vec::new();
        let total = AtomicUsize::new(0);
        // Near the limit, a scan of the whole is left to count exactly.
        let has_room = || total.load(Ordering::Relaxed) < limits::STATE_ENTRIES / 2;
        let search = |part| {
            let found =
                budget::bounded(|| has_room().then(|| starting_in(json, bound(part)..bound(part + 1)))).ok()???;
            total.fetch_add(found.iter().map(|run| run.instances.len()).sum(), Ordering::Relaxed);
            Some(found)
        };
        for found in in_parallel(0..parts, cores(), search) {
            // A part may begin inside an instance, and take one of its attributes for another.
            let taken = runs.last().map_or(0, |last| last.span.end);
            runs.extend(found?.into_iter().filter(|run| run.span.start >= taken));
        }
        (!runs.is_empty()).then_some(Self(runs))
    }

    /// The text with a stub in place of each run.
    pub fn outline(&self, json: &str) -> String {
        let (mut outline, mut copied) = (String::new(), 0);
        for (number, run) in self.0.iter().enumerate() {
            outline += &json[copied..run.span.start];
            outline += &format!(r#"{{"tfleet run":{number}}}"#);
            copied = run.span.end;
        }
        outline + &json[copied..]
    }

    /// Puts the runs in place of the outline's stubs. `None` if a run was not a resource's instances after all.
    pub fn restore(self, resources: &mut [Resource<'a>]) -> Option<()> {
        let mut runs = (0..).zip(self.0);
        for resource in resources {
            let expand = |instance: Instance<'a>| match instance.stub_for_run {
                Some(stub) => runs.next().filter(|(number, _)| *number == stub).map(|(_, run)| run.instances),
                None => Some(vec![instance]),
            };
            resource.instances = concat(resource.instances.drain(..).map(expand).collect::<Option<_>>()?);
        }
        runs.next().is_none().then_some(())
    }
}

/// The instances whose first byte is in `region`, or `None` if what looks like one cannot be read as one.
fn starting_in(json: &str, region: Range<usize>) -> Option<Vec<Run<'_>>> {
    let opens_an_instance =
        |&at: &usize| FIRST_KEYS.iter().any(|key| json[at + 1..].trim_ascii_start().starts_with(key));
    let json = &json[..json.floor_char_boundary(region.end + OVERHANG)];
    let (mut runs, mut from) = (Vec::<Run>::new(), region.start);
    while let Some(rest) = json.get(from..region.end)
        && let Some(start) = rest.match_indices('{').map(|(at, _)| from + at).find(opens_an_instance)
    {
        let mut values = serde_json::Deserializer::from_str(&json[start..]).into_iter();
        let instance = values.next()?.ok()?;
        let end = start + values.byte_offset();
        match runs.last_mut().filter(|_| json[from..start].trim_matches([' ', '\t', '\r', '\n']) == ",") {
            Some(run) => {
                run.span.end = end;
                run.instances.push(instance);
            }
            None => runs.push(Run { span: start..end, instances: vec![instance] }),
        }
        from = end;
    }
    Some(runs)
}
