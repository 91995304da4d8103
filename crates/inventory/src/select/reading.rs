//! What a target looks at, so that one can tell whether a plan already decides it.

/// One thing about a host, besides its name. A key of `None` stands for any.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Reading {
    Address,
    Fact(Option<String>),
    Group(Option<String>),
    Var(Option<String>),
}

impl Reading {
    pub fn is_of_group(&self) -> bool {
        matches!(self, Self::Group(_))
    }
}
