//! tfleet hands the machines made by Terraform or OpenTofu to Salt, Ansible and Puppet.
//!
//! This library serves the binary and its tests, and may change in any release. `ARCHITECTURE.md` is the map.

pub mod cli;
mod commands;
mod diff;
mod doctor;
mod init;
mod receipt;
mod run_log;
mod steps;
mod team;
mod terraform;
mod world;
