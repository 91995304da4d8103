//! Ordered maps and sets for what is looked up once or more for every host, where the usual hash would show in the time.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

pub type QuickMap<K, V> = IndexMap<K, V, RandomState>;
pub type QuickSet<T> = IndexSet<T, RandomState>;
