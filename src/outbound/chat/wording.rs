//! Words each kind of chat message.

use super::{
    button::Verb,
    message::{AGENTS_WORDS, ARGUMENTS, ApprovalMessage, CHECKPOINT, arguments, identity},
};
use crate::domain::{
    Environment, Intent, Notice, OutgoingNotice, Status, approval::set::outline, clipped, inert,
    needs_passkey, people_needed, sentence, visible, wording::set_card::member_line,
};

const NEWS_CHARS: usize = 340;
const BURST_LINES: usize = 8;
const CODE: &str = "One-time code (copy it first)";
const TO_APPROVE: &str = "To approve";
const RUN: &str = "To approve, run this with its one-time code";

impl ApprovalMessage {
    /// What a person needs comes first. The exact call is below the buttons.
    pub fn asking(outgoing: &OutgoingNotice, intent: &Intent, has_buttons: bool) -> Self {
        let mut message = Self::titled(intent, "").calling(outgoing);
        message.add_case(intent);
        if needs_passkey(&intent.findings) {
            message.add(TO_APPROVE, how_to_sign(outgoing));
            let verbs = [Verb::Deny, Verb::Suspect].into_iter().filter(|_| has_buttons);
            message.offer(verbs, intent.id.as_str(), &outgoing.card);
        } else if has_buttons {
            message.add(CODE, outgoing.code.as_ref().map(|code| code.reveal()));
            let can_lower = intent.request.can_state_amount && intent.request.amount.is_some();
            let verbs = [Verb::Approve, Verb::Lower, Verb::Deny, Verb::Suspect].into_iter();
            message.offer(
                verbs.filter(|it| can_lower || *it != Verb::Lower),
                intent.id.as_str(),
                &outgoing.card,
            );
        } else if people_needed(&intent.findings) > 1 {
            message.add(
                TO_APPROVE,
                "Use the bot's card or the console: a terminal cannot be one of two.".to_owned(),
            );
            message.add(CODE, outgoing.code.as_ref().map(|code| code.reveal()));
        } else {
            message.add(RUN, outgoing.command());
        }
        message.add_call(intent);
        message
    }

    /// Replaces a request that is no longer open, so it has no buttons and no code.
    pub fn following(intent: &Intent) -> Self {
        if intent.status() == Status::AwaitingApproval {
            let mut message = Self::titled(intent, "Replaced: ");
            message.add("Status", "This card is out of date. Decide on the newer one.".to_owned());
            message.add("Id and hash", identity(intent));
            return message;
        }
        let status = intent.status().as_str().to_uppercase().replace('_', " ");
        let mut message = Self::titled(intent, &format!("{status}: "));
        let approved = intent.approved_by().map(|names| format!("Approved by {names}."));
        let lines = [approved, intent.lowering(), Some(intent.standing())];
        message.add("Status", Vec::from_iter(lines.into_iter().flatten()).join(" "));
        let again = (intent.status() == Status::Expired)
            .then(|| format!("countersign ask-again {}", intent.id));
        message.add("To have it asked again", again);
        let is_told_above = intent.status() == Status::Failed && intent.ended_by.is_none();
        message.add("Note", intent.note.as_deref().filter(|_| !is_told_above).map(visible));
        let facts = intent.request.facts.iter().flat_map(|facts| facts.lines(intent.changed_at));
        message.add("What the provider said before", Vec::from_iter(facts).join("\n"));
        message.add_call(intent);
        message.without_overflow()
    }

    pub fn unknown(outgoing: &OutgoingNotice, intent: &Intent) -> Self {
        let mut message = Self::titled(intent, "ALERT: ").calling(outgoing);
        message.add("The outcome is unknown", intent.doubts().join("\n"));
        message.add(CODE, outgoing.code.as_ref().map(|code| code.reveal()));
        let verbs = [Verb::Paid, Verb::Unpaid].into_iter();
        let takes_code = |verb: &Verb| *verb == Verb::Paid || !needs_passkey(&intent.findings);
        message.offer(verbs.filter(takes_code), intent.id.as_str(), &outgoing.card);
        message.add("Id and hash", identity(intent));
        Self { link: outgoing.link.clone(), ..message.without_overflow() }
    }

