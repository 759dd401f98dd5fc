//! Describes `gateway.toml` to editors. The schema is derived from the types that the parser fills.

use schemars::{Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::json;

use super::File;

pub fn schema_text() -> String {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(drop_empty_default));
    let mut schema = settings.into_generator().into_root_schema_for::<File>();
    schema.insert("title".to_owned(), "Countersign's gateway.toml".into());
    format!("{:#}", schema.as_value())
}

/// An editor would offer these, but TOML has no null and the parser takes no empty list.
fn drop_empty_default(schema: &mut Schema) {
    let is_table = |default: &serde_json::Value| default.is_object();
    if schema.get("default").is_some_and(|it| it.is_null() || *it == json!([]) || is_table(it)) {
        schema.remove("default");
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const PAGE: &str = include_str!("../../docs/reference/configuration.md");
    /// Each table's heading on the page, its name in the schema, and the lines that lead into it.
    const TABLES: [(&str, &str, &str); 19] = [
        ("Above the first table", "", ""),
        ("`[upstreams.NAME]`", "UpstreamTable", "[upstreams.a]"),
        ("`[[rules]]`", "Rule", "[[rules]]"),
        ("`when`", "Condition", "[[rules]]\n[rules.when]"),
        ("`[[budgets]]`", "Budget", "[[budgets]]"),
        ("`[limits]`", "Limits", "[limits]"),
        ("`[approval]`", "ApprovalSettings", "[approval]"),
        ("`[[approvers]]`", "Approver", "[[approvers]]"),
        ("`[channels.slack]`", "ChatTable", "[channels.slack]"),
        ("`[[channels.slack.routes]]`", "ChatRoute", "[[channels.slack.routes]]"),
        ("`[channels.webhook]`", "WebhookTable", "[channels.webhook]"),
        ("The channels", "ChannelTables", "[channels]"),
        ("`[[payees]]`", "Payee", "[[payees]]"),
        ("`[store]`", "StoreTable", "[store]"),
        ("`[audit]`", "AuditTable", "[audit]"),
        ("`[http]`", "HttpTable", "[http]"),
        ("`[oidc]`", "OidcTable", "[oidc]"),
        ("`[digest]`", "DigestTable", "[digest]"),
        ("`[tasks]`", "TaskSettings", "[tasks]"),
    ];

    fn in_backticks(text: &str) -> impl Iterator<Item = String> {
        text.split('`').skip(1).step_by(2).map(str::to_owned)
    }

    /// The parser lists the keys that it takes when it meets another.
    fn keys_of_the_parser(lead: &str) -> BTreeSet<String> {
        let error = toml::from_str::<File>(&format!("{lead}\nno_such_key = 1")).err().unwrap();
        in_backticks(error.message()).skip(1).collect()
    }

    fn keys_on_the_page(heading: &str) -> BTreeSet<String> {
        let mut sections = PAGE.split("\n#").map(|it| it.trim_start_matches(['#', ' ']));
        let section = sections.find(|it| it.starts_with(heading)).unwrap_or_default();
        let rows = section.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next());
        rows.flat_map(in_backticks).collect()
    }

    #[test]
    fn the_schema_and_the_reference_page_have_exactly_the_keys_that_the_parser_takes() {
        let schema: serde_json::Value = schema_text().parse().unwrap();
        for (heading, name, lead) in TABLES {
            let table = if name.is_empty() { &schema } else { &schema["definitions"][name] };
            let keys = table["properties"].as_object().unwrap();
            assert_eq!(BTreeSet::from_iter(keys.keys().cloned()), keys_of_the_parser(lead));
            assert_eq!(keys_on_the_page(heading), keys_of_the_parser(lead), "{heading}");
            assert!(keys.values().all(|key| key["description"].is_string()), "{heading}");
        }
        let definitions = schema["definitions"].as_object().unwrap().values();
        assert_eq!(definitions.filter(|it| it["properties"].is_object()).count(), TABLES.len() - 1);
    }

    #[test]
    fn an_editor_takes_the_shipped_file_and_marks_mistakes() {
        let schema = jsonschema::validator_for(&schema_text().parse().unwrap()).unwrap();
        for (text, is_valid) in [
            (crate::config::STARTER, true),
            ("[limits]\ncalls_per_minute = \"off\"\nheld_per_agent = 5", true),
            ("[[rules]]\ntool = [\"a\"]\nallow_up_to = [\"5 USD\", \"EUR 5\"]", true),
            ("[[rules]]\ntool = \"a\"\nallow_upto = \"5 USD\"", false),
            ("[[rules]]\ntool = \"a\"\nallow_up_to = \"5\"", false),
            ("[[rules]]\ntool = \"a\"\naction = \"permit\"", false),
            ("[[rules]]\naction = \"allow\"", false),
            ("[audit]\nkey = \"written out\"", false),
        ] {
            assert_eq!(schema.is_valid(&toml::from_str(text).unwrap()), is_valid, "{text}");
            assert_eq!(toml::from_str::<File>(text).is_ok(), is_valid, "{text}");
        }
    }
}
