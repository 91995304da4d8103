//! Evaluates PuppetDB's abstract syntax tree. As in SQL, a comparison with nothing is neither true nor false.

use std::cell::Cell;
use std::cmp::Ordering;

use fancy_regex::Regex;
use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use tfleet_base::error::Result;
use tfleet_base::{bail, error, json};

use super::Answer;
use super::tables::{Table, Tables};

/// One for each row of a table.
type Verdicts = Vec<Option<bool>>;

pub fn evaluate(query: &Value, tables: &Tables) -> Result<Answer> {
    let evaluation = Evaluation {
        tables,
        reads_catalogs: Cell::new(false),
    };
    let answer = evaluation.query(query)?;
    Ok(Answer {
        reads_catalogs: evaluation.reads_catalogs.get(),
        ..answer
    })
}

struct Evaluation<'a> {
    tables: &'a Tables<'a>,
    reads_catalogs: Cell<bool>,
}

#[derive(Default)]
struct Clauses<'a> {
    columns: &'a [Value],
    filter: Option<&'a Value>,
    group_by: Option<&'a [Value]>,
    order_by: &'a [Value],
    offset: usize,
    limit: Option<usize>,
}

impl<'a> Clauses<'a> {
    fn add(&mut self, clauses: &'a [Value]) {
        for clause in clauses.iter().filter(|it| !it.is_null()) {
            let number = clause[1].as_u64().map(|it| it as usize);
            match parts_of(clause) {
                ("extract", [columns, rest @ ..]) => {
                    self.columns = json::one_or_many(columns);
                    self.add(rest);
                }
                ("group_by", fields) => self.group_by = Some(fields),
                ("order_by", [fields]) => self.order_by = json::items(fields),
                ("offset", _) => self.offset = number.unwrap_or_default(),
                ("limit", _) => self.limit = number,
                _ => self.filter = Some(clause),
            }
        }
    }
}

fn parts_of(clause: &Value) -> (&str, &[Value]) {
    match json::items(clause) {
        [Value::String(operator), arguments @ ..] => (operator, arguments),
        _ => ("", &[]),
    }
}

