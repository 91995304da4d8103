//! Projects to make plans in.

use super::Sandbox;

impl Sandbox {
    pub fn applied(program: &str, code: &str, settings: &str) -> Self {
        let sandbox = Self::with(program);
        sandbox
            .write("main.tf", code)
            .write("tfleet.toml", settings)
            .run("tfleet init")
            .ok();
        let program = program.rsplit('/').next().unwrap();
        sandbox
            .run(&format!("sh -c '{program} init && {program} apply -auto-approve'"))
            .ok();
        sandbox
    }

    /// What `plan` prints, without Terraform's own words.
    #[track_caller]
    pub fn plan(&self, arguments: &str) -> String {
        self.run(&format!("tfleet plan {arguments}")).ok().out
    }
}
