-- From format 2 to format 3.

-- A process of format 2 that is still running reads `closed_because`, and stops writing when it is set.
ALTER TABLE head ADD COLUMN read_only_because TEXT;
UPDATE head SET read_only_because = closed_because,
    closed_because = 'a newer Countersign has upgraded it to format 3; upgrade this one too';

-- For each `ProviderKey::family_of`, the intent that last took one of its keys.
CREATE TABLE provider_keys (family TEXT PRIMARY KEY, intent TEXT NOT NULL) /* WITHOUT ROWID */;

-- What each code's message displayed, as a JSON list of `Shown`. The code's digest covers it.
ALTER TABLE codes ADD COLUMN shown TEXT NOT NULL DEFAULT '[]';
DELETE FROM outbox WHERE notice = '{"kind":"refresh"}';

-- Why the gateway itself imposed a halt.
ALTER TABLE halts ADD COLUMN cause TEXT;

-- Each time that the ledger was found to be an old copy, and the kept head that it lacked.
CREATE TABLE restores (at BIGINT NOT NULL, lost_head TEXT);

-- The audit key's word for the rest of the row, so that nobody can write themselves a session.
ALTER TABLE visits ADD COLUMN mac TEXT NOT NULL DEFAULT '';

-- A halt that was imposed without the audit key has no entry until a gateway writes one.
ALTER TABLE halts ADD COLUMN is_logged BIGINT NOT NULL DEFAULT 1;

-- The approver who gave the consent, as an `Actor`. It ends with them.
ALTER TABLE grants ADD COLUMN approver TEXT NOT NULL DEFAULT 'null';

-- How each request to sign a client in was answered, so that it is answered once.
CREATE TABLE consents (request TEXT PRIMARY KEY, person TEXT NOT NULL, agent TEXT, at BIGINT NOT NULL);

-- The orders that a key for one customer was given besides.
ALTER TABLE short_keys ADD COLUMN orders TEXT NOT NULL DEFAULT '[]';

-- Who made each key, and when each key or sign-in was last used, to the minute.
ALTER TABLE agents ADD COLUMN added_by TEXT;
ALTER TABLE agents ADD COLUMN used_at BIGINT;
ALTER TABLE short_keys ADD COLUMN added_by TEXT;
ALTER TABLE short_keys ADD COLUMN used_at BIGINT;
ALTER TABLE grants ADD COLUMN used_at BIGINT;

-- The rows of the provider's search. `record` is a `Transaction`, and names no person.
CREATE TABLE transactions (
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    environment TEXT NOT NULL,
    upstream TEXT NOT NULL,
    at BIGINT NOT NULL,
    -- The payment that it gives money back on, and the intent that made it.
    payment TEXT,
    intent TEXT,
    is_pending BIGINT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (id, kind, environment)
) /* WITHOUT ROWID */;
CREATE INDEX transactions_by_payment ON transactions (payment) WHERE payment IS NOT NULL;
CREATE INDEX transactions_by_intent ON transactions (intent) WHERE intent IS NOT NULL;
CREATE INDEX transactions_back ON transactions (at) WHERE kind <> 'payment';
CREATE INDEX transactions_pending ON transactions (at) WHERE is_pending = 1;

-- The keyed digests of the addresses, invoice numbers and ids by which a payment is found.
CREATE TABLE payment_terms (term TEXT NOT NULL, at BIGINT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (term, at, id)) /* WITHOUT ROWID */;

-- The digests that `erase` has taken out of `payment_terms`, for payments up to `at`.
CREATE TABLE erased_terms (term TEXT PRIMARY KEY, at BIGINT NOT NULL);

-- How far each upstream's index reaches, as a `Progress`.
CREATE TABLE indexes (environment TEXT NOT NULL, upstream TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (environment, upstream));

-- The differences from the provider's records that a person has said were meant.
CREATE TABLE acknowledgements (difference TEXT PRIMARY KEY, person TEXT NOT NULL);

-- The approvers of whom the ledger has heard, and until when each is away.
CREATE TABLE presences (name TEXT PRIMARY KEY, away_until BIGINT);

-- The public keys of the passkeys that were made in the console. Only the policy makes one count.
CREATE TABLE passkeys (fingerprint TEXT PRIMARY KEY, credential TEXT NOT NULL, public_key TEXT NOT NULL, made_by TEXT NOT NULL, made_at BIGINT NOT NULL);

-- The requests to sign that are open. `record` is a `Challenge`, and `subject` the first call in it.
CREATE TABLE challenges (nonce TEXT PRIMARY KEY, subject TEXT NOT NULL, expires_at BIGINT NOT NULL, record TEXT NOT NULL);

-- The tools that each upstream last listed, which agents are offered while it starts.
CREATE TABLE listings (upstream TEXT PRIMARY KEY, tools TEXT NOT NULL);

UPDATE schema_version SET version = 3;
