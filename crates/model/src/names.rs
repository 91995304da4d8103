//! Names that cannot pass for each other. Each is cheap to clone, and can be looked up by its text.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.0, f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}

name! {
    /// What a host is called in the fleet.
    HostName
}

name! {
    /// The address of one resource instance, as Terraform spells it: `module.zone["eu"].aws_instance.web[0]`.
    ResourceAddress
}

impl ResourceAddress {
    /// The resource, and the key of this instance with its brackets. The key is empty if there is none.
    pub fn split_key(&self) -> (&str, &str) {
        let start = match self.as_str().strip_suffix("\"]") {
            Some(before) => before.rfind("[\""),
            None => self.as_str().strip_suffix(']').and_then(|before| before.rfind('[')),
        };
        self.as_str().split_at(start.unwrap_or(self.as_str().len()))
    }
}
