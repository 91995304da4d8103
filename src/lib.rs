//! tfleet hands the machines made by Terraform or OpenTofu to Salt, Ansible and Puppet.
//!
//! This library serves the binary and its tests, and may change in any release. `docs/architecture.md` is the map.

pub mod cli;
mod doctor;
mod init;
mod rollout;
