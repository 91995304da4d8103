//! HCL becomes the tree of its JSON form, in which an expression that we cannot evaluate is text like `${var.x}`.

use std::path::Path;

use hcl::eval::{Context, Evaluate};
use hcl::expr::{Expression, ObjectKey, TraversalOperator};
use hcl::template::{Element, Template};
use serde_json::{Map, Value, json};
use tfleet_base::error::{At, Result};
use tfleet_base::wording::LineColumn;
use tfleet_base::{error, files, json, limits};

/// No block of Terraform's has more, and each one would nest the tree deeper.
const MOST_LABELS: usize = 2;

/// Reads one file, in which no variable has a value.
pub fn read(file: &Path) -> Result<Value> {
    parse(&files::read_text(file, limits::CONFIG_BYTES)?, &Context::new()).at(file.display())
}

/// Reads HCL or its JSON form.
pub fn parse(source: &str, variables: &Context) -> Result<Value> {
    if source.trim_start().starts_with('{') {
        return json::parse(source);
    }
    Ok(tree(parse_hcl(source)?.into(), variables))
}

/// The same as [`read`] for a module's own code.
pub fn read_code(file: &Path) -> Result<Value> {
    read(file).map(merge_listed_blocks)
}

pub fn parse_code(source: &str, variables: &Context) -> Result<Value> {
    parse(source, variables).map(merge_listed_blocks)
}

/// The JSON form may list the blocks of one kind, as in `"terraform": [{…}, {…}]`, and each of them counts.
fn merge_listed_blocks(mut tree: Value) -> Value {
    for blocks in tree.as_object_mut().into_iter().flat_map(Map::values_mut) {
        if let Value::Array(list) = blocks {
            let mut merged = json!({});
            for block in list.drain(..) {
                json::merge(&mut merged, block);
            }
            *blocks = merged;
        }
    }
    tree
}

/// An error gives the line but does not quote it, since it may hold a password.
pub fn parse_hcl(source: &str) -> Result<hcl_edit::structure::Body> {
    hcl_edit::parser::parse_body(source).map_err(|error| {
        let at = LineColumn {
            line: error.location().line(),
            column: error.location().column(),
        };
        error!("{at}: invalid HCL: {}", error.message(); "`terraform validate` says more").caused_by(error)
    })
}

fn tree(body: hcl::Body, variables: &Context) -> Value {
    let mut merged = json!({});
    for structure in body {
        let (key, value) = match structure {
            hcl::Structure::Attribute(attribute) => (attribute.key, evaluate(attribute.expr, variables)),
            hcl::Structure::Block(block) => {
                let mut content = tree(block.body, variables);
                for label in block.labels.iter().take(MOST_LABELS).rev() {
                    content = Value::from_iter([(label.as_str(), content)]);
                }
                (block.identifier, content)
            }
        };
        json::merge(&mut merged[key.as_str()], value);
    }
    merged
}

fn evaluate(expression: Expression, variables: &Context) -> Value {
    let value = if is_plain(&expression)
        && let Ok(value) = expression.evaluate(variables)
    {
        value
    } else {
        expression.into()
    };
    serde_json::to_value(value).unwrap_or_default()
}

/// Literals and references, which is all that we need. The library's arithmetic panics on `1 / 0`.
fn is_plain(expression: &Expression) -> bool {
    match expression {
        Expression::Null
        | Expression::Bool(_)
        | Expression::Number(_)
        | Expression::String(_)
        | Expression::Variable(_) => true,
        Expression::Array(items) => items.iter().all(is_plain),
        Expression::Object(pairs) => pairs.keys().all(is_plain_key) && pairs.values().all(is_plain),
        Expression::Traversal(path) => {
            is_plain(&path.expr)
                && path
                    .operators
                    .iter()
                    .all(|step| matches!(step, TraversalOperator::GetAttr(_)))
        }
        Expression::TemplateExpr(template) => {
            Template::from_expr(template).is_ok_and(|template| template.elements().iter().all(is_plain_element))
        }
        _ => false,
    }
}

fn is_plain_key(key: &ObjectKey) -> bool {
    match key {
        ObjectKey::Expression(expression) => is_plain(expression),
        _ => true,
    }
}

fn is_plain_element(element: &Element) -> bool {
    match element {
        Element::Literal(_) => true,
        Element::Interpolation(inner) => is_plain(&inner.expr),
        Element::Directive(_) => false,
    }
}

/// A block, which the JSON form and old releases may wrap in a list.
pub fn single(block: &Value) -> &Value {
    json::items(block).first().unwrap_or(block)
}

/// Whether every expression in a value has been evaluated.
pub fn is_literal(value: &Value) -> bool {
    json::strings_in(value).all(|text| !text.contains("${"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_merge_under_their_labels_and_unknown_expressions_stay_text() {
        let source = "a \"x\" {\n  n = 1 / 0\n}\na \"y\" {\n  s = var.s\n  t = [true]\n}\n";
        let expected = json!({"a": {"x": {"n": "${1 / 0}"}, "y": {"s": "${var.s}", "t": [true]}}});
        assert_eq!(parse(source, &Context::new()).unwrap(), expected);
    }

    #[test]
    fn an_error_gives_the_line_and_does_not_quote_it() {
        let error = parse("a = 1\npassword = hunter2 oops\n", &Context::new())
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("line 2 column ") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
