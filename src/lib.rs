//! tfleet hands the machines made by Terraform or OpenTofu to Salt, Ansible and Puppet.
//!
//! This library serves the binary, its tests and its benchmarks, and may change in any release.
//! `docs/architecture.md` is the map.

mod ansible;
pub mod backend;
pub mod base;
pub mod cli;
mod compat;
pub mod config;
pub mod declare;
mod events;
pub mod fleet;
mod init;
pub mod load;
mod provider;
mod puppet;
pub mod render;
mod salt;
pub mod select;
mod ssh;
pub mod state;
mod step;
mod terraform;
pub mod tfcode;
mod toolset;
mod up;
