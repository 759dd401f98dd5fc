//! Reads the secrets that the configuration names. Only a command that needs one reads it.

use std::path::{Path, PathBuf};

use secrecy::SecretString;
use serde::{Deserialize, Deserializer, de::Error};

use super::source::read_text;
use crate::domain::Problem;

/// A value that is written in the configuration, or read from a variable or a file.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(
    expecting = "this is not text or a secret\nhelp: write \"text\", { env = \"NAME\" } or { file = \"path\" }"
)]
pub enum Setting {
    Literal(String),
    Env { env: String },
    File { file: PathBuf },
}

impl Setting {
    pub fn read(&self, folder: &Path) -> Result<SecretString, Problem> {
        let (value, origin) = match self {
            Self::Literal(text) => return Ok(text.as_str().into()),
            Self::Env { env } => {
                (std::env::var(env).unwrap_or_default(), format!("the variable {env}"))
            }
            Self::File { file } => (read_text(&folder.join(file))?, file.display().to_string()),
        };
        match value.trim() {
            "" => Err(Problem::new(
                format!("{origin} is empty or not set"),
                "set it where the gateway starts; desktop clients do not see your shell's variables, \
                 so for them use { file = \"path\" }",
            )),
            value => Ok(value.into()),
        }
    }

    pub fn is_secret(&self) -> bool {
        !matches!(self, Self::Literal(_))
    }
}

/// A setting that must come from a variable or a file, since the ledger stores the configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret(pub Setting);

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Setting::deserialize(from).ok().filter(Setting::is_secret).map(Self).ok_or_else(|| {
            D::Error::custom(Problem::new(
                "a secret cannot be written in this file, whose text goes into the audit log",
                "write { env = \"NAME\" } or { file = \"path\" }",
            ))
        })
    }
}
