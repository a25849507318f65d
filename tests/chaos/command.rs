//! `redfence chaos`, as a user runs it.

use std::{
    fs,
    path::Path,
    process::{Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

fn chaos(directory: &Path, args: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_redfence"));
    command.arg("chaos").args(args.split(' ')).current_dir(directory).output().unwrap()
}

#[track_caller]
fn summary(output: &Output, code: i32) -> Value {
    let (stdout, stderr) = (&output.stdout, String::from_utf8_lossy(&output.stderr));
    assert_eq!(output.status.code(), Some(code), "{stderr}{}", String::from_utf8_lossy(stdout));
    serde_json::from_slice(stdout).unwrap()
}

#[test]
fn a_seeded_run_keeps_every_promise_and_its_history_checks_the_same_again() {
    let directory = TempDir::new().unwrap();
    let directory = directory.path();
    let run = "--seed 7 --duration 10s --json --history run.jsonl --report run.html";
    let run = summary(&chaos(directory, run), 0);
    assert_eq!((&run["seed"], &run["violations"]), (&json!(7), &json!(0)));
    assert_eq!(run["grants_by_kind"].as_object().unwrap().len(), 9, "{run}");
    assert!(run["faults"].as_u64() >= Some(7) && run["transfers"].as_u64() >= Some(50), "{run}");
    for samples in [&run["client_memory"]["0"], &run["node_memory"]["5"]] {
        assert!(samples[1]["bytes"].as_u64() > Some(100_000), "{samples}");
    }

    let again = chaos(directory, "--check run.jsonl --json --report again.html");
    assert_eq!(summary(&again, 0), run);
    let read = |name| fs::read_to_string(directory.join(name)).unwrap();
    assert_eq!(read("run.html"), read("again.html"));

    // The same history without its releases has guards that overlap.
    let history = read("run.jsonl");
    let spoilt: Vec<_> = history.lines().filter(|line| !line.contains("\"released\"")).collect();
    fs::write(directory.join("spoilt.jsonl"), spoilt.join("\n")).unwrap();
    let spoilt = summary(&chaos(directory, "--check spoilt.jsonl --json"), 1);
    assert!(spoilt["findings"].as_array().unwrap().iter().any(|one| one["rule"] == "exclusion"));
}

#[test]
fn a_violation_is_pointed_out_and_the_text_of_a_history_stays_text() {
    let text = "\"><script>\u{1b}[2J";
    let granted = |client: u32| {
        let claim = json!({"names": [text], "token": client, "access": "exclusive"});
        let guard = json!({"client": client, "serial": 0});
        json!({"at": client, "granted": {
            "guard": guard, "kind": "mutex", "claim": claim, "asked": 0, "until": 9,
        }})
    };
    let records = [
        json!({"at": 0, "began": {"seed": 1, "notes": [text]}}),
        json!({"at": 0, "node": {"node": 0, "state": text}}),
        granted(1),
        granted(2),
        json!({"at": 9, "fault": {"name": text, "target": text, "since": 0}}),
        json!({"at": 9, "failed": {"what": text}}),
    ];
    let directory = TempDir::new().unwrap();
    let directory = directory.path();
    fs::write(directory.join("h"), records.map(|record| record.to_string()).join("\n")).unwrap();

    let output = chaos(directory, "--check h --report page");
    assert_eq!(output.status.code(), Some(1));
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(printed.contains("two holders") && !printed.contains('\u{1b}'), "{printed}");
    let page = fs::read_to_string(directory.join("page")).unwrap();
    assert!(page.contains("two holders") && page.contains("class=\"violation\""));
    assert!(page.contains("&quot;&gt;&lt;script&gt;") && !page.contains("<script"));
}

#[test]
fn files_that_cannot_be_used_are_refused_by_name() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("empty"), "").unwrap();
    fs::write(directory.path().join("torn"), r#"{"at":1,"sta"#).unwrap();
    for (flag, file) in [
        ("--check", "missing"),
        ("--check", "empty"),
        ("--check", "torn"),
        ("--history", "missing/h"),
        ("--report", "missing/r"),
    ] {
        let output = chaos(directory.path(), &format!("{flag} {file}"));
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(78) && stderr.contains(file), "{stderr}");
    }
}
