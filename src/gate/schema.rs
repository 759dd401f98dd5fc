//! Checks values against a tool's JSON Schema, no more strictly than its own server would.

use std::collections::BTreeSet;

use jsonschema::{
    PatternOptions, PatternSyntax, ValidationError, Validator, error::ValidationErrorKind,
};
use serde_json::{Value, json};

use crate::domain::{Object, Problem, clipped, quoted, values::json::whole_number, visible};

const MAX_FLAWS: usize = 5;
/// These keywords hold a schema, a list of schemas, and a schema for each name.
const ONE: [&str; 6] =
    ["items", "additionalProperties", "then", "else", "contains", "propertyNames"];
const LIST: [&str; 5] = ["allOf", "anyOf", "oneOf", "prefixItems", "items"];
const NAMED: [&str; 4] = ["properties", "$defs", "definitions", "dependentSchemas"];

pub struct Schema {
    /// An error says why nothing can be checked against it.
    pub validator: Result<Validator, String>,
    /// The keywords that made no sense, and are not checked.
    pub set_aside: BTreeSet<String>,
}

impl Schema {
    pub fn new(listed: &Value) -> Self {
        let (mut schema, mut set_aside) = (listed.clone(), BTreeSet::new());
        each_subschema(&mut schema, &mut allow_null);
        let validator = compile(&schema).or_else(|_| {
            each_subschema(&mut schema, &mut |keywords| {
                modernise(keywords);
                keywords.retain(|name, value| {
                    let is_sound = is_sound(name, value);
                    set_aside.extend((!is_sound).then(|| name.clone()));
                    is_sound
                });
            });
            compile(&schema)
        });
        Self { validator, set_aside }
    }

    pub fn accepts(&self, value: &Value) -> bool {
        self.validator.as_ref().is_ok_and(|it| it.is_valid(value))
    }

    /// What is wrong with the arguments. `known` has the names that the tool declares.
    pub fn flaws(&self, arguments: &Value, known: &BTreeSet<String>) -> Vec<String> {
        match &self.validator {
            Ok(validator) if validator.is_valid(arguments) => Vec::new(),
            Ok(validator) => validator
                .iter_errors(arguments)
                .take(MAX_FLAWS)
                .map(|it| explain(&it, known))
                .collect(),
            Err(why) => vec![format!("the tool's own schema cannot be checked: {why}")],
        }
    }

    /// The arguments with whole numbers and booleans taken out of their quotes, if that mends them.
    pub fn converted(&self, arguments: &Value) -> Option<Value> {
        let validator = self.validator.as_ref().ok().filter(|it| !it.is_valid(arguments))?;
        let mut converted = arguments.clone();
        for error in validator.iter_errors(arguments) {
            let value = converted.pointer_mut(&error.instance_path().to_string())?;
            let flag = value.as_str().and_then(|it| it.parse::<bool>().ok());
            *value = whole_number(value).map(Value::from).or(flag.map(Value::from))?;
        }
        validator.is_valid(&converted).then_some(converted)
    }
}

/// The names of an object's fields, wherever its schema declares them.
pub fn declared_names(root: &Value) -> BTreeSet<String> {
    let (mut names, mut followed, mut left) = (BTreeSet::new(), BTreeSet::new(), vec![root]);
    while let Some(schema) = left.pop() {
        let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        names.extend(schema["properties"].as_object().into_iter().flat_map(Object::keys).cloned());
        names.extend(list("required").filter_map(Value::as_str).map(str::to_owned));
        left.extend(["allOf", "anyOf", "oneOf"].into_iter().flat_map(list));
        left.extend(["if", "then", "else"].into_iter().filter_map(|it| schema.get(it)));
        left.extend(schema["dependentSchemas"].as_object().into_iter().flat_map(Object::values));
        let target = schema["$ref"].as_str().and_then(|it| it.strip_prefix('#'));
        left.extend(target.filter(|it| followed.insert(*it)).and_then(|it| root.pointer(it)));
    }
    names
}

/// Formats are left to the server, and `\w` takes any letter, as in Python. Remote references are
/// never fetched: jsonschema is built without the means.
fn compile(schema: &Value) -> Result<Validator, String> {
    let patterns = PatternOptions::fancy_regex().syntax(PatternSyntax::Engine);
    let options =
        jsonschema::options().should_validate_formats(false).with_pattern_options(patterns);
    options.build(schema).map_err(|error| visible(&clipped(&error.to_string(), 200)))
}

/// Visits the innermost schemas first. What stands in a schema's place and is none allows anything.
fn each_subschema(schema: &mut Value, visit: &mut impl FnMut(&mut Object)) {
    let Value::Object(keywords) = schema else { return *schema = (*schema != false).into() };
    for (name, value) in keywords.iter_mut() {
        match value {
            Value::Array(list) if LIST.contains(&&**name) => {
                list.iter_mut().for_each(|it| each_subschema(it, visit))
            }
            Value::Object(named) if NAMED.contains(&&**name) => {
                named.values_mut().for_each(|it| each_subschema(it, visit))
            }
            Value::Object(_) if ONE.contains(&&**name) => each_subschema(value, visit),
            _ => {}
        }
    }
    visit(keywords);
}

