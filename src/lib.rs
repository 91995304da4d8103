//! tfleet hands the machines made by Terraform or OpenTofu to Salt, Ansible and Puppet.
//!
//! This library serves the binary, its tests and its benchmarks, and may change in any release.
//! `docs/architecture.md` is the map.

mod ansible;
pub mod backend;
pub mod base;
pub mod cli;
pub mod config;
pub mod declare;
mod doctor;
mod exports;
pub mod fleet;
mod init;
mod inspect;
#[cfg(test)]
mod layers;
mod load;
mod provider;
mod puppet;
mod render;
mod rollout;
mod salt;
pub mod select;
mod ssh;
pub mod state;
mod terraform;
pub mod tfcode;
mod tool;
mod toolset;
