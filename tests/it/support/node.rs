//! The JavaScript that tests run, and its locked packages.

use std::{fs, path::Path, process::Stdio, sync::Once};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn script(name: &str) -> String {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let root = Path::new(ROOT);
        let (lock, stamp) = (
            fs::read(root.join("package-lock.json")).unwrap(),
            root.join("node_modules/.installed"),
        );
        let guard = fs::File::open(root.join("package.json")).unwrap();
        guard.lock().unwrap();
        if fs::read(&stamp).ok().as_ref() != Some(&lock) {
            let mut npm = std::process::Command::new("npm");
            let installed = npm
                .args(["ci", "--ignore-scripts"])
                .current_dir(root)
                .output()
                .expect("npm is installed");
            assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
            fs::write(stamp, lock).unwrap();
        }
    });
    format!("{ROOT}/tests/node/{name}")
}

pub fn node(name: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new("node");
    command.arg(script(name)).kill_on_drop(true);
    command
}

pub fn python_program() -> String {
    std::env::var("SDK_PYTHON")
        .expect("SDK_PYTHON names a Python with tests/python/requirements.txt")
}

pub fn python(name: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(python_program());
    command.arg(format!("{ROOT}/tests/python/{name}")).kill_on_drop(true);
    command
}

/// Runs a script to its good end, and answers each line that it prints.
pub async fn converse(
    script: &mut tokio::process::Command,
    mut answer: impl AsyncFnMut(&[&str]) -> String,
) {
    let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
    while let Some(line) = lines.next_line().await.unwrap() {
        let reply = answer(&Vec::from_iter(line.split(' '))).await.replace('\n', " ") + "\n";
        script.stdin.as_mut().unwrap().write_all(reply.as_bytes()).await.unwrap();
    }
    assert!(script.wait().await.unwrap().success());
}

/// For the packages that need Node 22.
pub fn node22(name: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(
        std::env::var("NODE22").expect("NODE22 names Node 22 or later"),
    );
    command.arg(script(name)).kill_on_drop(true);
    command
}