/// Servers that are made from OpenAPI files say `nullable`.
fn allow_null(keywords: &mut Object) {
    if keywords.get("nullable") == Some(&Value::Bool(true))
        && let Some(kind) = keywords.get_mut("type").filter(|it| it.is_string() && *it != "null")
    {
        *kind = json!([kind, "null"]);
    }
}

/// Rewrites older drafts' keywords and common slips, where what they mean is plain.
fn modernise(keywords: &mut Object) {
    keywords.remove("$schema");
    let mut rename = |old: &str, new: &str, when: (&str, fn(&Value) -> bool)| {
        if keywords.get(when.0).is_some_and(when.1)
            && let Some(value) = keywords.remove(old)
        {
            keywords.insert(new.to_owned(), value);
        }
    };
    rename("minimum", "exclusiveMinimum", ("exclusiveMinimum", |it| *it == true));
    rename("maximum", "exclusiveMaximum", ("exclusiveMaximum", |it| *it == true));
    rename("items", "prefixItems", ("items", Value::is_array));
    // With a keyword set aside, more than one of the choices may fit.
    rename("oneOf", "anyOf", ("oneOf", Value::is_array));
    if let Some(Value::String(kind)) = keywords.get_mut("type") {
        let typed = kind.to_lowercase();
        *kind = match &*typed {
            "int" | "long" => "integer",
            "float" | "double" => "number",
            "str" => "string",
            "bool" => "boolean",
            "dict" => "object",
            "list" => "array",
            other => other,
        }
        .to_owned();
    }
}

/// The schemas inside a keyword have been mended already, and a reference needs the whole schema.
fn is_sound(name: &str, value: &Value) -> bool {
    match value {
        Value::Array(list) if LIST.contains(&name) => !list.is_empty(),
        Value::Object(_) if NAMED.contains(&name) || ONE.contains(&name) => true,
        Value::String(_) if name == "$ref" => true,
        _ => compile(&json!({name: value})).is_ok(),
    }
}

fn explain(error: &ValidationError, known: &BTreeSet<String>) -> String {
    let path = error.instance_path().to_string().trim_start_matches('/').replace('/', ".");
    if let ValidationErrorKind::AdditionalProperties { unexpected } = error.kind()
        && let Some(name) = unexpected.first()
        && path.is_empty()
    {
        let cause = format!("{} is not an argument of this tool", quoted(name));
        return Problem::unknown_word(cause, &clipped(name, 80), known.iter().map(String::as_str))
            .one_line();
    }
    let place = if path.is_empty() { "arguments" } else { &path };
    visible(&clipped(&format!("{}: {}", clipped(place, 80), error.masked_with("the value")), 300))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_keyword_costs_only_itself() {
        // A property's schema, a value that passes, and one that still does not.
        let cases = [
            (json!({"type": "string", "pattern": r"^[\w-.]+$"}), json!("a.b"), json!(1)),
            (json!({"minimum": 0, "exclusiveMinimum": true}), json!(1), json!(0)),
            (json!({"maximum": 5, "exclusiveMaximum": false}), json!(5), json!(6)),
            (json!({"items": [{"type": "string"}]}), json!(["a", 1]), json!([1])),
            (json!({"type": "string", "description": null}), json!("a"), json!(1)),
            (json!({"type": "object", "required": null}), json!({}), json!(1)),
            (json!({"type": "int"}), json!(1), json!("1")),
            (json!({"type": "money", "maximum": 5}), json!(1), json!(6)),
            (json!({"type": "string", "nullable": true}), json!(null), json!(1)),
            (json!({"type": "string", "pattern": r"^\w+$"}), json!("Zoë"), json!("a b")),
            (
                json!({"oneOf": [{"type": "string", "minLength": "2"}, {"const": "a"}]}),
                json!("a"),
                json!(1),
            ),
            (json!({"type": "object", "properties": {"a": "string"}}), json!({"a": 1}), json!(1)),
        ];
        for (property, good, bad) in cases {
            let schema = Schema::new(
                &json!({"properties": {"amount": property}, "additionalProperties": false}),
            );
            let verdicts =
                [json!({"amount": good}), json!({"amount": bad}), json!({"Amount": good})];
            assert_eq!(verdicts.map(|it| schema.accepts(&it)), [true, false, false], "{property}");
        }
    }

    #[test]
    fn a_format_or_a_dialect_refuses_nothing_but_a_lost_reference_does() {
        for dialect in ["http://json-schema.org/draft-07/schema#", "https://example.com/own"] {
            let schema = Schema::new(&json!({"$schema": dialect, "format": "date-time"}));
            assert!(schema.accepts(&json!("2026-12-01T09:00:00")), "{dialect}");
        }
        assert!(Schema::new(&json!({"$ref": "#/$defs/Gone"})).validator.is_err());
    }

    #[test]
    fn names_are_found_behind_references_and_choices() {
        let schema = json!({
            "$ref": "#/$defs/A",
            "$defs": {
                "A": {"allOf": [{"properties": {"a": {"properties": {"inner": {}}}}}, {"$ref": "#"}]},
                "Unused": {"properties": {"unused": {}}},
            },
            "anyOf": [{"properties": {"b": {}}}, {"required": ["c"]}],
        });
        assert_eq!(Vec::from_iter(declared_names(&schema)), ["a", "b", "c"]);
    }
}
