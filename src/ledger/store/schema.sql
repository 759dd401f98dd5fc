-- Today's schema, from which a new ledger is made. A test holds it equal to a migrated one.
-- It is portable SQL. Times are milliseconds since 1970, and amounts are minor units.

-- This table keeps its shape in every version, so that any version can read it.
CREATE TABLE schema_version (version BIGINT NOT NULL);
INSERT INTO schema_version (version) VALUES (3);

-- The one row that every writing transaction starts from. `read_only_because` says why the ledger
-- takes no writes. Processes of formats 1 and 2 read the two columns before it, and so stop.
CREATE TABLE head (
    seq BIGINT NOT NULL,
    hash TEXT NOT NULL,
    at BIGINT NOT NULL,
    key_id TEXT,
    retired TEXT,
    closed_because TEXT,
    read_only_because TEXT
);
INSERT INTO head (seq, hash, at, retired, closed_because) VALUES (
    0,
    'sha256:0000000000000000000000000000000000000000000000000000000000000000',
    0,
    'a newer Countersign has upgraded it to format 2; upgrade this one too',
    'a newer Countersign has upgraded it to format 3; upgrade this one too'
);

-- The audit chain.

CREATE TABLE entries (
    seq BIGINT PRIMARY KEY,
    intent TEXT,
    body TEXT NOT NULL,
    hash TEXT NOT NULL,
    attached TEXT
);
CREATE INDEX entries_by_intent ON entries (intent, seq) WHERE intent IS NOT NULL;

-- Which entry holds each policy's text.
CREATE TABLE policies (digest TEXT PRIMARY KEY, seq BIGINT NOT NULL);

-- Which entries hold signed checkpoints.
CREATE TABLE checkpoints (seq BIGINT PRIMARY KEY);

-- Each time that the ledger was found to be an old copy, and the kept head that it lacked.
CREATE TABLE restores (at BIGINT NOT NULL, lost_head TEXT);

-- Payments.

