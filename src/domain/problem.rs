//! An error that a person can act on.

/// What is wrong, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}\nhelp: {fix}")]
pub struct Problem {
    pub cause: String,
    pub fix: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }

    /// For a word that should have been one of `known`.
    pub fn unknown_word<'a>(
        cause: impl Into<String>,
        word: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        let typed = word.to_lowercase();
        let closest = known
            .iter()
            .map(|candidate| (strsim::jaro_winkler(&typed, &candidate.to_lowercase()), candidate))
            .filter(|(likeness, _)| *likeness > 0.8)
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let fix = match closest {
            Some((_, candidate)) => format!("did you mean \"{candidate}\"?"),
            None if known.is_empty() => "remove it".to_owned(),
            None => format!("use one of: {}", known.join(", ")),
        };
        Self::new(cause, fix)
    }

    /// The cause and the fix as one line, for an agent or a log.
    pub fn one_line(&self) -> String {
        format!("{}; {}", self.cause, self.fix)
    }
}