impl Evaluation<'_> {
    fn query(&self, query: &Value) -> Result<Answer> {
        let ("from", [Value::String(entity), rest @ ..]) = parts_of(query) else {
            bail!("a query starts with `from` and an entity, and this is {query}");
        };
        self.reads_catalogs.update(|it| it || entity == "resources");
        let (table, mut clauses) = (self.tables.get(entity)?, Clauses::default());
        clauses.add(rest);
        let mut rows = Vec::from_iter(table.rows);
        if let Some(filter) = clauses.filter {
            let mut verdicts = self.filter(filter, &table)?.into_iter();
            rows.retain(|_| verdicts.next() == Some(Some(true)));
        }
        for order in clauses.order_by.iter().rev() {
            let field = Field::of(json::one_or_many(order).first().unwrap_or(order), &table)?;
            rows.sort_by(|one, other| match order[1].as_str() {
                Some("desc") => in_order(field.value(other), field.value(one)),
                _ => in_order(field.value(one), field.value(other)),
            });
        }
        let projected = project(&rows, &clauses, &table)?.into_iter();
        Ok(Answer {
            rows: projected
                .skip(clauses.offset)
                .take(clauses.limit.unwrap_or(usize::MAX))
                .collect(),
            nodes: super::nodes_in(rows),
            reads_catalogs: false,
        })
    }

    fn filter(&self, filter: &Value, table: &Table) -> Result<Verdicts> {
        match parts_of(filter) {
            (operator @ ("and" | "or"), terms) => {
                let deciding = operator == "or";
                let mut verdicts = vec![Some(!deciding); table.rows.len()];
                for term in terms {
                    for (verdict, other) in verdicts.iter_mut().zip(self.filter(term, table)?) {
                        if *verdict != Some(deciding) && other != Some(!deciding) {
                            *verdict = other;
                        }
                    }
                }
                Ok(verdicts)
            }
            ("not", [term]) => Ok(self
                .filter(term, table)?
                .into_iter()
                .map(|it| it.map(|it| !it))
                .collect()),
            ("subquery", [entity, filter @ ..]) => {
                let nodes = json!(["from", entity, ["extract", "certname", filter.first()]]);
                self.is_in(&json!("certname"), &nodes, table)
            }
            ("in", [fields, among]) => self.is_in(fields, among, table),
            ("=", [field, wanted]) if *field == json!(["node", "active"]) => {
                Ok(vec![wanted.as_bool(); table.rows.len()])
            }
            ("=", [field, wanted]) if field == "node_state" => Ok(vec![Some(wanted != "inactive"); table.rows.len()]),
            (operator, [field, wanted]) if table.entity == "nodes" && field[0] == "fact" => {
                let of_fact = json!(["and", ["=", "name", field[1]], [operator, "value", wanted]]);
                self.filter(&json!(["subquery", "facts", of_fact]), table)
            }
            (operator @ ("=" | "~" | "<" | "<=" | ">" | ">=" | "null?"), [field, wanted]) => {
                compare(operator, &Field::of(field, table)?, wanted, table)
            }
            _ => bail!("the clause {filter} needs a PuppetDB"),
        }
    }

    fn is_in(&self, fields: &Value, among: &Value, table: &Table) -> Result<Verdicts> {
        let candidates: Vec<Vec<Value>> = match parts_of(among) {
            ("array", [values]) => json::items(values).iter().map(|it| vec![it.clone()]).collect(),
            ("extract", [columns, select]) => {
                let (name, filter) = parts_of(select);
                let entity = name.trim_start_matches("select_").replace('-', "_");
                return self.is_in(
                    fields,
                    &json!(["from", entity, ["extract", columns, filter.first()]]),
                    table,
                );
            }
            _ => {
                let values = |row: &Value| json::members(row).map(|(_, value)| value.clone()).collect();
                self.query(among)?.rows.iter().map(values).collect()
            }
        };
        let fields = json::one_or_many(fields).iter().map(|field| Field::of(field, table));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let is_among = |row| {
            let is_row = |values: &Vec<Value>| fields.iter().zip(values).all(|(field, value)| field.equals(row, value));
            let is_known = fields.iter().all(|field| !field.value(row).is_null());
            is_known.then(|| candidates.iter().any(is_row))
        };
        Ok(table.rows.iter().map(is_among).collect())
    }
}

fn compare(operator: &str, field: &Field, wanted: &Value, table: &Table) -> Result<Verdicts> {
    let pattern = (operator == "~")
        .then(|| Regex::new(&json::unquoted(wanted)))
        .transpose();
    let pattern = pattern.map_err(|error| error!("{wanted} is no regular expression: {error}"))?;
    let verdict = |row| {
        let value = field.value(row);
        match (operator, &pattern) {
            ("null?", _) => row.pointer(&field.pointer).map(|_| *wanted == value.is_null()),
            ("=", _) => (field.is_nested || !value.is_null()).then(|| field.equals(row, wanted)),
            _ if value.is_null() => None,
            (_, Some(pattern)) => {
                let mut texts = field.candidates(row).iter().map(json::unquoted);
                Some(texts.any(|text| pattern.is_match(&text).unwrap_or(false)))
            }
            _ => Some(
                match value
                    .as_f64()
                    .zip(wanted.as_f64())
                    .map(|(own, other)| own.total_cmp(&other))
                {
                    Some(Ordering::Less) => operator.starts_with('<'),
                    Some(Ordering::Greater) => operator.starts_with('>'),
                    Some(Ordering::Equal) => operator.ends_with('='),
                    None => false,
                },
            ),
        }
    };
    Ok(table.rows.iter().map(verdict).collect())
}

fn in_order(one: &Value, other: &Value) -> Ordering {
    match one.as_f64().zip(other.as_f64()) {
        Some((one, other)) => one.total_cmp(&other),
        None => (one.is_null(), json::unquoted(one)).cmp(&(other.is_null(), json::unquoted(other))),
    }
}

