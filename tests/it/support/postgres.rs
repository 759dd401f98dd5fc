//! A PostgreSQL cluster of a test's own, on loopback.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, chown},
    path::PathBuf,
    process::Stdio,
};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::*;

pub const PASSWORD: &str = "a-database-password";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Cluster {
    pub port: u16,
    /// The certificate that it shows, made out to 127.0.0.1.
    pub certificate: String,
    pub key: String,
    folder: TempDir,
    server: Option<Child>,
}

impl Cluster {
    fn empty() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let cluster = Self {
            port: free_port(),
            certificate,
            key,
            folder: tempfile::tempdir().unwrap(),
            server: None,
        };
        cluster.give("", None);
        cluster
    }

    /// Starts a standby. From then on, a commit here waits until the standby has it too.
    pub async fn synchronous_standby(&self) -> Self {
        let mut standby = Self::empty();
        let copy = [
            "-D",
            "data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "-d",
            &self.url(),
        ];
        Ran::of(standby.program("pg_basebackup").args(copy)).await.ok();
        standby.start().await;
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
        self.sql("SELECT pg_reload_conf()").await;
        let is_synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'";
        until("the standby is synchronous", async || {
            (self.sql(is_synchronous).await == 1).then_some(())
        })
        .await;
        standby
    }

    /// Returns the number of rows.
    pub async fn sql(&self, sql: &str) -> u64 {
        let (client, socket) =
            tokio_postgres::connect(&self.url(), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(socket);
        client.execute(sql, &[]).await.unwrap()
    }

    pub async fn new() -> Self {
        let mut cluster = Self::empty();
        cluster.give("password", Some(PASSWORD));
        let setup = [
            "-D",
            "data",
            "-U",
            "countersign",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        ];
        Ran::of(cluster.program("initdb").args(setup)).await.ok();
        cluster.give("data/server.crt", Some(&cluster.certificate));
        cluster.give("data/server.key", Some(&cluster.key));
        cluster.start().await;
        cluster
    }

    pub fn url(&self) -> String {
        format!("postgres://countersign:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    pub async fn start(&mut self) {
        let settings = [
            "listen_addresses=127.0.0.1",
            &format!("port={}", self.port),
            "unix_socket_directories=",
            "ssl=on",
            // Its crashes are the server's, never the machine's.
            "fsync=off",
        ];
        let mut server = self.program("postgres");
        server.args(["-D", "data"]).args(settings.iter().flat_map(|setting| ["-c", setting]));
        self.server = Some(server.stderr(Stdio::null()).spawn().unwrap());
        until("PostgreSQL answers", async || {
            tokio_postgres::connect(&self.url(), tokio_postgres::NoTls).await.ok().map(drop)
        })
        .await;
    }

    /// Starts PgBouncer in transaction mode, and returns its URL.
    pub async fn pooler(&self) -> (String, Child) {
        let (own, port) = (self.port, free_port());
        self.give("pooler.ini", Some(&format!(
        "[databases]\npostgres = host=127.0.0.1 port={own} user=countersign password={PASSWORD}\n\
         [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
         pool_mode = transaction\nserver_round_robin = 1\n"
    )));
        let mut pooler = self.program("/usr/sbin/pgbouncer");
        let pooler =
            pooler.arg("pooler.ini").stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let url = self.url().replace(&own.to_string(), &port.to_string());
        until("PgBouncer answers", async || {
            tokio_postgres::connect(&url, tokio_postgres::NoTls).await.ok().map(drop)
        })
        .await;
        (url, pooler)
    }

    /// As a crash would: connections are cut, and the next start replays the log.
    pub async fn crash(&mut self) {
        let mut server = self.server.take().unwrap();
        signal(server.id().unwrap(), "QUIT");
        server.wait().await.unwrap();
    }

    fn give(&self, name: &str, contents: Option<&str>) {
        let path = self.folder.path().join(name);
        contents.inspect(|contents| fs::write(&path, contents).unwrap());
        fs::set_permissions(
            &path,
            fs::Permissions::from_mode(if contents.is_some() { 0o600 } else { 0o700 }),
        )
        .unwrap();
        if is_root() {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    /// From Debian's folder for it, or else from PATH.
    fn program(&self, name: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debian = versions
            .map(|version| version.path().join("bin").join(name))
            .filter(|path| path.exists())
            .max();
        let mut command = Command::new(debian.unwrap_or(PathBuf::from(name)));
        command.current_dir(self.folder.path()).env("LC_ALL", "C");
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.server.as_ref().and_then(Child::id).inspect(|pid| signal(*pid, "QUIT"));
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
