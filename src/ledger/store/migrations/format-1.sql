-- Portable SQL. Times are milliseconds since 1970, and amounts are minor units.

-- This table keeps its shape in every version, so that any version can read it.
CREATE TABLE schema_version (version BIGINT NOT NULL);
INSERT INTO schema_version VALUES (1);

-- The one row that every writing transaction starts from. `retired` says why it takes no writes.
CREATE TABLE head (seq BIGINT NOT NULL, hash TEXT NOT NULL, at BIGINT NOT NULL, key_id TEXT, retired TEXT);
INSERT INTO head VALUES (0, 'sha256:0000000000000000000000000000000000000000000000000000000000000000', 0, NULL, NULL);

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

-- `record` is the intent, and `seq` its first entry. The other columns are copies from it, for look-ups.
CREATE TABLE intents (
    seq BIGINT PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    upstream TEXT NOT NULL,
    environment TEXT NOT NULL,
    account TEXT NOT NULL,
    tool TEXT NOT NULL,
    hash TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    target TEXT,
    customer TEXT,
    status TEXT NOT NULL,
    amount BIGINT,
    currency TEXT,
    changed_at BIGINT NOT NULL,
    declared_failed BIGINT NOT NULL,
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
    record TEXT NOT NULL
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

CREATE TABLE idempotency_keys (
    environment TEXT NOT NULL,
    account TEXT NOT NULL,
    agent TEXT NOT NULL,
    name TEXT NOT NULL,
    intent TEXT NOT NULL,
    PRIMARY KEY (environment, account, agent, name)
);

-- Every code that was sent for a decision that is still open.
CREATE TABLE codes (
    decision TEXT NOT NULL,
    salt TEXT NOT NULL,
    digest TEXT NOT NULL,
    channel TEXT NOT NULL,
    spent BIGINT NOT NULL,
    PRIMARY KEY (decision, salt)
);
CREATE TABLE wrong_codes (decision TEXT PRIMARY KEY, tries BIGINT NOT NULL);

CREATE TABLE outbox (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    channel TEXT NOT NULL,
    intent TEXT NOT NULL,
    notice TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    last_error TEXT
);
CREATE INDEX outbox_by_channel ON outbox (channel, due_at);
CREATE INDEX outbox_by_intent ON outbox (intent);

-- The gateways that are alive, the upstreams that each can send to, and what is wrong with any.
CREATE TABLE processes (id TEXT PRIMARY KEY, lease_until BIGINT NOT NULL, upstreams TEXT NOT NULL, faults TEXT NOT NULL);

CREATE TABLE channel_holders (channel TEXT PRIMARY KEY, process TEXT NOT NULL);

-- The chat messages that follow an intent. `message` is the service's own handle.
CREATE TABLE chat_cards (intent TEXT NOT NULL, channel TEXT NOT NULL, seq BIGINT NOT NULL, message TEXT NOT NULL);
CREATE INDEX chat_cards_by_intent ON chat_cards (intent, channel, seq);

CREATE TABLE halts (agent TEXT PRIMARY KEY, person TEXT NOT NULL, at BIGINT NOT NULL);

-- Each agent's calls in the last minute, by the second.
CREATE TABLE call_counts (agent TEXT NOT NULL, second BIGINT NOT NULL, calls BIGINT NOT NULL, PRIMARY KEY (agent, second));

-- What was last announced about an edit of the policy.
CREATE TABLE last_edit (notice TEXT NOT NULL, at BIGINT NOT NULL);

CREATE TABLE agents (name TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, added_at BIGINT NOT NULL);

CREATE TABLE pins (
    upstream TEXT NOT NULL,
    tool TEXT NOT NULL,
    pinned_digest TEXT NOT NULL,
    pinned TEXT NOT NULL,
    seen_digest TEXT NOT NULL,
    seen TEXT NOT NULL,
    PRIMARY KEY (upstream, tool)
);

-- Where the consoles that are running can be reached.
CREATE TABLE consoles (url TEXT PRIMARY KEY, alive_until BIGINT NOT NULL);

-- Sign-in links, and the sessions that they became. `actor` is JSON, and null for one who only reads.
CREATE TABLE visits (digest TEXT PRIMARY KEY, actor TEXT NOT NULL, expires_at BIGINT NOT NULL);