    /// Lists every member, since one code approves them all.
    pub fn set(outgoing: &OutgoingNotice, key: &str, has_buttons: bool) -> Self {
        let Some(set) = &outgoing.set else {
            let mut message = Self::about_many("DECIDED: ", &outgoing.members);
            let status = match outgoing.members.iter().find_map(Intent::approvers) {
                Some(names) => format!(
                    "Approved by {names}, who is told which ran. Any that need another yes are asked for again."
                ),
                None => "None of these can be approved as a set any more.".to_owned(),
            };
            message.add("Status", status);
            return message;
        };
        let mut message = Self::about_many("Approve ", &set.members).calling(outgoing);
        message.add_list("Why they are held", set.shared_lines.iter().cloned());
        message.add_list("Read these first", set.warning_lines.iter().cloned());
        if set.members.iter().any(|member| needs_passkey(&member.findings)) {
            message.add("To approve them all", how_to_sign(outgoing));
        }
        let label =
            if has_buttons { CODE } else { "One-time code, for the command that asked for it" };
        message.add(label, outgoing.code.as_ref().map(|code| code.reveal()));
        let is_offered = |verb: &Verb| has_buttons && (verb.is_denial() || outgoing.code.is_some());
        message.offer(
            [Verb::ApproveSet, Verb::DenySet].into_iter().filter(is_offered),
            key,
            &outgoing.card,
        );
        let left_out = set.left_out_line().map(|line| clipped(&line, NEWS_CHARS));
        message.add(&format!("Left out: {}", set.left_out.len()), left_out);
        let label =
            if set.warning_lines.is_empty() { "Every call in the set" } else { "The other calls" };
        message.add_list(label, set.plain_lines.iter().cloned());
        message
    }

    pub fn burst(outgoing: &OutgoingNotice, key: &str) -> Self {
        let members = &outgoing.members;
        let Some(first) = members.first() else {
            return Self {
                title: "Every call of this burst has been decided".to_owned(),
                ..Self::default()
            };
        };
        let mut message = Self::about_many("Waiting: ", members).calling(outgoing);
        message.add(&format!("From {}, and held like this", first.request.agent), first.why());
        let latest = members.iter().rev().take(BURST_LINES).map(member_line);
        message.add("The latest of them", Vec::from_iter(latest).join("\n"));
        message.add(
            "To decide on one alone",
            "Use the approve command with its id, and it gets a card of its own.".to_owned(),
        );
        message.offer([Verb::Review], key, "0");
        message.without_overflow()
    }

    pub fn expired(outgoing: &OutgoingNotice, intent: &Intent) -> Self {
        let mut message = Self::titled(intent, "Expired: ").calling(outgoing);
        let text = "Its time ran out, and nothing was paid. If the customer is still waiting for it, \
            have it asked again. That brings a new card, and pays nothing by itself.";
        message.add("What happened", text.to_owned());
        message.offer([Verb::AskAgain], intent.id.as_str(), "0");
        message.add("Id and hash", identity(intent));
        message
    }

    pub fn checkpoint(text: &str) -> Self {
        let mut message = Self { title: "Audit checkpoint".to_owned(), ..Self::default() };
        message.add(CHECKPOINT, text.to_owned());
        message
    }

    /// Announces an alert, a reminder, or a code that is not for an approval.
    pub fn announcing(outgoing: &OutgoingNotice) -> Self {
        let intent = outgoing.intent.as_ref();
        let request = outgoing.notice.request().unwrap_or_default();
        let (prefix, text) = match &outgoing.notice {
            Notice::Alert { text } => ("ALERT: ", text.as_str()),
            Notice::News { text } => ("News: ", text.as_str()),
            Notice::Briefing { text, .. } => ("Waiting for you: ", text.as_str()),
            Notice::Digest { text } => ("Daily digest: ", text.as_str()),
            Notice::Resumption { .. } => ("Lift the halt? ", request.as_str()),
            Notice::BreakerClearing { .. } => ("Clear the breaker? ", request.as_str()),
            Notice::Resolution => (
                "Declare its outcome? ",
                "Someone wants to say what became of this. If it is wrongly declared failed, it could be paid twice.",
            ),
            _ if intent.is_some_and(|intent| !intent.approvals.is_empty()) => {
                ("Still waiting: ", "One person has approved this, and it needs a second.")
            }
            _ => ("Still waiting: ", "Nobody has decided on this yet."),
        };
        let untitled = || Self { title: format!("{prefix}Countersign"), ..Self::default() };
        let mut message = intent.map_or_else(untitled, |intent| Self::titled(intent, prefix));
        // The core marks a command as a terminal would, and a backtick cannot be shown here.
        let text = text.replace('`', "\"");
        let lines = text.split('\n').map(|it| visible(&clipped(it, 2 * NEWS_CHARS)));
        message.add_list("What happened", lines.take(40));
        message.add("Target", intent.and_then(|intent| intent.request.target.clone()));
        message.add("Id and hash", intent.map(identity));
        message.add("If you agree, run or pass on this command", outgoing.command());
        let mentions = if matches!(outgoing.notice, Notice::News { .. }) {
            Vec::new()
        } else {
            outgoing.mentions.clone()
        };
        Self { mentions, ..message.calling(outgoing).without_overflow() }
    }

