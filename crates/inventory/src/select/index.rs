//! Narrows a term to the few hosts that could match it, which the matcher then tests as usual.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tfleet_base::error::Result;
use tfleet_base::glob::Glob;
use tfleet_model::fleet::{Fleet, Host};

use super::Reading;
use super::target::{Selection, Target};

/// A term that had to test more hosts than this is remembered, since rules often share a broad one.
const FEW_HOSTS: usize = 256;

#[derive(Default)]
pub struct Index {
    /// By the fact or var that they are found in. `None` stands for the hosts' names.
    texts: RefCell<HashMap<Option<Reading>, Rc<Texts>>>,
    /// By the matcher, the delimiter and the expression.
    broad_terms: RefCell<HashMap<[String; 3], BroadTerm>>,
}

struct BroadTerm {
    reading: Option<Reading>,
    selection: Selection,
}

/// What a pattern says of the texts that it matches.
#[derive(Clone, Copy)]
pub enum IndexKey<'a> {
    Is(&'a str),
    StartsWith(&'a str),
}

impl<'a> IndexKey<'a> {
    pub fn of_glob(pattern: &'a str) -> Self {
        match Glob::plain_start(pattern) {
            start if start == pattern => Self::Is(pattern),
            start => Self::StartsWith(start),
        }
    }

    pub const NONE: Self = Self::StartsWith("");
}

/// A term that looks at one thing in each host.
pub struct Term<'a> {
    pub target: Target<'a>,
    /// `None` is the host's name.
    pub reading: Option<Reading>,
    /// A host can match only if one of its texts fits one of these.
    pub keys: Vec<IndexKey<'a>>,
}

impl Index {
    /// `texts_of` lists what the term's pattern may be compared with, and `filter` tests some hosts.
    pub fn select(
        &self,
        fleet: &Fleet,
        term: Term,
        texts_of: impl Fn(&Host) -> Vec<String>,
        filter: impl Fn(&Selection) -> Result<Selection>,
    ) -> Result<Selection> {
        let key = [term.target.matcher, term.target.delimiter, term.target.expression].map(str::to_owned);
        if let Some(known) = self.broad_terms.borrow().get(&key) {
            return Ok(known.selection.clone());
        }
        let texts = self.texts(fleet, &term.reading, texts_of);
        let mut candidates = Selection::with_capacity(fleet.hosts.len());
        for index_key in term.keys {
            candidates.extend(texts.hosts_with(index_key));
        }
        let selection = filter(&candidates)?;
        if candidates.count_ones(..) > FEW_HOSTS {
            let known = BroadTerm {
                reading: term.reading,
                selection: selection.clone(),
            };
            self.broad_terms.borrow_mut().insert(key, known);
        }
        Ok(selection)
    }

    fn texts(&self, fleet: &Fleet, reading: &Option<Reading>, texts_of: impl Fn(&Host) -> Vec<String>) -> Rc<Texts> {
        let mut known = self.texts.borrow_mut();
        let texts = known.entry(reading.clone());
        texts.or_insert_with(|| Rc::new(Texts::of(fleet, texts_of))).clone()
    }

    pub fn forget_var(&mut self, key: &str) {
        let var = Some(Reading::Var(Some(key.to_owned())));
        self.texts.get_mut().remove(&var);
        self.broad_terms.get_mut().retain(|_, term| term.reading != var);
    }
}

/// Texts in their order, each with the index of a host that has it.
struct Texts(Vec<(String, usize)>);

impl Texts {
    fn of(fleet: &Fleet, texts_of: impl Fn(&Host) -> Vec<String>) -> Self {
        let mut texts = Vec::new();
        for (index, host) in fleet.hosts.values().enumerate() {
            texts.extend(texts_of(host).into_iter().map(|text| (text, index)));
        }
        texts.sort_unstable();
        Self(texts)
    }

    fn hosts_with(&self, index_key: IndexKey) -> impl Iterator<Item = usize> {
        let (IndexKey::Is(start) | IndexKey::StartsWith(start)) = index_key;
        let first = self.0.partition_point(|(text, _)| text.as_str() < start);
        let fits = move |text: &str| match index_key {
            IndexKey::Is(whole) => text == whole,
            IndexKey::StartsWith(start) => text.starts_with(start),
        };
        let fitting = self.0[first..].iter().take_while(move |(text, _)| fits(text));
        fitting.map(|(_, host)| *host)
    }
}
