//! Remembers, for each call that an agent could send again, which intent last took a provider key.

use crate::domain::{Intent, ProviderKey};
use crate::ledger::{
    Result,
    store::{Tx, params},
};

impl Tx<'_> {
    /// Gives an intent that is about to be claimed its key, and returns the key's text.
    pub fn take_provider_key(&mut self, intent: &mut Intent) -> Result<String> {
        let family = ProviderKey::family_of(&intent.request);
        let latest = self.last_to_take_a_key(&family)?;
        let key = ProviderKey::for_claim(intent, latest.as_ref());
        // A postponed call goes on with its own key, although the family may have moved past it.
        if latest.and_then(|it| it.provider_key).is_none_or(|it| it.generation <= key.generation) {
            let sql = "INSERT INTO provider_keys (family, intent) VALUES (?1, ?2)
                ON CONFLICT (family) DO UPDATE SET intent = ?2";
            self.about(&[Some(&family)], |tx| tx.execute(sql, params![&family, &intent.id]))?;
        }
        Ok(intent.provider_key.insert(key).text.clone())
    }

    pub fn last_to_take_a_key(&mut self, family: &str) -> Result<Option<Intent>> {
        let sql = "SELECT intent FROM provider_keys WHERE family = ?1";
        let row = self.about(&[Some(family)], |tx| tx.query_one(sql, params![family]))?;
        row.map_or(Ok(None), |row| self.intent(&row.parse(0)?))
    }

    pub fn with_provider_id(&mut self, id: Option<&str>) -> Result<Vec<Intent>> {
        let Some(id) = id else { return Ok(Vec::new()) };
        self.about(&[Some(id)], |tx| tx.intents_where("provider_id = ?1 LIMIT 16", params![id]))
    }
}
