//! Reads one thing by its name.

use jiff::Timestamp;

use crate::domain::{Account, Halt, Intent, IntentId, Question, Shown, Status, passkey::Passkey};
use crate::ledger::{
    handles::Queries,
    store::{Query, Result, params},
    tables::{accounts, codes, halts, intents, passkeys},
};

impl Queries {
    pub async fn intent(&self, id: &IntentId) -> Result<Option<Intent>> {
        let query = intents::with_id(id);
        self.fetch(|_| query).await
    }

    /// This is `None` unless the intent is this agent's.
    pub async fn status(&self, id: &IntentId, agent: &str) -> Result<Option<Status>> {
        let sql = "SELECT status FROM intents WHERE id = ?1 AND agent = ?2";
        let query = Query::first(sql, params![id, agent], |row| row.parse(0));
        self.fetch(|_| query).await
    }

    /// These intents, abridged and in this order. An id that names none is passed over.
    pub async fn these(&self, ids: &[IntentId]) -> Result<Vec<Intent>> {
        let query = intents::listed(ids);
        self.fetch(|_| query).await
    }

    /// What the message displayed whose buttons carry `card`, while its question is open.
    pub async fn shown_on(&self, question: &Question, card: &str) -> Result<Option<Vec<Shown>>> {
        let query = codes::of(question);
        Ok(self.fetch(|_| query).await?.shown_on(card))
    }

    pub async fn passkeys(&self) -> Result<Vec<Passkey>> {
        self.fetch(|_| passkeys::all()).await
    }

    pub async fn agent_names(&self) -> Result<Vec<String>> {
        self.fetch(|_| halts::agent_names()).await
    }

    pub async fn halts(&self) -> Result<Vec<Halt>> {
        self.fetch(|_| halts::all()).await
    }

    /// A page of the writes that count from `since` on, under an upstream's present credentials or
    /// its former ones. It comes with the place at which the next page starts, until the last.
    pub async fn counted_since(
        &self,
        upstream: &str,
        account: &Account,
        since: Timestamp,
        after: Option<IntentId>,
    ) -> Result<(Vec<Intent>, Option<IntentId>)> {
        let after = after.as_ref().map_or("", IntentId::as_str);
        let clause = "id > ?1 AND counted_at >= ?2 ORDER BY id LIMIT 256";
        let query = intents::matching(clause, params![after, since]).and(accounts::all());
        let (mut page, merchants) = self.read_apart(|tx| tx.get(query)).await?;
        let next = page.last().map(|intent| intent.id.clone());
        page.retain(|Intent { request, .. }| {
            request.account == *account
                || (request.call.upstream == upstream
                    && merchants.may_be_same(&request.account, account))
        });
        Ok((page, next))
    }
}
