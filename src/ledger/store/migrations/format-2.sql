-- From format 1 to format 2.

-- A process of format 1 that is still running reads `retired`, and stops writing when it is set.
ALTER TABLE head ADD COLUMN closed_because TEXT;
UPDATE head SET closed_because = retired,
    retired = 'a newer Countersign has upgraded it to format 2; upgrade this one too';

-- This copies `Intent::relevant_at`, by which later calls find an intent.
ALTER TABLE intents RENAME COLUMN declared_failed TO relevant_at;
UPDATE intents SET relevant_at = CASE
    WHEN status IN ('refused', 'expired', 'cancelled') THEN 0
    WHEN status = 'failed' AND provider_id IS NULL THEN 0
    WHEN status IN ('confirmed', 'denied', 'failed') THEN changed_at
    ELSE 9223372036854775807 END;

-- Every intent that an agent's idempotency key has named.
CREATE TABLE intent_keys (agent TEXT NOT NULL, name TEXT NOT NULL, intent TEXT NOT NULL, PRIMARY KEY (agent, name, intent)) /* WITHOUT ROWID */;
INSERT INTO intent_keys SELECT agent, name, intent FROM idempotency_keys;
DROP TABLE idempotency_keys;

-- Each account that has been used, with an empty merchant, and each merchant seen under it.
CREATE TABLE accounts (
    environment TEXT NOT NULL,
    account TEXT NOT NULL,
    merchant TEXT NOT NULL,
    PRIMARY KEY (environment, account, merchant)
);
INSERT INTO accounts SELECT DISTINCT environment, account, '' FROM intents;

-- Every agent that has had a key or a gateway, so that a halt can tell a mistyped name.
CREATE TABLE agent_names (name TEXT PRIMARY KEY);
INSERT INTO agent_names SELECT agent FROM intents UNION SELECT name FROM agents;

-- This orders the codes of one decision, of which only the latest few are kept.
ALTER TABLE codes ADD COLUMN number BIGINT NOT NULL DEFAULT 0;

-- `wait` is how far ahead `due_at` was put, which shows when the clock has since gone back.
ALTER TABLE outbox ADD COLUMN wait BIGINT NOT NULL DEFAULT 0;
ALTER TABLE outbox ADD COLUMN failing_since BIGINT;

-- Each gateway's own parts and their health, as JSON, and when it last wrote them.
ALTER TABLE processes RENAME COLUMN faults TO parts;
ALTER TABLE processes ADD COLUMN seen_at BIGINT NOT NULL DEFAULT 0;
UPDATE processes SET parts = '[]';

-- The parts whose fault has been announced, and whose return has not.
CREATE TABLE outages (part TEXT PRIMARY KEY);

-- Writing this shows whether the disk has room.
CREATE TABLE probe (padding TEXT NOT NULL);

-- Each agent's allowance for calls of which nothing comes, and those that are not in the chain yet.
CREATE TABLE floods (agent TEXT PRIMARY KEY, record TEXT NOT NULL, has_summary BIGINT NOT NULL);

-- What lists read in place of a long `record`.
ALTER TABLE intents ADD COLUMN abridged TEXT;

-- The customer whose conversation it came from, until it is pruned.
ALTER TABLE intents ADD COLUMN bound_to TEXT;

-- The sets for which a code was asked, each as it was shown.
CREATE TABLE batches (name TEXT PRIMARY KEY, record TEXT NOT NULL, is_open BIGINT NOT NULL, at BIGINT NOT NULL);

-- The terms by which `find` and `first_time` reach an intent. `field` is a `terms::Field`.
CREATE TABLE terms (field BIGINT NOT NULL, term TEXT NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (field, term, seq)) /* WITHOUT ROWID */;

-- Keys that expire. An agent can have many, and all of them share its rules, budgets and limits.
CREATE TABLE short_keys (digest TEXT PRIMARY KEY, name TEXT NOT NULL, customer TEXT, added_at BIGINT NOT NULL, expires_at BIGINT NOT NULL);
CREATE INDEX short_keys_by_expiry ON short_keys (expires_at);

-- An approver's consent that an OAuth client act as an agent. It lasts while it is refreshed.
CREATE TABLE grants (id TEXT PRIMARY KEY, name TEXT NOT NULL, client TEXT NOT NULL, added_at BIGINT NOT NULL, expires_at BIGINT NOT NULL);
-- The codes and tokens of each grant. A spent one is kept, since its return shows a theft.
CREATE TABLE grant_secrets (digest TEXT PRIMARY KEY, grant_id TEXT NOT NULL, made_at BIGINT NOT NULL, expires_at BIGINT NOT NULL, spent_at BIGINT);
CREATE INDEX grant_secrets_by_grant ON grant_secrets (grant_id, made_at);

-- The days whose digest has been queued, such as 2026-12-01.
CREATE TABLE digests (day TEXT PRIMARY KEY);

UPDATE schema_version SET version = 2;