-- `record` is the intent, and `seq` its first entry. The other columns are copies from it, for look-ups.
CREATE TABLE intents (
    seq BIGINT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    upstream TEXT NOT NULL,
    environment TEXT NOT NULL,
    account TEXT NOT NULL,
    tool TEXT NOT NULL,
    -- The hash of the call as its agent asked for it.
    hash TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    target TEXT,
    customer TEXT,
    status TEXT NOT NULL,
    amount BIGINT,
    currency TEXT,
    changed_at BIGINT NOT NULL,
    -- A later call finds it if its windows reach back to this time.
    relevant_at BIGINT NOT NULL,
    trips_breaker BIGINT NOT NULL,
    -- When the background work must next look at it.
    due_at BIGINT,
    owner TEXT,
    provider_id TEXT,
    -- Whether it opened a payment card, which `provider_id` then names.
    has_card BIGINT NOT NULL,
    -- How long it waited for a person's decision.
    waited BIGINT,
    -- Everything by which a budget can pick it out, as JSON.
    pool TEXT NOT NULL,
    -- Its amount, until a card's charges take its place.
    counted BIGINT NOT NULL,
    -- Windows count a write from this time. It is NULL if the write counts against no budget,
    -- and the largest BIGINT while it is unsettled and so cannot age out.
    counted_at BIGINT,
    record TEXT NOT NULL,
    -- What lists read in place of a long `record`.
    abridged TEXT,
    -- The customer whose conversation it came from, until it is pruned.
    bound_to TEXT
);
CREATE INDEX intents_by_status ON intents (status, seq);
CREATE INDEX intents_by_agent ON intents (agent, seq);
CREATE INDEX intents_by_tool ON intents (tool, seq);
CREATE INDEX intents_by_hash ON intents (hash, agent);
CREATE INDEX intents_by_target ON intents (target, tool) WHERE target IS NOT NULL;
CREATE INDEX intents_by_customer ON intents (customer) WHERE customer IS NOT NULL;
CREATE INDEX intents_by_provider_id ON intents (provider_id) WHERE provider_id IS NOT NULL;
CREATE INDEX intents_by_counted_at ON intents (counted_at) WHERE counted_at IS NOT NULL;
CREATE INDEX intents_by_due_at ON intents (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX intents_held ON intents (agent, environment) WHERE status = 'awaiting_approval';
CREATE INDEX intents_cancelled ON intents (agent, environment, changed_at) WHERE status = 'cancelled';
CREATE INDEX intents_tripping ON intents (agent, changed_at) WHERE trips_breaker = 1;
CREATE INDEX intents_with_card ON intents (seq) WHERE has_card = 1;
CREATE INDEX intents_decided ON intents (seq) WHERE waited IS NOT NULL;

-- Every intent that an agent's idempotency key has named.
CREATE TABLE intent_keys (agent TEXT NOT NULL, name TEXT NOT NULL, intent TEXT NOT NULL, PRIMARY KEY (agent, name, intent)) /* WITHOUT ROWID */;

-- For each family of the provider's keys, the intent that last took one.
CREATE TABLE provider_keys (family TEXT PRIMARY KEY, intent TEXT NOT NULL) /* WITHOUT ROWID */;

-- The terms by which `find` and `first_time` reach an intent. `field` is a `terms::Field`.
CREATE TABLE terms (field BIGINT NOT NULL, term TEXT NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (field, term, seq)) /* WITHOUT ROWID */;

-- Each account that has been used, with an empty merchant, and each merchant seen under it.
CREATE TABLE accounts (
    environment TEXT NOT NULL,
    account TEXT NOT NULL,
    merchant TEXT NOT NULL,
    PRIMARY KEY (environment, account, merchant)
);

-- What each charge to a payment card counts for, and from when, as in `intents`.
CREATE TABLE charges (
    intent TEXT NOT NULL,
    target TEXT,
    customer TEXT,
    pool TEXT NOT NULL,
    counted BIGINT NOT NULL,
    counted_at BIGINT NOT NULL
);
CREATE INDEX charges_by_intent ON charges (intent);
CREATE INDEX charges_by_counted_at ON charges (counted_at);

-- The provider's books.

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

-- Limits.

-- For each length of window, `totals` sums the intents and charges counted after `start`.
CREATE TABLE windows (length BIGINT PRIMARY KEY, start BIGINT NOT NULL);
CREATE TABLE totals (
    length BIGINT NOT NULL,
    pool TEXT NOT NULL,
    calls BIGINT NOT NULL,
    minor BIGINT NOT NULL,
    PRIMARY KEY (length, pool)
);

-- The money asked for on each day since 1970, by the verdict on its arrival.
CREATE TABLE daily (
    day BIGINT NOT NULL,
    environment TEXT NOT NULL,
    currency TEXT NOT NULL,
    verdict TEXT NOT NULL,
    calls BIGINT NOT NULL,
    minor BIGINT NOT NULL,
    PRIMARY KEY (day, environment, currency, verdict)
);

-- Each agent's calls in the last minute, by the second.
CREATE TABLE call_counts (agent TEXT NOT NULL, second BIGINT NOT NULL, calls BIGINT NOT NULL, PRIMARY KEY (agent, second));

-- Each agent's allowance for calls of which nothing comes, and those that are not in the chain yet.
CREATE TABLE floods (agent TEXT PRIMARY KEY, record TEXT NOT NULL, has_summary BIGINT NOT NULL);

CREATE TABLE halts (
    agent TEXT PRIMARY KEY,
    person TEXT NOT NULL,
    at BIGINT NOT NULL,
    -- Why the gateway itself imposed it.
    cause TEXT,
    -- One that was imposed without the audit key has no entry until a gateway writes one.
    is_logged BIGINT NOT NULL DEFAULT 1
);

CREATE TABLE pins (
    upstream TEXT NOT NULL,
    tool TEXT NOT NULL,
    pinned_digest TEXT NOT NULL,
    pinned TEXT NOT NULL,
    seen_digest TEXT NOT NULL,
    seen TEXT NOT NULL,
    PRIMARY KEY (upstream, tool)
);

-- Approvals and notices.

-- Every code that was sent for a decision that is still open.
CREATE TABLE codes (
    decision TEXT NOT NULL,
    salt TEXT NOT NULL,
    digest TEXT NOT NULL,
    channel TEXT NOT NULL,
    spent BIGINT NOT NULL,
    -- This orders the codes of one decision, of which only the latest few are kept.
    number BIGINT NOT NULL DEFAULT 0,
    -- What the code's message displayed, as a JSON list of `Shown`. The digest covers it.
    shown TEXT NOT NULL DEFAULT '[]',
    PRIMARY KEY (decision, salt)
);
CREATE TABLE wrong_codes (decision TEXT PRIMARY KEY, tries BIGINT NOT NULL);

-- The sets for which a code was asked. `record` lists the ids of the members.
CREATE TABLE batches (name TEXT PRIMARY KEY, record TEXT NOT NULL, is_open BIGINT NOT NULL, at BIGINT NOT NULL);

CREATE TABLE outbox (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    channel TEXT NOT NULL,
    intent TEXT NOT NULL,
    notice TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    last_error TEXT,
    -- How far ahead `due_at` was put, which shows when the clock has since gone back.
    wait BIGINT NOT NULL DEFAULT 0,
    failing_since BIGINT
);
CREATE INDEX outbox_by_channel ON outbox (channel, due_at);
CREATE INDEX outbox_by_intent ON outbox (intent);

-- The chat messages that follow an intent. `message` is the service's own handle.
CREATE TABLE chat_cards (intent TEXT NOT NULL, channel TEXT NOT NULL, seq BIGINT NOT NULL, message TEXT NOT NULL);
CREATE INDEX chat_cards_by_intent ON chat_cards (intent, channel, seq);

-- What was last announced about an edit of the policy.
CREATE TABLE last_edit (notice TEXT NOT NULL, at BIGINT NOT NULL);

-- The days whose digest has been queued, such as 2026-12-01.
CREATE TABLE digests (day TEXT PRIMARY KEY);

-- The approvers of whom the ledger has heard, and until when each is away.
CREATE TABLE presences (name TEXT PRIMARY KEY, away_until BIGINT);

-- The public keys of the passkeys that were made in the console. Only the policy makes one count.
CREATE TABLE passkeys (fingerprint TEXT PRIMARY KEY, credential TEXT NOT NULL, public_key TEXT NOT NULL, made_by TEXT NOT NULL, made_at BIGINT NOT NULL);

-- The requests to sign that are open. `record` is a `Challenge`, and `subject` the first call in it.
CREATE TABLE challenges (nonce TEXT PRIMARY KEY, subject TEXT NOT NULL, expires_at BIGINT NOT NULL, record TEXT NOT NULL);

-- The tools that each upstream last listed, which agents are offered while it starts.
CREATE TABLE listings (upstream TEXT PRIMARY KEY, tools TEXT NOT NULL);

-- Processes.

-- The gateways that are alive, the upstreams that each can send to, and the health of its parts.
CREATE TABLE processes (
    id TEXT PRIMARY KEY,
    lease_until BIGINT NOT NULL,
    upstreams TEXT NOT NULL,
    parts TEXT NOT NULL,
    seen_at BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE channel_holders (channel TEXT PRIMARY KEY, process TEXT NOT NULL);

-- Where the consoles that are running can be reached.
CREATE TABLE consoles (url TEXT PRIMARY KEY, alive_until BIGINT NOT NULL);

-- The parts whose fault has been announced, and whose return has not.
CREATE TABLE outages (part TEXT PRIMARY KEY);

-- Writing this shows whether the disk has room.
CREATE TABLE probe (padding TEXT NOT NULL);

-- Access.

-- Every agent that has had a key or a gateway, so that a halt can tell a mistyped name.
CREATE TABLE agent_names (name TEXT PRIMARY KEY);

-- Keys that last until they are revoked.
CREATE TABLE agents (name TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, added_at BIGINT NOT NULL, added_by TEXT, used_at BIGINT);

-- Keys that expire. An agent can have many, and all of them share its rules, budgets and limits.
-- `orders` is a JSON list of those that a key for one customer was given besides.
CREATE TABLE short_keys (digest TEXT PRIMARY KEY, name TEXT NOT NULL, customer TEXT, added_at BIGINT NOT NULL, expires_at BIGINT NOT NULL, orders TEXT NOT NULL DEFAULT '[]', added_by TEXT, used_at BIGINT);
CREATE INDEX short_keys_by_expiry ON short_keys (expires_at);

-- An approver's consent that an OAuth client act as an agent. It lasts while it is refreshed.
CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    client TEXT NOT NULL,
    added_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    -- The approver who gave the consent, as an `Actor`. It ends with them.
    approver TEXT NOT NULL DEFAULT 'null',
    used_at BIGINT
);

-- The codes and tokens of each grant. A spent one is kept, since its return shows a theft.
CREATE TABLE grant_secrets (digest TEXT PRIMARY KEY, grant_id TEXT NOT NULL, made_at BIGINT NOT NULL, expires_at BIGINT NOT NULL, spent_at BIGINT);
CREATE INDEX grant_secrets_by_grant ON grant_secrets (grant_id, made_at);

-- How each request to sign a client in was answered, so that it is answered once.
CREATE TABLE consents (request TEXT PRIMARY KEY, person TEXT NOT NULL, agent TEXT, at BIGINT NOT NULL);

-- Sign-in links, and the sessions that they became. `actor` is JSON, and null for one who only reads.
-- `mac` is the audit key's word for the rest of the row, so that nobody can write themselves a session.
CREATE TABLE visits (digest TEXT PRIMARY KEY, actor TEXT NOT NULL, expires_at BIGINT NOT NULL, mac TEXT NOT NULL DEFAULT '');
