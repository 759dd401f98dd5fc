//! The manual's commands run, and its links lead somewhere. `defaults.rs` loads its configurations.

use std::{fs, path::PathBuf};

use regex::Regex;

use crate::{evidence::with_keys, support::*};

/// These keep running, or need a machine or a record of their own. Each has its own tests, so here
/// only their options are tried.
const ONLY_PARSED: [&str; 9] = [
    "serve",
    "connect",
    "go-live",
    "init",
    "selftest",
    "simulate",
    "--acknowledge",
    "ID ID ID",
    "migrate-store",
];

fn pages() -> Vec<(PathBuf, String)> {
    let root = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    let folders = fs::read_dir(root.join("docs")).unwrap().map(|folder| folder.unwrap().path());
    let files = folders.chain([root]).flat_map(fs::read_dir).flatten().map(|it| it.unwrap().path());
    let pages = files.filter(|file| file.extension().is_some_and(|it| it == "md"));
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

/// The `countersign` lines of a page's shell blocks, without comments and without what is optional.
fn commands(page: &str) -> Vec<String> {
    let blocks = Regex::new(r"(?s)```sh\n(.*?)```").unwrap();
    let extra = Regex::new(r" +#.*| \[[^\[\]]*(\[[^\]]*\])?\]").unwrap();
    let blocks = blocks.captures_iter(page).map(|block| block[1].replace("\\\n", ""));
    let lines = blocks.flat_map(|block| Vec::from_iter(block.lines().map(str::to_owned)));
    let lines = lines.filter_map(|line| {
        let words = line.strip_prefix("countersign-admin ").or(line.strip_prefix("countersign "))?;
        Some(extra.replace_all(words, "").into_owned())
    });
    lines.collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        words.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target = if found[1].is_empty() {
                path.clone()
            } else {
                path.with_file_name("").join(&found[1])
            };
            let has_heading = found.get(2).is_none_or(|wanted| {
                let text = fs::read_to_string(&target).unwrap_or_default();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            });
            broken.extend(
                (!target.exists() || !has_heading).then(|| format!("{path:?} {}", &found[0])),
            );
        }
    }
    assert_eq!(broken, [""; 0]);
}

/// Runs one page's commands in their order, in a shop that has traded.
async fn run_page(commands: &[String]) {
    let shop = Shop::with("").await;
    let key = with_keys(&shop, "", &format!("{BANDS}{NO_LIMITS}")).await;
    let agent = shop.agent().await;
    let paid = agent.refund(LAMP, "5.00").await.is("confirmed").id;
    shop.write("approvers.txt", format!("lead sha256:{}", "0".repeat(64)));
    shop.write("LINE", shop.run(&["checkpoint"]).await.ok().out);
    shop.write("export.jsonl", shop.run(&["log", "--json"]).await.ok().out);
    shop.write("refund.html", shop.run(&["evidence", &paid, "--html"]).await.ok().out);
    let code_word = Regex::new(r"--code \S+").unwrap();
    let id_word = Regex::new(r"\bID\b").unwrap();
    for command in commands {
        let mut line = command
            .replace("ed25519:…", &key)
            .replace(" KEY", &format!(" {key}"))
            .replace("~/", "");
        let is_only_parsed = ONLY_PARSED.iter().any(|word| command.contains(word));
        let mut id = paid.clone();
        if !is_only_parsed && (line.starts_with("approve") || line.starts_with("deny")) {
            id = agent.refund(&shop.paypal.sell("ann", "99.00 USD").await, "80.00").await.held().id;
            let code = shop.inbox.code("approval_requested", &id, 0).await;
            line = code_word.replace(&line, format!("--code {code}")).into_owned();
            line += if line.starts_with("approve") && !line.contains("--code") {
                " --code CODE"
            } else {
                ""
            };
            line = line.replace("CODE", &code);
        }
        line = id_word.replace_all(&line, &id).into_owned();
        line += if is_only_parsed { " --help" } else { "" };
        let script = format!("\"$0\" {line}");
        let ran = Ran::of(&mut shop.command_under(&["sh", "-c", &script], &[])).await;
        // A command may decline for a reason that lies in this shop, and then it says how to go on.
        let is_declined = ran.code == 1
            && DECLINED.iter().any(|(start, why)| line.starts_with(start) && ran.err.contains(why));
        assert!(ran.code == 0 || is_declined, "countersign {line}\n{}", ran.err);
    }
}

/// How a command starts, and what it says when this shop is not one that it can be done in.
const DECLINED: [(&str, &str); 5] = [
    ("keygen", "never overwritten"),
    ("resume", "one-time code"),
    ("evidence --since", "no entry lies in this period"),
    ("policy suggest", "too little history"),
    ("agent add", "has a key already"),
];

#[tokio::test]
#[ignore = "makes a shop for each page, which takes half a minute"]
async fn every_command_that_the_manual_shows_runs() {
    let all =
        Vec::from_iter(pages().iter().map(|(_, page)| commands(page)).filter(|it| !it.is_empty()));
    assert!(all.concat().len() > 60);
    for commands in all {
        run_page(&commands).await;
    }
}
