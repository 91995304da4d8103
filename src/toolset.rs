//! The tools that tfleet serves.

use crate::base::error::Result;
use crate::config::Project;
use crate::load::{Loaded, Needs};
use crate::{ansible, load};

/// Reads the fleet, and lets the tools bring their own files up to date.
pub fn load_fleet(project: &Project, needs: Needs) -> Result<Loaded> {
    let loaded = load::fleet(project, needs)?;
    after_read(project, &loaded);
    Ok(loaded)
}

pub fn after_read(project: &Project, loaded: &Loaded) {
    ansible::static_inventory::update(project, loaded);
}
