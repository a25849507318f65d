//! One server process, with a port and a directory that outlast it. Everything here blocks.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    net::{Ipv4Addr, TcpStream},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::net::TcpSocket;

use super::{clock::Clock, janitor::Janitor, lock};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// A server in cluster mode also needs the port 10,000 above its own.
const HIGHEST_PORT: u16 = u16::MAX - 10_000;

#[derive(Clone, Default)]
pub(super) struct Options {
    pub password: Option<String>,
    pub args: Vec<String>,
    pub steppable_clock: bool,
}

/// What a server finds on disk when it starts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Disk {
    Empty,
    Snapshot,
}

pub(super) struct Server {
    pub port: u16,
    pub clock: Option<Clock>,
    options: Options,
    directory: PathBuf,
    process_group: i32,
    process: Mutex<Option<Child>>,
    _reservation: TcpSocket,
}

impl Server {
    pub fn new(janitor: &Janitor, options: &Options) -> io::Result<Self> {
        let (reservation, port) = reserve_port()?;
        let directory = janitor.directory().join(port.to_string());
        fs::create_dir_all(directory.join("data"))?;
        Ok(Self {
            port,
            clock: options.steppable_clock.then(|| Clock::new(&directory)).transpose()?,
            options: options.clone(),
            directory,
            process_group: janitor.process_group(),
            process: Mutex::new(None),
            _reservation: reservation,
        })
    }

    /// Replaces the running process, if there is one, and waits until the new one answers.
    pub fn start(&self, disk: Disk) -> io::Result<()> {
        let mut process = lock(&self.process);
        end(&mut process);
        let data = self.directory.join("data");
        fs::remove_dir_all(&data)?;
        fs::create_dir(&data)?;
        if disk == Disk::Snapshot {
            fs::copy(self.directory.join("snapshot"), data.join("dump.rdb"))?;
        }
        self.await_answer(process.insert(self.spawn()?))
    }

    /// Sets aside what `SAVE` has written.
    pub fn keep_snapshot(&self) -> io::Result<()> {
        fs::rename(self.directory.join("data/dump.rdb"), self.directory.join("snapshot"))
    }

    pub fn kill(&self) {
        end(&mut lock(&self.process));
    }

    pub fn freeze(&self) -> io::Result<()> {
        if let Some(pid) = lock(&self.process).as_mut().and_then(running) {
            kill_process(pid, Signal::STOP)?;
            // The signal takes effect later, and until then the server could still answer.
            let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), until))?;
        }
        Ok(())
    }

    pub fn thaw(&self) -> io::Result<()> {
        if let Some(pid) = lock(&self.process).as_mut().and_then(running) {
            kill_process(pid, Signal::CONT)?;
        }
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        lock(&self.process).as_mut().and_then(|child| running(child).map(|_| child.id()))
    }

    fn spawn(&self) -> io::Result<Child> {
        let programs: Vec<OsString> = match env::var_os("REDFENCE_SERVER") {
            Some(program) if !program.is_empty() => vec![program],
            _ => vec!["redis-server".into(), "valkey-server".into()],
        };
        for program in &programs {
            match self.command(program)?.spawn() {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                spawned => return spawned,
            }
        }
        Err(io::Error::other(format!(
            "found none of {programs:?}: install Redis or Valkey, or name one in REDFENCE_SERVER"
        )))
    }

    fn command(&self, program: &OsString) -> io::Result<Command> {
        let port = self.port.to_string();
        let log = File::create(self.directory.join("log"))?;
        let mut command = Command::new(program);
        command
            .args(["--port", &port, "--bind", "127.0.0.1", "--save", "", "--appendonly", "no"])
            .arg("--dir")
            .arg(self.directory.join("data"))
            .args(self.options.password.iter().flat_map(|password| ["--requirepass", password]))
            .args(self.options.args.iter().map(|arg| if arg == "{port}" { &port } else { arg }))
            .process_group(self.process_group)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        if let Some(clock) = &self.clock {
            clock.attach(&mut command);
        }
        Ok(command)
    }

    fn await_answer(&self, child: &mut Child) -> io::Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while running(child).is_some() && Instant::now() < deadline {
            if self.answers().unwrap_or(false) {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(2));
        }
        let log = fs::read_to_string(self.directory.join("log"))?;
        Err(io::Error::other(format!("the server did not start. Its log:\n{}", log.trim())))
    }

    /// Anything but `LOADING` will do: a server may ask for a password, or hang up for lack of TLS.
    fn answers(&self) -> io::Result<bool> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.write_all(b"PING\r\n")?;
        let mut reply = [0; 64];
        match stream.read(&mut reply) {
            Ok(length) => Ok(!reply[..length].starts_with(b"-LOADING")),
            Err(error) => Ok(error.kind() == ErrorKind::ConnectionReset),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Once a child has been reaped, its id may be somebody else's.
fn running(child: &mut Child) -> Option<Pid> {
    matches!(child.try_wait(), Ok(None)).then(|| Pid::from_child(child))
}

fn end(process: &mut Option<Child>) {
    if let Some(mut child) = process.take() {
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// Binds a socket that never listens. While it is open, the kernel gives its port to nobody who
/// asks for a free one, and refuses connections unless the server is up. The server can bind the
/// port by number, since both use `SO_REUSEADDR` and (as BSD requires) their addresses differ.
fn reserve_port() -> io::Result<(TcpSocket, u16)> {
    // A low port is only a preference, as a system may have none to give.
    let mut tries = 0;
    loop {
        tries += 1;
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        let port = socket.local_addr()?.port();
        if port <= HIGHEST_PORT || tries == 100 {
            return Ok((socket, port));
        }
    }
}
