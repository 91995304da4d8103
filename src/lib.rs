//! tfleet hands the machines made by Terraform or OpenTofu to Salt, Ansible and Puppet.
//!
//! This library serves the binary, its tests and its benchmarks, and may change in any release.
//! `docs/architecture.md` is the map.

mod ansible;
pub mod backend;
pub mod cli;
mod compat;
pub mod config;
pub mod declare;
pub mod error;
mod events;
mod files;
pub mod fleet;
mod init;
pub mod limits;
pub mod load;
mod parallel;
mod process;
mod provider;
mod puppet;
pub mod render;
mod salt;
mod ssh;
pub mod state;
mod step;
pub mod target;
mod terraform;
#[cfg(test)]
mod testing;
pub mod text;
mod tls;
mod up;
