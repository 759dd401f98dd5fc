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
        let fix = match nearest(word, &known) {
            Some(candidate) => format!("did you mean \"{candidate}\"?"),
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

/// The word among `known` that was most likely meant, if any is close.
pub fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let typed = word.to_lowercase();
    let likeness = |it: &&'a str| (strsim::jaro_winkler(&typed, &it.to_lowercase()), *it);
    let close = known.iter().map(likeness).filter(|(likeness, _)| *likeness > 0.8);
    close.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}
