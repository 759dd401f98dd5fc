//! A shop's ledger, reached behind the gateway's back, on either store.

use super::*;

/// With this set to a cluster's URL, every shop keeps its ledger there.
pub const POSTGRES_VARIABLE: &str = "TEST_POSTGRES_URL";
pub const URL_VARIABLE: &str = "LEDGER_URL";

pub enum Database {
    Sqlite(rusqlite::Connection),
    Postgres(tokio_postgres::Client),
}

impl Database {
    async fn connect(url: &str) -> Self {
        let (client, socket) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(socket);
        Self::Postgres(client)
    }

    pub async fn execute(&self, sql: &str) {
        match self {
            Self::Sqlite(connection) => connection.execute_batch(sql).unwrap(),
            Self::Postgres(client) => client.batch_execute(sql).await.unwrap(),
        }
    }

    /// The first cell of the first row, which must be text.
    pub async fn text(&self, sql: &str) -> String {
        match self {
            Self::Sqlite(connection) => connection.query_row(sql, [], |row| row.get(0)).unwrap(),
            Self::Postgres(client) => client.query_one(sql, &[]).await.unwrap().get(0),
        }
    }
}

impl Shop {
    /// Gives the shop a schema of its own in a cluster. It applies from the next `configure`.
    pub async fn use_postgres(&mut self, cluster_url: &str) {
        let schema = format!("shop_{}", fastrand::u64(..));
        Database::connect(cluster_url).await.execute(&format!("CREATE SCHEMA {schema}")).await;
        self.postgres_url = Some(format!("{cluster_url}?options=-csearch_path%3D{schema}"));
    }

    /// Throws the ledger away, and puts a backup in its place.
    pub async fn restore(&mut self, backup: &str) {
        self.delete_ledger();
        if let Ok(cluster_url) = std::env::var(POSTGRES_VARIABLE) {
            self.use_postgres(&cluster_url).await;
        }
        self.run(&["migrate-store", backup]).await.ok();
    }

    /// Puts a SQLite ledger's own files aside, as a snapshot of its disk would. No gateway may run.
    pub fn copy_ledger(&self) -> Vec<u8> {
        let connection = rusqlite::Connection::open(self.path("countersign.db")).unwrap();
        connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        drop(connection);
        std::fs::read(self.path("countersign.db")).unwrap()
    }

    pub fn delete_ledger(&self) {
        for end in ["", "-wal", "-shm"] {
            let _ = std::fs::remove_file(self.path(&format!("countersign.db{end}")));
        }
    }

    pub fn put_back(&self, copy: &[u8]) {
        self.delete_ledger();
        self.write("countersign.db", copy);
    }

    pub fn store_table(&self) -> String {
        let url =
            self.postgres_url.as_ref().map(|_| format!("url = {{ env = \"{URL_VARIABLE}\" }}\n"));
        format!("[store]\nlease = \"{}\"\n{}", self.lease, url.unwrap_or_default())
    }

    pub async fn database(&self) -> Database {
        match &self.postgres_url {
            Some(url) => Database::connect(url).await,
            None => {
                Database::Sqlite(rusqlite::Connection::open(self.path("countersign.db")).unwrap())
            }
        }
    }

    pub async fn sql(&self, sql: &str) {
        self.database().await.execute(sql).await;
    }

    /// Nobody can write until the result is dropped.
    pub async fn lock_ledger(&self) -> Database {
        let database = self.database().await;
        let on_postgres = self.postgres_url.is_some();
        database
            .execute(if on_postgres {
                "BEGIN; SELECT 1 FROM head FOR UPDATE"
            } else {
                "BEGIN IMMEDIATE"
            })
            .await;
        database
    }

    /// All that the ledger holds, and the gateways' logs. SQLite's files are read byte for byte.
    pub async fn everything_written(&self) -> String {
        let files = ["countersign.db", "countersign.db-wal", "gateway.log"]
            .map(|name| self.read(name))
            .concat();
        match &self.postgres_url {
            Some(_) => {
                files
                    + &self
                        .database()
                        .await
                        .text("SELECT schema_to_xml(current_schema(), true, false, '')::text")
                        .await
            }
            None => files,
        }
    }
}
