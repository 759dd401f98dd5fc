//! Which merchants a vendor's name stands for.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;

use crate::domain::values::parse::{Glob, List};

/// Endings that do not make a merchant another one.
const LEGAL_FORMS: [&str; 7] = ["INC", "LLC", "LTD", "CORP", "CO", "GMBH", "COM"];

/// The mark that a well-known processor puts before a shop's name, and a store's number after it.
static PROCESSOR_MARKS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?i)\A\s*(SQ|SQU|TST|SP|PAYPAL|PP|IZ|ZTL|SUMUP|FS|PADDLE\.NET) ?\*|[*#][*# ]*\d[\d -]*\z",
    )
    .expect("the pattern is a constant")
});

/// The merchants' names that the operator has listed for each vendor.
pub struct Descriptors(Vec<(String, String)>);

impl Descriptors {
    pub fn new(configured: &BTreeMap<String, List<Glob>>) -> Self {
        let listed = configured.iter().flat_map(|(vendor, globs)| {
            globs.iter().map(|glob| (words(vendor, ""), words(&glob.to_string(), "*?")))
        });
        Self(listed.collect())
    }

    /// An unlisted vendor stands only for the merchant of that very name. Otherwise a shorter name
    /// would get past a rule or a budget on the longer one.
    pub fn of(&self, vendor: &str) -> Result<List<Glob>, String> {
        let name = words(vendor, "");
        let mut patterns: Vec<&str> = self
            .0
            .iter()
            .filter(|(listed, _)| *listed == name)
            .map(|(_, it)| it.as_str())
            .collect();
        if patterns.is_empty() {
            if without_legal_form(&name) != name {
                return Err("name the vendor without an ending such as inc, ltd or com".to_owned());
            }
            patterns.push(&name);
        }
        let globs = patterns.into_iter().map(str::parse).collect::<Result<_, _>>();
        globs.map(List).map_err(|_| "the vendor has no name".to_owned())
    }
}

pub fn is_among(merchant: &str, patterns: &List<Glob>) -> bool {
    let names = [merchant, &PROCESSOR_MARKS.replace_all(merchant, "")].map(|it| words(it, ""));
    names.iter().any(|name| patterns.matches(name) || patterns.matches(without_legal_form(name)))
}

/// A name as capitals, digits and the `kept` characters, with one space between its words.
fn words(name: &str, kept: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && !kept.contains(c));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ").to_uppercase()
}

fn without_legal_form(mut name: &str) -> &str {
    while let Some((start, _)) = name.rsplit_once(' ').filter(|(_, end)| LEGAL_FORMS.contains(end))
    {
        name = start;
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vendor_stands_for_its_own_name_or_for_what_is_listed() {
        let listed = toml::from_str("Amazon_Web = [\"aws *\", \"AMZN-?\"]").unwrap();
        let descriptors = Descriptors::new(&listed);
        for (vendor, merchant, is_match) in [
            ("acme", "Acme", true),
            ("acme", "ACME.COM, Inc.", true),
            ("acme-tools", "ACME*TOOLS", true),
            ("acme", "ACME CASINO", false),
            ("paypal", "PAYPAL *ANYONE", false),
            ("shop", "SQ *SHOP*#02943", true),
            ("shop", "TST* Shop, Inc. #12", true),
            ("shop", "SQ *SHOP CASINO*#1", false),
            ("shop", "CASINO *SHOP", false),
            ("sq", "SQ *SHOP", false),
            ("amazon-web", "AWS EMEA", true),
            ("amazon-web", "AMZN 1", true),
            ("amazon-web", "AWSOME SHOP", false),
            ("amazon-web", "AMAZON WEB", false),
        ] {
            assert_eq!(
                is_among(merchant, &descriptors.of(vendor).unwrap()),
                is_match,
                "{merchant}"
            );
        }
        assert!(descriptors.of("acme-casino-ltd").is_err());
    }
}
