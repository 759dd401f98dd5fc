//! `policy suggest` prints rules and budgets that fit the shop's past refunds.

use std::{io::Write, path::PathBuf};

use anyhow::{Context as _, ensure};
use jiff::Timestamp;

use crate::domain::{
    Intent, Money, Outcome, Span,
    books::Item,
    call::PaymentKind,
    policy::suggest::{Choice, FEWEST_DAYS, FEWEST_REFUNDS, Stance, Suggestion, suggest},
};
use crate::inbound::cli::{
    Context,
    arguments::Moment,
    terminal::{json_line, say, warn},
};
use crate::outbound::plans::Plan;

#[derive(clap::Args)]
pub struct Suggest {
    /// Look at refunds from this time on: 2026-12-01, or 90d for so long ago
    #[arg(long, value_name = "TIME", default_value = "90d")]
    since: Moment,
    /// Which choice to write out as rules: cautious, balanced or trusting
    #[arg(long, default_value = "balanced")]
    choice: Stance,
    /// Write the rules to this new file, and not to the screen
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print the figures as JSON
    #[arg(long, conflicts_with = "output")]
    json: bool,
}

impl Suggest {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = (context.load()?, context.ledger_to_read().await?);
        let since = self.since.on(&config.policy.time_zone)?;
        let (span, mut past, mut tool) =
            (Span { since, ..Span::ALWAYS }, Vec::new(), "create_refund".to_owned());
        let mut note = |it: &Intent| {
            if let Some((paid, amount)) = it
                .paid_in(span)
                .zip(it.request.amount)
                .filter(|_| it.payment_kind() == PaymentKind::Refund)
            {
                past.push((paid.at, amount));
                tool.clone_from(it.request.operation.as_ref().unwrap_or(&it.request.call.tool));
            }
        };
        ledger
            .queries
            .books(span, None, |item| {
                if let Item::Intent(intent) = item {
                    note(intent)
                }
            })
            .await?;
        let (mut source, mut fitted) = ("the ledger", suggest(past));
        let plans = if fitted.0.is_empty() {
            Plan::all(&config, &context.toolchain, &ledger)?
        } else {
            Vec::new()
        };
        let mut listed = None;
        for (_, provider) in
            plans.iter().filter_map(Plan::provider).filter(|(it, _)| it.profile.knows(&tool))
        {
            let statement = provider.statement(since, Timestamp::now()).await;
            let statement = statement.context(
                "the ledger has too little history, and the provider's could not be had",
            )?;
            let refunds = statement.into_iter().flat_map(|it| it.refunds);
            let paid = refunds.filter(|it| it.outcome != Outcome::Failed);
            listed.get_or_insert_with(Vec::new).extend(paid.map(|it| (it.at, it.amount)));
        }
        if let Some(listed) = listed {
            (source, fitted) = ("the provider's records", suggest(listed));
        }
        let (suggestions, too_few) = fitted;
        let seen = if too_few.is_empty() { "no refunds".to_owned() } else { too_few.join(", ") };
        let lack = format!(
            "there is too little history in {source}: {seen}. A currency needs {FEWEST_REFUNDS} refunds over {FEWEST_DAYS} days"
        );
        ensure!(
            !suggestions.is_empty(),
            "{lack}. Try an earlier --since, or start from a recipe in the manual."
        );
        if !too_few.is_empty() {
            warn(&format!("warning: {lack}. These rules refuse such a currency until you add it."));
        }
        let rules = as_toml(&suggestions, self.choice, &tool, source);
        match &self.output {
            Some(path) => {
                let written = std::fs::File::create_new(path)
                    .and_then(|mut file| file.write_all(rules.as_bytes()));
                written.with_context(|| format!("cannot write a new file {}", path.display()))?
            }
            None if self.json => say!("{}", json_line(&suggestions)),
            None => say!("{rules}"),
        }
        Ok(())
    }
}

