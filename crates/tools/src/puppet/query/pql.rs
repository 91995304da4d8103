//! The Puppet Query Language, read into PuppetDB's abstract syntax tree.

use std::sync::LazyLock;

use fancy_regex::Regex;
use serde_json::{Value, json};
use tfleet_base::error::{Error, Result};
use tfleet_base::{bail, error, limits};

const TOKEN: &str = r#"(?x) "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' | -?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?
    | [A-Za-z_]\w*\?? (?: \.(?:"[^"]*"|[\w:/?-]+) (?:\[\d+\])* )* | [!<>]= | !~ | ~> | \S"#;

pub fn parse(text: &str) -> Result<Value> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(TOKEN).expect("it is a valid regex"));
    let mut tokens = Vec::new();
    for token in PATTERN.find_iter(text) {
        tokens.push(token.map_err(Error::from_cause)?.as_str());
    }
    let mut parser = Parser { tokens: &tokens };
    let query = parser.query(0)?;
    if !parser.tokens.is_empty() {
        return Err(parser.expected("the end"));
    }
    Ok(query)
}

struct Parser<'a> {
    tokens: &'a [&'a str],
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        match self.tokens.first() {
            Some(token) => error!("expected {what} at `{token}`"),
            None => error!("expected {what} at the end"),
        }
    }

    /// Moves past these tokens if they come next.
    fn take(&mut self, words: &[&str]) -> bool {
        let is_next = self.tokens.starts_with(words);
        if is_next {
            self.tokens = &self.tokens[words.len()..];
        }
        is_next
    }

    fn require(&mut self, word: &str) -> Result<()> {
        if self.take(&[word]) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{word}`")))
        }
    }

    fn name(&mut self) -> Result<&'a str> {
        match self.tokens {
            [name, rest @ ..] if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') => {
                self.tokens = rest;
                Ok(name)
            }
            _ => Err(self.expected("a name")),
        }
    }

    fn list(&mut self, item: impl Fn(&mut Self) -> Result<Value>) -> Result<Vec<Value>> {
        let mut items = vec![item(self)?];
        while self.take(&[","]) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The rest of a list whose `[` has been read.
    fn bracketed(&mut self, item: impl Fn(&mut Self) -> Result<Value>) -> Result<Vec<Value>> {
        if self.take(&["]"]) {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.require("]")?;
        Ok(items)
    }

    fn column(&mut self) -> Result<Value> {
        let name = self.name()?;
        if !self.take(&["("]) {
            return Ok(name.into());
        }
        if !self.take(&[")"]) {
            bail!("the function `{name}` with arguments needs a PuppetDB");
        }
        Ok(json!(["function", name]))
    }

    fn query(&mut self, depth: usize) -> Result<Value> {
        let mut query = vec![json!("from"), self.name()?.into()];
        let columns = if self.take(&["["]) {
            self.bracketed(Self::column)?
        } else {
            Vec::new()
        };
        self.require("{")?;
        let has_filter = !matches!(
            self.tokens,
            ["}" | "limit" | "offset", ..] | ["order" | "group", "by", ..]
        );
        let mut selection = Vec::from_iter(has_filter.then(|| self.any(depth)).transpose()?);
        if self.take(&["group", "by"]) {
            selection.push([vec![json!("group_by")], self.list(Self::column)?].concat().into());
        }
        if !columns.is_empty() {
            selection = vec![[vec![json!("extract"), columns.into()], selection].concat().into()];
        }
        query.extend(selection);
        while !self.take(&["}"]) {
            query.push(self.paging()?);
        }
        Ok(query.into())
    }

    fn paging(&mut self) -> Result<Value> {
        for clause in ["limit", "offset"] {
            if self.take(&[clause]) {
                return Ok(json!([clause, self.literal()?]));
            }
        }
        if !self.take(&["order", "by"]) {
            return Err(self.expected("`}`"));
        }
        let fields = self.list(|parser| {
            let field = parser.name()?;
            let is_descending = !parser.take(&["asc"]) && parser.take(&["desc"]);
            Ok(json!([field, if is_descending { "desc" } else { "asc" }]))
        })?;
        Ok(json!(["order_by", fields]))
    }

    fn any(&mut self, depth: usize) -> Result<Value> {
        self.joined("or", |parser| parser.joined("and", |parser| parser.term(depth + 1)))
    }

    fn joined(&mut self, operator: &str, term: impl Fn(&mut Self) -> Result<Value>) -> Result<Value> {
        let mut terms = vec![operator.into(), term(self)?];
        while self.take(&[operator]) {
            terms.push(term(self)?);
        }
        Ok(if terms.len() == 2 {
            terms.remove(1)
        } else {
            terms.into()
        })
    }

    fn term(&mut self, depth: usize) -> Result<Value> {
        if depth > limits::GROUP_DEPTH {
            bail!("the query nests deeper than the limit of {}", limits::GROUP_DEPTH);
        }
        if self.take(&["!"]) {
            return Ok(json!(["not", self.term(depth + 1)?]));
        }
        if self.take(&["("]) {
            let inner = self.any(depth)?;
            return self.require(")").map(|()| inner);
        }
        if self.take(&["["]) {
            let fields = self.bracketed(Self::column)?;
            self.require("in")?;
            return Ok(json!(["in", fields, self.query(depth)?]));
        }
        let field = self.name()?;
        if self.take(&["{"]) {
            let filter = (self.tokens.first() != Some(&"}"))
                .then(|| self.any(depth))
                .transpose()?;
            self.require("}")?;
            return Ok([json!("subquery"), field.into()].into_iter().chain(filter).collect());
        }
        self.condition(field, depth)
    }

    fn condition(&mut self, field: &str, depth: usize) -> Result<Value> {
        if self.take(&["in", "["]) {
            return Ok(json!(["in", field, ["array", self.bracketed(Self::literal)?]]));
        }
        if self.take(&["in"]) {
            return Ok(json!(["in", field, self.query(depth)?]));
        }
        for (words, is_null) in [(&["is", "null"][..], true), (&["is", "not", "null"], false)] {
            if self.take(words) {
                return Ok(json!(["null?", field, is_null]));
            }
        }
        for operator in ["=", "~", "<", "<=", ">", ">="] {
            if self.take(&[operator]) {
                return Ok(json!([operator, field, self.literal()?]));
            }
        }
        for (negated, operator) in [("!=", "="), ("!~", "~")] {
            if self.take(&[negated]) {
                return Ok(json!(["not", [operator, field, self.literal()?]]));
            }
        }
        Err(self.expected("an operator that works without a PuppetDB"))
    }

    fn literal(&mut self) -> Result<Value> {
        let token = self.tokens.first().copied().unwrap_or_default();
        let quoted = ['"', '\''].into_iter().find_map(|quote| {
            let text = token.strip_prefix(quote)?.strip_suffix(quote)?;
            Some(Value::from(text.replace(&format!("\\{quote}"), &quote.to_string())))
        });
        let literal = quoted.or_else(|| serde_json::from_str(token).ok().filter(|it: &Value| !it.is_null()));
        let literal = literal.ok_or_else(|| self.expected("a text, a number, `true` or `false`"))?;
        self.tokens = &self.tokens[1..];
        Ok(literal)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tfleet_base::testing::seeded;

    use super::*;

    #[test]
    fn and_binds_more_tightly_than_or() {
        let tree = parse(r#"nodes[certname] { a = 1 or !b ~ 'x' and facts."c d".e[0] is null limit 2 }"#).unwrap();
        let filter = json!([
            "or",
            ["=", "a", 1],
            ["and", ["not", ["~", "b", "x"]], ["null?", "facts.\"c d\".e[0]", true]]
        ]);
        assert_eq!(
            tree,
            json!(["from", "nodes", ["extract", ["certname"], filter], ["limit", 2]])
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_text_stays_text_whatever_it_holds(text in "[a-z \"'{}\\[\\]!=é\n]{0,12}", space in "[ \n\t]{0,2}") {
            let query = format!("facts{space}{{{space}name{space}={space}\"{}\"{space}}}", text.replace('"', "\\\""));
            prop_assert_eq!(parse(&query).unwrap(), json!(["from", "facts", ["=", "name", text]]));
        }

        #[test]
        fn a_query_that_is_cut_off_is_refused(end in 0..59_usize) {
            let query = "nodes[certname] { a in ['b'] and (c > 1 or facts { d = 2 }) }";
            prop_assert!(parse(query).is_ok() && parse(&query[..end]).is_err());
        }
    }
}
