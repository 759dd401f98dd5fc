-- From format 2 to format 3.

-- A process of format 2 that is still running reads `closed_because`, and stops writing when it is set.
ALTER TABLE head ADD COLUMN read_only_because TEXT;
UPDATE head SET read_only_because = closed_because,
    closed_because = 'a newer Countersign has upgraded it to format 3; upgrade this one too';

-- For each `ProviderKey::family_of`, the intent that last took one of its keys.
CREATE TABLE provider_keys (family TEXT PRIMARY KEY, intent TEXT NOT NULL) /* WITHOUT ROWID */;

UPDATE schema_version SET version = 3;
