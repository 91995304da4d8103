//! What tfleet hands a fleet to: OpenSSH, Salt, Ansible and Puppet.

pub mod ansible;
mod enrollment;
mod entry_map;
pub mod exports;
pub mod migration;
pub mod puppet;
pub mod render;
pub mod salt;
pub mod ssh;
pub mod tool;
pub mod toolset;