    pub fn test() -> Self {
        let mut message = Self { title: "Countersign can post here".to_owned(), ..Self::default() };
        message.add(
            "What happened",
            "Someone ran countersign check. There is nothing to decide.".to_owned(),
        );
        message.overflow = Some("Long arguments arrive in a file like this one.".to_owned());
        message
    }

    /// Repeats the call in a few lines, because a dialog hides the message behind it.
    pub fn restating(intent: &Intent) -> Self {
        let mut message = Self::titled(intent, "");
        let facts = intent.request.fact_lines(intent.changed_at).join("\n");
        message.add("What the provider says", Some(facts).filter(|it| !it.is_empty()));
        message.add(ARGUMENTS, arguments(intent));
        message.add("Id and hash", identity(intent));
        message.without_overflow()
    }

    pub fn restating_set(members: &[Intent]) -> Self {
        let waiting = members.iter().filter(|it| it.status() == Status::AwaitingApproval);
        Self::about_many("", &Vec::from_iter(waiting.cloned()))
    }

    /// The whole text of what an intent's card has cut short.
    pub fn in_full(intent: &Intent) -> Option<String> {
        let mut whole = Self::default();
        whole.add_case(intent);
        whole.add_call(intent);
        whole.overflow
    }

    fn titled(intent: &Intent, prefix: &str) -> Self {
        let title = format!("{prefix}{}{}", clipped(&inert(&intent.title()), 80), warning(intent));
        Self { title, amount: intent.request.amount, ..Self::default() }
    }

    fn about_many(prefix: &str, members: &[Intent]) -> Self {
        let least_real =
            members.iter().max_by_key(|it| it.request.account.environment).map_or("", warning);
        let amount = members.iter().filter_map(|it| it.request.amount).max_by_key(|it| it.minor());
        Self {
            title: format!("{prefix}{}{least_real}", clipped(&outline(members), 100)),
            amount,
            ..Self::default()
        }
    }

    fn calling(self, outgoing: &OutgoingNotice) -> Self {
        let (mentions, sign_url) = (outgoing.mentions.clone(), outgoing.sign_url.clone());
        Self { mentions, sign_url, needs_attention: true, ..self }
    }

    fn add_case(&mut self, intent: &Intent) {
        self.add_list("WHAT HAS CHANGED since you were asked", intent.changes().into_iter());
        let facts = intent.request.fact_lines(intent.changed_at).into_iter();
        self.add_list("What the provider says", facts);
        let pair = (people_needed(&intent.findings) > 1).then(|| {
            let so_far = intent.approvers().map(|names| format!("Approved by {names}."));
            format!(
                "It needs two people. {}",
                so_far.as_deref().unwrap_or("Nobody has approved yet.")
            )
        });
        let reasons = intent.reasons().into_iter().filter(|finding| !finding.is_new);
        let reasons = reasons.map(|finding| sentence(&visible(&finding.message)));
        self.add_list("Why it is held", intent.lowering().into_iter().chain(pair).chain(reasons));
    }

    fn add_call(&mut self, intent: &Intent) {
        let (request, until) =
            (&intent.request, intent.status().is_waiting().then_some(intent.expires_at));
        self.add(AGENTS_WORDS, request.reason.as_deref().map(visible));
        self.add(ARGUMENTS, arguments(intent));
        let expiry = until.map(|at| format!(". Expires {at:.0}")).unwrap_or_default();
        self.footer = Some(format!(
            "{}  From {}, through {}{expiry}",
            identity(intent),
            inert(&intent.origin()),
            request.call.upstream
        ));
    }
}

fn how_to_sign(outgoing: &OutgoingNotice) -> String {
    match outgoing.sign_url {
        Some(_) => "This takes a passkey. Open the link, read, and confirm.",
        None => "This takes a passkey, and gateway.toml lists none that works. The command countersign check says what is missing.",
    }
    .to_owned()
}

fn warning(intent: &Intent) -> &'static str {
    match intent.request.account.environment {
        Environment::Live => "",
        Environment::Sandbox => " (SANDBOX, no real money)",
        Environment::Simulator => " (SIMULATOR, no real money)",
    }
}
