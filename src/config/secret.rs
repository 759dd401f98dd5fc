//! Reads the secrets that the configuration names. Only a command that needs one reads it.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, de::Error};

use super::source::read_text;
use crate::domain::Problem;

/// A value that is written in the configuration, or read from a variable or a file.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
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
    /// People paste a secret in place of its variable's or file's name, so an error repeats only a
    /// name that plainly is one.
    pub fn read(&self, folder: &Path) -> Result<SecretString, Problem> {
        let (value, origin) = match self {
            Self::Literal(text) => return Ok(text.as_str().into()),
            Self::Env { env } => {
                let origin = if is_variable_name(env) { env } else { "that is named here" };
                (std::env::var(env).unwrap_or_default(), format!("the variable {origin}"))
            }
            Self::File { file } => {
                let origin = file_name(file).unwrap_or("the file that is named here".to_owned());
                (read_text(&folder.join(file), &origin)?, origin)
            }
        };
        match value.trim() {
            "" if matches!(self, Self::File { .. }) => {
                Err(Problem::new(format!("{origin} is empty"), "put the secret in it"))
            }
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

fn is_variable_name(name: &str) -> bool {
    let is_word = |word: &str| {
        let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
        word.len() <= 15
            && word.len() - letters.len() <= 2
            && letters.bytes().all(|it| it.is_ascii_uppercase())
    };
    name.split('_').all(is_word)
}

fn file_name(file: &Path) -> Option<String> {
    let has_extension = file.extension().is_some_and(|it| (1..=6).contains(&it.len()));
    let is_in_a_folder = file.is_absolute() && file.parent().is_some_and(Path::is_dir);
    (has_extension || is_in_a_folder).then(|| file.display().to_string())
}

type Parse<T> = dyn Fn(&str) -> Result<T, Problem> + Send + Sync;

/// A setting's value. One from a file is read again at each use, so that it can be rotated.
#[derive(Clone)]
pub struct Reloadable<T> {
    file: Option<(PathBuf, Arc<Parse<T>>)>,
    /// The last good value, and whether the file has been unusable since.
    last: Arc<Mutex<(T, bool)>>,
}

impl<T: Clone> Reloadable<T> {
    pub fn fixed(value: T) -> Self {
        Self { file: None, last: Arc::new(Mutex::new((value, false))) }
    }

    pub fn read(
        setting: &Setting,
        folder: &Path,
        parse: impl Fn(&str) -> Result<T, Problem> + Send + Sync + 'static,
    ) -> Result<Self, Problem> {
        let first = Self::fixed(parse(setting.read(folder)?.expose_secret())?);
        match setting {
            // A pipe can be read only once.
            Setting::File { file } if folder.join(file).is_file() => {
                Ok(Self { file: Some((folder.join(file), Arc::new(parse))), ..first })
            }
            _ => Ok(first),
        }
    }

    /// A file that is missing or half written, as in the middle of a rotation, changes nothing.
    pub fn get(&self) -> T {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((file, parse)) = &self.file {
            let text = Setting::File { file: file.clone() }.read(Path::new(""));
            match text.and_then(|text| parse(text.expose_secret())) {
                Ok(value) => *last = (value, false),
                Err(problem) if !std::mem::replace(&mut last.1, true) => {
                    tracing::error!(
                        "the secret in {} cannot be used, so the old one stays: {}",
                        file.display(),
                        problem.cause
                    );
                }
                Err(_) => {}
            }
        }
        last.0.clone()
    }
}

/// A setting that must come from a variable or a file, since `gateway.toml` gets copied and shared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret(pub Setting);

impl JsonSchema for Secret {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "object", "allOf": [generator.subschema_for::<Setting>()]})
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Setting::deserialize(from).ok().filter(Setting::is_secret).map(Self).ok_or_else(|| {
            D::Error::custom(Problem::new(
                "a secret cannot be written in this file, which gets copied and shared",
                "write { env = \"NAME\" } or { file = \"path\" }",
            ))
        })
    }
}
