//! The JavaScript that tests run, and its locked packages.

use std::{fs, path::Path, sync::Once};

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