fn project(rows: &[&Value], clauses: &Clauses, table: &Table) -> Result<Vec<Value>> {
    if clauses.columns.is_empty() {
        return Ok(rows.iter().copied().cloned().collect());
    }
    let (mut fields, mut counts) = (Vec::new(), false);
    for column in clauses.columns {
        match parts_of(column) {
            ("function", [name]) if name == "count" => counts = true,
            ("function", [name, ..]) => bail!("the function {name} needs a PuppetDB"),
            _ => fields.push((json::unquoted(column), Field::of(column, table)?)),
        }
    }
    let chosen = |row| {
        Map::from_iter(
            fields
                .iter()
                .map(|(name, field)| (name.clone(), field.value(row).clone())),
        )
    };
    if !counts && clauses.group_by.is_none() {
        return Ok(rows.iter().map(|row| chosen(row).into()).collect());
    }
    let keys = clauses
        .group_by
        .unwrap_or_default()
        .iter()
        .map(|field| Field::of(field, table));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let mut groups = IndexMap::new();
    if keys.is_empty() {
        groups.insert(Vec::new(), (Map::new(), 0));
    }
    for row in rows {
        let key = Vec::from_iter(keys.iter().map(|field| field.value(row)));
        groups.entry(key).or_insert_with(|| (chosen(row), 0)).1 += 1;
    }
    let with_count = |(mut row, count): (Map<String, Value>, usize)| {
        row.extend(counts.then(|| ("count".to_owned(), count.into())));
        row.into()
    };
    Ok(groups.into_values().map(with_count).collect())
}

/// A field of a table, or a path into one, such as `facts.os.family`.
struct Field {
    pointer: String,
    is_nested: bool,
}

impl Field {
    fn of(field: &Value, table: &Table) -> Result<Self> {
        let steps = match (field, parts_of(field)) {
            (Value::String(path), _) => steps_of(path),
            (_, ("parameter", [name])) => vec!["parameters".to_owned(), json::unquoted(name)],
            _ => Vec::new(),
        };
        if !steps.first().is_some_and(|first| table.fields.contains(&&**first)) {
            bail!(
                "the field {field} of `{}` needs a PuppetDB: the store has only {}",
                table.entity,
                table.fields.join(", ")
            );
        }
        let escaped = steps
            .iter()
            .map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1")));
        Ok(Self {
            pointer: if steps == ["tag"] {
                "/tags".to_owned()
            } else {
                escaped.collect()
            },
            is_nested: steps.len() > 1,
        })
    }

    fn value<'r>(&self, row: &'r Value) -> &'r Value {
        row.pointer(&self.pointer).unwrap_or(&Value::Null)
    }

    /// Any one of a resource's tags may match. No other list is looked into.
    fn candidates<'r>(&self, row: &'r Value) -> &'r [Value] {
        match self.value(row) {
            Value::Array(tags) if self.pointer == "/tags" => tags,
            value => std::slice::from_ref(value),
        }
    }

    fn equals(&self, row: &Value, wanted: &Value) -> bool {
        self.candidates(row).iter().any(|own| match (own, wanted) {
            (Value::Number(own), Value::Number(wanted)) => own.as_f64() == wanted.as_f64(),
            (Value::String(own), Value::String(wanted)) if self.pointer == "/tags" => own.eq_ignore_ascii_case(wanted),
            _ => own == wanted,
        })
    }
}

/// Those of `a."b.c".d[0]`.
fn steps_of(path: &str) -> Vec<String> {
    let mut steps = Vec::new();
    for (number, part) in path.split('"').enumerate() {
        if number % 2 == 1 {
            steps.push(part.to_owned());
        } else {
            steps.extend(
                part.split(['.', '[', ']'])
                    .filter(|it| !it.is_empty())
                    .map(str::to_owned),
            );
        }
    }
    steps
}
