//! A PostgreSQL server of the tests' own, started from the installed binaries.

use std::{
    env, fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Arc, Mutex, PoisonError, Weak,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

/// Runs the server until standard input closes, which it does even if the tests are killed.
const SUPERVISOR: &str = r#""$@" & read -r _; kill -QUIT $!; wait"#;

/// An empty database. Those that exist at one time share a server, which stops with the last.
pub struct Database {
    server: Arc<Server>,
    name: String,
}

impl Database {
    /// Creates a database on a server that does not wait for the disk.
    pub fn create() -> Self {
        static SHARED: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        static NEXT: AtomicU32 = AtomicU32::new(0);

        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let server = shared.upgrade().unwrap_or_else(|| Arc::new(Server::start()));
        *shared = Arc::downgrade(&server);
        let name = format!("test_{}", NEXT.fetch_add(1, Ordering::Relaxed));
        output(server.psql("postgres").args(["--command", &format!("CREATE DATABASE {name}")]));
        Self { server, name }
    }

    /// A URL for `psql` and for drivers. It names a Unix socket, so no port can clash.
    pub fn url(&self) -> String {
        self.server.url(&self.name)
    }

    /// The directory that holds `psql`.
    pub fn binaries(&self) -> &Path {
        &self.server.binaries
    }

    /// Runs `sql` through `psql`, and returns the bare rows.
    pub fn sql(&self, sql: &str) -> String {
        output(self.server.psql(&self.name).args(["--command", sql]))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // Each takes 7 MB, which would pile up until the server stops.
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        let _ = self.server.psql("postgres").args(["--command", &drop]).output();
    }
}

struct Server {
    supervisor: Child,
    binaries: PathBuf,
    dir: TempDir,
}

impl Server {
    fn start() -> Self {
        let binaries = find_binaries();
        // Under /tmp, which the server's user can reach and which keeps the socket's path short.
        let dir = TempDir::with_prefix_in("redfence-postgres-", "/tmp").unwrap();
        let owner = unprivileged_owner(dir.path());
        let command = |program: &Path| {
            let mut command = Command::new(program);
            command.current_dir(dir.path());
            if let Some((user, group)) = owner {
                command.uid(user).gid(group);
            }
            command
        };

        output(command(&binaries.join("initdb")).args([
            "--pgdata=data",
            "--username=postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
        ]));
        // Not a flag, so that `ALTER SYSTEM` can turn it on again.
        fs::write(dir.path().join("data/postgresql.auto.conf"), "fsync = off\n").unwrap();
        let supervisor = command(Path::new("sh"))
            .args(["-c", SUPERVISOR, "sh"])
            .arg(binaries.join("postgres"))
            .args(["-D", "data", "--listen_addresses=", "--port=5432"])
            .args(["--max_connections=300", "-k"])
            .arg(dir.path())
            .stdin(Stdio::piped())
            .stderr(fs::File::create(dir.path().join("log")).unwrap())
            .spawn()
            .unwrap();

        let server = Self { supervisor, binaries, dir };
        server.wait_until_ready();
        server
    }

    fn wait_until_ready(&self) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.psql("postgres").arg("--command=").output().unwrap().status.success() {
            if Instant::now() > deadline {
                let log = fs::read_to_string(self.dir.path().join("log")).unwrap();
                panic!("PostgreSQL did not start:\n{log}");
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    fn url(&self, database: &str) -> String {
        let socket = self.dir.path().display();
        format!("postgresql:///{database}?host={socket}&port=5432&user=postgres")
    }

    fn psql(&self, database: &str) -> Command {
        let mut psql = Command::new(self.binaries.join("psql"));
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--dbname"]);
        psql.arg(self.url(database));
        psql
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `wait` closes the supervisor's standard input first.
        let _ = self.supervisor.wait();
    }
}

/// PostgreSQL refuses to run as root. For root, this hands `dir` to `nobody` and returns the ids.
fn unprivileged_owner(dir: &Path) -> Option<(u32, u32)> {
    if dir.metadata().unwrap().uid() != 0 {
        return None;
    }
    let [user, group] =
        ["-u", "-g"].map(|id| output(Command::new("id").args([id, "nobody"])).parse().unwrap());
    chown(dir, Some(user), Some(group)).unwrap();
    Some((user, group))
}

fn find_binaries() -> PathBuf {
    let mut places: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    if let Ok(answer) = Command::new("pg_config").arg("--bindir").output() {
        places.push(String::from_utf8_lossy(&answer.stdout).trim().into());
    }
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    places.extend(debian.map(|version| version.path().join("bin")));
    places
        .into_iter()
        .find(|place| ["initdb", "postgres", "psql"].iter().all(|tool| place.join(tool).is_file()))
        .expect("PostgreSQL is not installed: run scripts/test")
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
