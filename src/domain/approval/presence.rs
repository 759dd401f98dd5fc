//! Which approvers are there. One who is away is not called, and one who arrives is told what waits.

use jiff::Timestamp;

use super::{
    objection::{Objection, Ruling},
    person::{Actor, Presence},
    vouch::demand_approver,
};
use crate::domain::{
    audit::{Draft, Event},
    decide::{Command, decider::Decider, effect::Effect, need::Decided, selection::Selection},
    notices::{Notice, announce},
    payment::intent::Intent,
    policy::{Approver, NotAllowed},
    values::{calendar::Zone, parse::Period, problem::Problem},
};

const LONGEST_ABSENCE: Period = Period::hours(365 * 24);
const LISTED: usize = 10;

pub fn those_away(decider: &Decider) -> Decided<Vec<String>> {
    let away = decider.snapshot.presences()?.iter().filter(|it| it.is_away(decider.now));
    Ok(away.map(|presence| presence.name.clone()).collect())
}

/// An approver says that they are away. `until` is what they have typed, if anything.
pub struct GoAway {
    pub by: Actor,
    pub until: Option<String>,
}

impl Command for GoAway {
    type Answer = Ruling<String>;

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        let policy = decider.policy;
        let name = match own_name(decider, &self.by) {
            Ok(name) => name,
            Err(objection) => return Ok(Err(objection)),
        };
        let until = match self
            .until
            .as_deref()
            .map(|it| end_of_absence(it, &policy.time_zone, decider.now))
        {
            Some(Err(problem)) => return Ok(Err(Objection::Answered(problem.one_line()))),
            Some(Ok(until)) => Some(until),
            None => None,
        };
        let mut away = those_away(decider)?;
        away.push(name.clone());
        let away_until = Some(until.unwrap_or(LONGEST_ABSENCE.after(decider.now)));
        decider.push(Effect::SavePresence(Presence { name: name.clone(), away_until }));
        decider.record_act(&self.by, None, Event::Away, Draft::of("away_until", until));
        let end =
            until.map_or("they say that they are back".to_owned(), |at| policy.time_zone.show(at));
        let text =
            format!("{name} is away until {end}, and is called only if nobody else can decide.");
        announce::news(decider, &text);
        let present = Vec::from_iter(policy.approvers.iter().filter(|it| !away.contains(&it.name)));
        brief(decider, &present, &format!("{name} is away."))?;
        Ok(Ok(text))
    }
}

pub struct ComeBack(pub Actor);

impl Command for ComeBack {
    type Answer = Ruling<String>;

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        let name = match own_name(decider, &self.0) {
            Ok(name) => name,
            Err(objection) => return Ok(Err(objection)),
        };
        if !those_away(decider)?.contains(&name) {
            return Ok(Err(Objection::Answered("you were not away".to_owned())));
        }
        decider.push(Effect::SavePresence(Presence { name: name.clone(), away_until: None }));
        decider.record_act(&self.0, None, Event::Back, Draft::default());
        let text = format!("{name} is back.");
        let approver = Vec::from_iter(decider.policy.approvers.iter().filter(|it| it.name == name));
        brief(decider, &approver, &text)?;
        Ok(Ok(text))
    }
}

/// Tells the approvers who are new in the policy what waits. One who has left it is forgotten.
pub struct GreetApprovers;

impl Command for GreetApprovers {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let (known, listed) = (decider.snapshot.presences()?, &decider.policy.approvers);
        for gone in known.iter().filter(|known| listed.iter().all(|it| it.name != known.name)) {
            decider.push(Effect::ForgetPresence(gone.name.clone()));
        }
        let new = Vec::from_iter(
            listed.iter().filter(|it| known.iter().all(|known| known.name != it.name)),
        );
        for approver in &new {
            decider.push(Effect::SavePresence(Presence {
                name: approver.name.clone(),
                away_until: None,
            }));
        }
        brief(decider, &new, "You are now an approver.")
    }
}

/// Someone at a terminal has no name among the approvers.
fn own_name(decider: &mut Decider, by: &Actor) -> Ruling<String> {
    demand_approver(decider, by, None)?;
    let person = decider.policy.person(by);
    if person.verified { Ok(person.name) } else { Err(NotAllowed::Stranger.into()) }
}

fn end_of_absence(typed: &str, zone: &Zone, now: Timestamp) -> Result<Timestamp, Problem> {
    let typed = typed.trim();
    let word =
        typed.split_once(' ').filter(|(word, _)| ["until", "for"].contains(&&*word.to_lowercase()));
    let typed = word.map_or(typed, |(_, rest)| rest);
    let length = typed.parse::<Period>().map(|length| length.after(now));
    let until = length.or_else(|_| zone.moment(typed))?;
    if until <= now || LONGEST_ABSENCE.after(now) < until {
        let fix = "give the day on which you are back, or a length such as 3d";
        return Err(Problem::new("that is not a time within the next year", fix));
    }
    Ok(until)
}

/// Calls those of these approvers who can decide on something that waits, and lists it.
fn brief(decider: &mut Decider, approvers: &[&Approver], occasion: &str) -> Decided<()> {
    if approvers.is_empty() {
        return Ok(());
    }
    let mut waiting = decider.select(&Selection::Waiting)?;
    waiting.retain(|intent| approvers.iter().any(|approver| approver.reach_for(intent).is_some()));
    if waiting.is_empty() {
        return Ok(());
    }
    let is_needed = |it: &&&Approver| waiting.iter().any(|intent| it.reach_for(intent).is_some());
    let approvers = approvers.iter().filter(is_needed).map(|it| it.name.clone()).collect();
    let line = |intent: &Intent| format!("{}  {}", intent.id, intent.request.headline());
    let mut lines = vec![format!("{occasion} Calls that you can decide on: {}.", waiting.len())];
    lines.extend(waiting.iter().take(LISTED).map(|intent| line(intent)));
    lines
        .push("The approve command with an id brings its card, and pending lists them.".to_owned());
    announce::to_bots(decider, None, &Notice::Briefing { approvers, text: lines.join("\n") });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absence_ends_when_its_words_say() {
        let now = "2026-12-31T12:00:00Z".parse().unwrap();
        let cases = [
            ("3d", Some("2027-01-03T12:00:00Z")),
            (" For 2 days ", Some("2027-01-02T12:00:00Z")),
            ("until 2027-01-04", Some("2027-01-04T00:00:00Z")),
            ("4 Jan 2027", Some("2027-01-04T00:00:00Z")),
            ("2026-12-30", None),
            ("2029-01-01", None),
            ("soon", None),
        ];
        for (typed, expected) in cases {
            let until = end_of_absence(typed, &Zone::default(), now).ok();
            assert_eq!(until.map(|at| at.to_string()).as_deref(), expected, "{typed}");
        }
    }
}
