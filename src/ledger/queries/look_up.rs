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

    pub async fn open_codes(&self) -> Result<codes::OpenCodes> {
        self.read_apart(|tx| tx.get(codes::open())).await
    }

    /// The calls that the provider has answered with this id, in any letter case.
    pub async fn with_provider_id(&self, id: &str) -> Result<Vec<Intent>> {
        let clause = "provider_id IN (?1, UPPER(?1), LOWER(?1)) ORDER BY seq LIMIT 16";
        let query = intents::abridged(clause, params![id]);
        self.fetch(|_| query).await
    }

    /// Those of the latest calls that a person decided on whose sale could not be read then.
    pub async fn lacking_their_sale(&self) -> Result<Vec<Intent>> {
        let clause = "customer IS NULL AND seq IN (
            SELECT seq FROM intents WHERE waited IS NOT NULL ORDER BY seq DESC LIMIT 200)";
        let mut found = self.fetch(|_| intents::abridged(clause, &[])).await?;
        found.retain(Intent::lacks_its_sale);
        Ok(found)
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
