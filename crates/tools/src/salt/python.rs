//! Our Python that runs inside Salt. Salt loads each file alone, where it could import none of the others.

macro_rules! module {
    ($folder:literal, $name:literal) => {
        (
            $name,
            include_str!(concat!("../../../../adapters/", $folder, "/", $name, ".py")),
        )
    };
}

const IMPORTABLE: [(&str, &str); 8] = [
    module!("salt", "tfleet_once"),
    module!("salt", "tfleet_asking"),
    module!("salt", "tfleet_templates"),
    module!("salt_common", "tfleet_matching"),
    module!("salt_common", "tfleet_own_matchers"),
    module!("salt_common", "tfleet_pillar_files"),
    module!("salt_master/modules", "tfleet_releases"),
    module!("salt_master/modules", "tfleet_verdicts"),
];

/// The source with each module of ours in the place of its first import.
pub fn self_contained(source: &str) -> String {
    paste(source, &mut IMPORTABLE.to_vec())
}

fn paste(source: &str, remaining: &mut Vec<(&str, &'static str)>) -> String {
    let mut whole = String::new();
    for line in source.split_inclusive('\n') {
        if !line.starts_with("from tfleet_") {
            whole += line;
        } else if let Some(index) = remaining
            .iter()
            .position(|(name, _)| line.split(' ').nth(1) == Some(name))
        {
            whole += &paste(remaining.remove(index).1, remaining);
        }
    }
    whole
}
