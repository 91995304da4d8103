//! The limits on input. `docs/reference/limits.md` states each one, and a test holds the page to these values.

use crate::error;
use crate::error::Error;

pub const MIB: usize = 1 << 20;

/// A state, as stored and after decompression.
pub const STATE_BYTES: usize = 512 * MIB;
/// Resources, instances, modules and outputs in one state: four for each of the most hosts.
pub const STATE_ENTRIES: usize = 1_000_000;
/// A fleet document or a store, which unlike a state is held as a whole tree.
pub const DOCUMENT_BYTES: usize = 64 * MIB;
/// Values in one document or one resource, with those that YAML aliases repeat.
pub const DOCUMENT_VALUES: usize = 3_000_000;
/// `tfleet.toml`, or one file of Terraform code.
pub const CONFIG_BYTES: usize = 8 * MIB;
/// Levels of lists and maps. This is serde_json's own limit, which the other parsers follow.
pub const NESTING: usize = 128;
pub const HOSTS: usize = 250_000;
pub const NAME_BYTES: usize = 255;
/// Groups within groups, nodegroups within nodegroups, and brackets within brackets.
pub const GROUP_DEPTH: usize = 64;
/// How far below a folder tfleet looks for Terragrunt units, inventories and code.
pub const FOLDER_DEPTH: usize = 12;
/// Files in the repository that `init` looks through.
pub const SEARCHED_FILES: usize = 200_000;
pub const TARGET_BYTES: usize = 64 * 1024;
/// Terms in one target, once its nodegroups are expanded.
pub const TARGET_TERMS: usize = 10_000;
/// Keys in one grain or pillar term.
pub const TARGET_KEYS: usize = 32;
pub const REGEX_BYTES: usize = 4 * MIB;
/// Backtracking steps of one regex on one value.
pub const REGEX_STEPS: usize = 100_000;
pub const PBKDF2_ITERATIONS: usize = 10_000_000;
/// Rounds of Puppet compilation in search of a fixed point.
pub const PUPPET_ROUNDS: usize = 25;
/// Each hop quotes the one before it, so the command doubles in length with each.
pub const JUMP_HOSTS: usize = 6;
/// A longer line of a program's output is passed on in pieces.
pub const OUTPUT_LINE_BYTES: usize = 256 * 1024;
/// A receipt, as it is read from a host.
pub const RECEIPT_BYTES: usize = MIB;
/// The states and pillar files that go to a Salt master.
pub const PUBLISHED_BYTES: usize = 256 * MIB;
/// The runs whose logs are kept.
pub const LOGGED_RUNS: usize = 50;
/// The runs that the team's history keeps, at least.
pub const RECORDED_RUNS: usize = 1_000;
/// What programs print in one run, as far as its log keeps it.
pub const LOGGED_OUTPUT_BYTES: usize = 16 * MIB;
/// What `plan --format markdown` prints. GitHub takes 65,536 characters for a comment.
pub const MARKDOWN_BYTES: usize = 64_000;

pub fn too_many_hosts() -> Error {
    error!("the fleet has more than the limit of {HOSTS} hosts"; "split it into several projects")
}

pub fn too_large(limit: usize) -> Error {
    error!("it is larger than the limit of {} MiB", limit / MIB; "split it into several")
}

/// A buffer that doubles from this size ends just past the limit, so a refusal needs no more than the largest input.
pub fn first_capacity(limit: usize) -> usize {
    limit / 512 + 1
}

/// The paths that one step reads or looks for, for one host. They must fit in a receipt.
pub const WATCHED_PATHS: usize = 8000;