fn as_toml(suggestions: &[Suggestion], stance: Stance, tool: &str, source: &str) -> String {
    let mut table = String::new();
    for Suggestion { refunds, days, choices, .. } in suggestions {
        table += &format!(
            "#\n# {refunds} refunds in {days} days\n# choice        passes up to   unattended   holds a day   most a hijacked agent takes in a day\n"
        );
        for Choice { stance, allow_up_to, unattended_a_day, percent_unattended, holds } in choices {
            let (tenths, band) = (holds * 10 / *days as usize, allow_up_to.to_string());
            table += &format!(
                "# {stance:10} {band:>15} {percent_unattended:>11}% {:>11}.{}   {unattended_a_day}\n",
                tenths / 10,
                tenths % 10
            );
        }
    }
    let list = |pick: &dyn Fn(&Suggestion, &Choice) -> Money| {
        serde_json::json!(Vec::from_iter(
            suggestions.iter().map(|it| pick(it, &it.choices[stance as usize]))
        ))
    };
    let (band, cap) = (list(&|_, it| it.allow_up_to), list(&|it, _| it.refuse_above));
    let (unattended, most) = (list(&|_, it| it.unattended_a_day), list(&|it, _| it.most_a_day));
    let tool = serde_json::json!(tool);
    format!(
        "# Fitted to {source}. These are the {stance} rules; --choice picks another.\n\
         # They replace the band and the daily budgets in gateway.toml. Any other rule adds to the holds.\n{table}\n\
         [[rules]]\ntool = {tool}\nallow_up_to = {band}\nrefuse_above = {cap}   # about twice the largest refund so far\n\n\
         [[budgets]]\ntool = {tool}\ncounts = \"unattended\"\nwindow = \"24h\"\namount = {unattended}   # all but the busiest days fit in this\nover = \"ask\"\n\n\
         [[budgets]]\ntool = {tool}\nwindow = \"24h\"\namount = {most}   # about twice the busiest day so far\nover = \"refuse\"\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Source};
    use crate::domain::{Inspection, Period, Step, Verdict, payment::intent::tests::refund};
    use crate::ledger::{ScratchDecision, ScratchLedger};

    fn month(seed: u64) -> Vec<(Timestamp, Money)> {
        let (mut random, mut at) = (fastrand::Rng::with_seed(seed), Timestamp::UNIX_EPOCH);
        let next = |_| {
            at = Period::seconds(random.u64(1..8640)).after(at);
            (at, format!("{} USD", random.u32(2..30) * random.u32(1..12)).parse().unwrap())
        };
        (0..600).map(next).collect()
    }

    #[test]
    fn rules_fitted_on_one_month_hold_about_as_many_calls_in_the_next() {
        let (suggestions, _) = suggest(month(1));
        for choice in &suggestions[0].choices {
            let text = format!(
                "[upstreams.paypal]\nprofile = \"paypal\"\n{}",
                as_toml(&suggestions, choice.stance, "create_refund", "")
            );
            let config = Config::from_source(Source { path: "gateway.toml".into(), text }).unwrap();
            let (mut scratch, mut holds) = (ScratchLedger::new(&config.policy).unwrap(), 0_usize);
            for (n, (at, amount)) in month(2).into_iter().enumerate() {
                let mut request = refund(&n.to_string(), None);
                (request.amount, request.target) = (Some(amount), Some(n.to_string()));
                let arrived = scratch
                    .arrive(
                        Inspection { request, findings: Vec::new() },
                        None,
                        Outcome::Confirmed,
                        at,
                    )
                    .unwrap();
                let ScratchDecision::Decided(decision, Some(id)) = arrived else {
                    panic!("call {n} has no intent")
                };
                assert_ne!(decision.verdict, Verdict::Refuse);
                holds += usize::from(decision.verdict == Verdict::Ask);
                scratch.decide(&id, Step::Approve, Outcome::Confirmed, at).unwrap();
            }
            assert!(holds.abs_diff(choice.holds) <= 30, "{holds} of 600 against {choice:?}");
        }
        assert!(suggest(month(1)[..29].to_vec()).0.is_empty());
    }
}
