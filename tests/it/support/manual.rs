//! The pages of the manual.

use super::repository;

pub fn page(name: &str) -> String {
    std::fs::read_to_string(repository().join(name)).unwrap()
}

pub fn page_names() -> Vec<String> {
    let mut names = vec!["README.md".to_owned()];
    for folder in ["docs", "docs/guides", "docs/concepts", "docs/reference"] {
        for entry in std::fs::read_dir(repository().join(folder)).unwrap() {
            let name = format!("{folder}/{}", entry.unwrap().file_name().display());
            if name.ends_with(".md") {
                names.push(name);
            }
        }
    }
    names
}

pub struct CodeBlock<'a> {
    pub language: &'a str,
    /// The name after `file=`.
    pub file: Option<&'a str>,
    pub body: &'a str,
}

pub fn code_blocks(text: &str) -> Vec<CodeBlock<'_>> {
    let mut blocks = Vec::new();
    for fenced in text.split("```").skip(1).step_by(2) {
        let (opening, body) = fenced.split_once('\n').unwrap();
        blocks.push(match opening.split_once(" file=") {
            Some((language, file)) => CodeBlock {
                language,
                file: Some(file),
                body,
            },
            None => CodeBlock {
                language: opening,
                file: None,
                body,
            },
        });
    }
    blocks
}
