//! Salt's compound expressions: terms joined by `and`, `or` and `not`, with Python's precedence.

use std::iter::Peekable;

use super::{Matcher, Scope, Selection, Target, Verdict};
use crate::base::error::{Error, ErrorKind, Result, error};
use crate::base::limits;

pub struct Compound;

impl Matcher for Compound {
    fn select(&self, target: Target, scope: &Scope, among: &[bool]) -> Result<Selection> {
        parse(target.expression, scope)?.select(target.expression, scope, among)
    }

    fn terms(&self, target: Target, scope: &Scope, host: usize) -> Result<Vec<Verdict>> {
        Ok(vec![parse(target.expression, scope)?.explain(scope, host)?])
    }
}

enum Expr<'a> {
    Term(Token<'a>, Target<'a>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

impl Expr<'_> {
    /// Each term sees only the hosts that are still undecided, but every term runs, so a bad one always shows.
    fn select(&self, source: &str, scope: &Scope, among: &[bool]) -> Result<Selection> {
        let both = |a: &[bool], b: &[bool], keep: bool| a.iter().zip(b).map(|(&a, &b)| a && b == keep).collect();
        let narrow = |terms: &[Self], keep: bool| {
            let step =
                |left: Selection, term: &Self| Ok::<_, Error>(both(&left, &term.select(source, scope, &left)?, keep));
            terms.iter().try_fold(among.to_vec(), step)
        };
        scope.deeper(|| match self {
            Self::Term(token, target) => scope.select(*target, among).map_err(|error| token.blame(source, error)),
            Self::Not(inner) => Ok(both(among, &inner.select(source, scope, among)?, false)),
            Self::And(terms) => narrow(terms, true),
            Self::Or(terms) => Ok(both(among, &narrow(terms, false)?, false)),
        })
    }

    fn explain(&self, scope: &Scope, host: usize) -> Result<Verdict> {
        let (operator, terms) = match self {
            Self::Term(token, target) => return scope.explain(*target, token.text.to_owned(), host),
            Self::Not(inner) => ("not", std::slice::from_ref(&**inner)),
            Self::And(terms) => ("and", terms.as_slice()),
            Self::Or(terms) => ("or", terms.as_slice()),
        };
        let terms = terms.iter().map(|term| term.explain(scope, host)).collect::<Result<Vec<_>>>()?;
        let matched = match self {
            Self::Not(_) => !terms[0].matched,
            Self::And(_) => terms.iter().all(|term| term.matched),
            _ => terms.iter().any(|term| term.matched),
        };
        Ok(Verdict { term: operator.to_owned(), matched, compared: None, terms })
    }
}

/// A word of an expression.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub offset: usize,
}

impl Token<'_> {
    /// Shows the expression under an error, with a mark under this token.
    pub fn blame(self, source: &str, mut error: Error) -> Error {
        const CONTEXT: usize = 60;
        let flat = |text: &str| text.replace(char::is_control, " ");
        let before = flat(&source[source.ceil_char_boundary(self.offset.saturating_sub(CONTEXT))..self.offset]);
        let after: String = flat(&source[self.offset..]).chars().take(2 * CONTEXT).collect();
        let marks = "^".repeat(console::measure_text_width(self.text).clamp(1, 2 * CONTEXT));
        error.message += &format!("\n  {before}{after}\n  {}{marks}", " ".repeat(console::measure_text_width(&before)));
        error
    }
}

/// Splits on white space. Salt needs spaces around brackets; we also take one that touches a term.
fn tokens(source: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let mut offset = 0;
    for piece in source.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end();
        let term = word.trim_start_matches('(');
        let (open, close) = (term.matches('(').count(), term.matches(')').count() - term.matches(r"\)").count());
        let closing = close.saturating_sub(open).min(term.len() - term.trim_end_matches(')').len());
        let (start, end) = (word.len() - term.len(), word.len() - closing);
        let spans =
            (0..start).map(|at| at..at + 1).chain(Some(start..end)).chain((end..word.len()).map(|at| at..at + 1));
        tokens.extend(
            spans.filter(|span| !span.is_empty()).map(|span| Token { offset: offset + span.start, text: &word[span] }),
        );
        offset += piece.len();
    }
    tokens
}

