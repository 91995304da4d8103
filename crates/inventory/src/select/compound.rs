//! Salt's compound expressions: terms joined by `and`, `or` and `not`, with Python's precedence.

use std::iter::Peekable;

use tfleet_base::error::{Error, ErrorKind, Result};
use tfleet_base::{error, limits};

use super::Evaluation;
use super::evaluation::Matcher;
use super::target::{Explanation, Selection, Target};
use super::token::{Prefixed, Token, split_prefix, tokens};

pub struct Compound;

impl Matcher for Compound {
    fn select(&self, target: Target, scope: &Evaluation, among: &Selection) -> Result<Selection> {
        parse(target.expression, scope)?.select(target.expression, scope, among)
    }

    fn terms(&self, target: Target, scope: &Evaluation, host: usize) -> Result<Vec<Explanation>> {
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
    fn select(&self, source: &str, scope: &Evaluation, among: &Selection) -> Result<Selection> {
        scope.deeper(|| match self {
            Self::Term(token, target) => scope
                .select(*target, among)
                .map_err(|error| token.point_at(source, error)),
            Self::Not(inner) => Ok(without(among, &inner.select(source, scope, among)?)),
            Self::And(terms) => {
                let mut passing = among.clone();
                for term in terms {
                    passing &= term.select(source, scope, &passing)?;
                }
                Ok(passing)
            }
            Self::Or(terms) => {
                let mut unmatched = among.clone();
                for term in terms {
                    unmatched = without(&unmatched, &term.select(source, scope, &unmatched)?);
                }
                Ok(without(among, &unmatched))
            }
        })
    }

    fn explain(&self, scope: &Evaluation, host: usize) -> Result<Explanation> {
        let (operator, terms) = match self {
            Self::Term(token, target) => return scope.explain(*target, token.text.to_owned(), host),
            Self::Not(inner) => ("not", std::slice::from_ref(&**inner)),
            Self::And(terms) => ("and", terms.as_slice()),
            Self::Or(terms) => ("or", terms.as_slice()),
        };
        let terms = terms
            .iter()
            .map(|term| term.explain(scope, host))
            .collect::<Result<Vec<_>>>()?;
        let matched = match self {
            Self::Not(_) => !terms[0].matched,
            Self::And(_) => terms.iter().all(|term| term.matched),
            _ => terms.iter().any(|term| term.matched),
        };
        Ok(Explanation {
            term: operator.to_owned(),
            matched,
            compared: None,
            terms,
        })
    }
}

fn without(hosts: &Selection, removed: &Selection) -> Selection {
    let mut rest = hosts.clone();
    rest.difference_with(removed);
    rest
}

fn parse<'a>(source: &'a str, scope: &Evaluation<'a>) -> Result<Expr<'a>> {
    let start = Token { text: "", offset: 0 };
    let mut parser = Parser {
        source,
        registry: scope.registry,
        tokens: tokens(source).into_iter().peekable(),
        last: start,
    };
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
    /// Moves past the next token if it is `word`.
    fn take(&mut self, word: &str) -> bool {
        let Some(token) = self.tokens.next_if(|token| token.text == word) else {
            return false;
        };
        self.last = token;
        true
    }

    fn or(&mut self, depth: usize) -> Result<Expr<'a>> {
        let mut terms = vec![self.and(depth)?];
        while self.take("or") {
            terms.push(self.and(depth)?);
        }
        Ok(if terms.len() == 1 {
            terms.remove(0)
        } else {
            Expr::Or(terms)
        })
    }

    fn and(&mut self, depth: usize) -> Result<Expr<'a>> {
        let mut terms = vec![self.not(depth)?];
        // `a not b` means `a and not b`.
        while self.take("and") || self.tokens.peek().is_some_and(|token| token.text == "not") {
            terms.push(self.not(depth)?);
        }
        Ok(if terms.len() == 1 {
            terms.remove(0)
        } else {
            Expr::And(terms)
        })
    }

    fn not(&mut self, depth: usize) -> Result<Expr<'a>> {
        let negated = self.take("not");
        if negated && self.take("not") {
            // Salt reads this as `not and not`, and so matches no host. We agree, and say why.
            let error = error!("`not not` matches no host, as in Salt"; "remove both, or write `not ( not … )`");
            return Err(self.last.point_at(self.source, error.kind(ErrorKind::NoMatch)));
        }
        let operand = self.operand(depth)?;
        Ok(if negated { Expr::Not(Box::new(operand)) } else { operand })
    }

    fn operand(&mut self, depth: usize) -> Result<Expr<'a>> {
        let Some(token) = self.tokens.next() else {
            let error = error!("the target ends after `{}`", self.last.text; "add a term, or remove it");
            return Err(self.last.point_at(self.source, error));
        };
        self.last = token;
        match token.text {
            "and" | "or" | ")" => {
                let error = error!("a term is missing before `{}`", token.text; "add one, or remove this");
                Err(token.point_at(self.source, error))
            }
            "(" => self.bracketed(token, depth),
            _ => self.term(token),
        }
    }

    fn bracketed(&mut self, opening: Token, depth: usize) -> Result<Expr<'a>> {
        if depth >= limits::GROUP_DEPTH {
            let error = error!("brackets nest deeper than the limit of {}", limits::GROUP_DEPTH; "flatten them");
            return Err(opening.point_at(self.source, error));
        }
        let inner = self.or(depth + 1)?;
        match self.tokens.next() {
            Some(Token { text: ")", .. }) => Ok(inner),
            Some(other) => Err(self.misplaced(other)),
            None => Err(opening.point_at(self.source, error!("this bracket is never closed"; "add `)`"))),
        }
    }

    fn term(&self, token: Token<'a>) -> Result<Expr<'a>> {
        let Some(Prefixed {
            letter,
            delimiter,
            expression,
        }) = split_prefix(token.text)
        else {
            return Ok(Expr::Term(token, Target::new("glob", token.text)));
        };
        let matcher = self
            .registry
            .by_letter(letter)
            .map_err(|error| token.point_at(self.source, error))?;
        Ok(Expr::Term(
            token,
            Target {
                matcher,
                expression,
                delimiter,
            },
        ))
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
        token.point_at(self.source, error)
    }
}
