//! Gathers the figures that have a target, for the table at the end.

use std::sync::Mutex;

static ROWS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn at_most(measure: &str, target: f64, result: f64) {
    add(measure, &format!("at most {target}"), result, result <= target);
}

pub fn at_least(measure: &str, target: f64, result: f64) {
    add(measure, &format!("at least {target}"), result, result >= target);
}

pub fn print() {
    println!(
        "\n## targets\n\n| Measure | Target | Result | Met |\n|---|---|---|---|\n{}",
        ROWS.lock().unwrap().join("\n")
    );
}

fn add(measure: &str, target: &str, result: f64, is_met: bool) {
    let digits = if result < 5.0 { 2 } else { usize::from(result.fract() != 0.0) };
    ROWS.lock().unwrap().push(format!(
        "| {measure} | {target} | {result:.digits$} | {} |",
        if is_met { "yes" } else { "no" }
    ));
}