/// The letter, the delimiter and the expression of `G@os:Debian` or `G|@mac|52:54:*`.
fn split_prefix(word: &str) -> Option<(char, &str, &str)> {
    let letter = word.chars().next().filter(char::is_ascii_alphabetic)?;
    let (delimiter, expression) = word[1..].split_once('@')?;
    match delimiter.chars().count() {
        0 => Some((letter, ":", expression)),
        1 if letter.is_ascii_uppercase() => Some((letter, delimiter, expression)),
        _ => None,
    }
}

pub fn looks_compound(source: &str) -> bool {
    tokens(source).iter().any(|token| {
        let is_operator = ["and", "or", "not"].iter().any(|operator| token.text.eq_ignore_ascii_case(operator));
        is_operator || matches!(token.text, "(" | ")") || split_prefix(token.text).is_some()
    })
}

fn parse<'a>(source: &'a str, scope: &Scope<'a>) -> Result<Expr<'a>> {
    let start = Token { text: "", offset: 0 };
    let mut parser =
        Parser { source, registry: scope.registry, tokens: tokens(source).into_iter().peekable(), last: start };
    let expr = parser.or(0)?;
    match parser.tokens.next() {
        None => Ok(expr),
        Some(token) => Err(parser.misplaced(token)),
    }
}

struct Parser<'a> {
    source: &'a str,
    registry: &'a super::Registry,
    tokens: Peekable<std::vec::IntoIter<Token<'a>>>,
    last: Token<'a>,
}

impl<'a> Parser<'a> {
    fn take(&mut self, word: &str) -> bool {
        self.tokens.next_if(|token| token.text == word).map(|token| self.last = token).is_some()
    }

    fn or(&mut self, depth: usize) -> Result<Expr<'a>> {
        let mut terms = vec![self.and(depth)?];
        while self.take("or") {
            terms.push(self.and(depth)?);
        }
        Ok(if terms.len() == 1 { terms.remove(0) } else { Expr::Or(terms) })
    }

    fn and(&mut self, depth: usize) -> Result<Expr<'a>> {
        let mut terms = vec![self.not(depth)?];
        // `a not b` means `a and not b`.
        while self.take("and") || self.tokens.peek().is_some_and(|token| token.text == "not") {
            terms.push(self.not(depth)?);
        }
        Ok(if terms.len() == 1 { terms.remove(0) } else { Expr::And(terms) })
    }

    fn not(&mut self, depth: usize) -> Result<Expr<'a>> {
        let negated = self.take("not");
        if negated && self.take("not") {
            // Salt reads this as `not and not`, and so matches no host. We agree, and say why.
            let error = error!("`not not` matches no host, as in Salt"; "remove both, or write `not ( not … )`");
            return Err(self.last.blame(self.source, error.kind(ErrorKind::NoMatch)));
        }
        let operand = self.operand(depth)?;
        Ok(if negated { Expr::Not(Box::new(operand)) } else { operand })
    }

    fn operand(&mut self, depth: usize) -> Result<Expr<'a>> {
        let Some(token) = self.tokens.next() else {
            let error = error!("the target ends after `{}`", self.last.text; "add a term, or remove it");
            return Err(self.last.blame(self.source, error));
        };
        self.last = token;
        let source = self.source;
        let blame = |error| token.blame(source, error);
        match token.text {
            "and" | "or" | ")" => {
                Err(blame(error!("a term is missing before `{}`", token.text; "add one, or remove this")))
            }
            "(" if depth >= limits::GROUP_DEPTH => {
                Err(blame(error!("brackets nest deeper than the limit of {}", limits::GROUP_DEPTH; "flatten them")))
            }
            "(" => {
                let inner = self.or(depth + 1)?;
                match self.tokens.next() {
                    Some(Token { text: ")", .. }) => Ok(inner),
                    Some(other) => Err(self.misplaced(other)),
                    None => Err(blame(error!("this bracket is never closed"; "add `)`"))),
                }
            }
            word => Ok(Expr::Term(
                token,
                match split_prefix(word) {
                    Some((letter, delimiter, expression)) => {
                        Target { matcher: self.registry.by_letter(letter).map_err(blame)?, expression, delimiter }
                    }
                    None => Target::new("glob", word),
                },
            )),
        }
    }

    /// An error for a token where an operator or the end should be.
    fn misplaced(&self, token: Token) -> Error {
        let error = match token.text {
            ")" => error!("this bracket closes nothing"; "remove it, or add `(`"),
            word => {
                error!("an operator is missing before `{word}`";
                    "join terms with `and` or `or`, in lower case; `?` stands for a space in a value")
            }
        };
        token.blame(self.source, error)
    }
}
