//! What the processes did, in the order in which they did it, and the check of that order.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, Write},
    path::Path,
};

use redfence::{Access, Claim, Token};
use serde::{Deserialize, Serialize};

/// A task, by the number of its process and its own.
pub type Task = (usize, usize);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Deed {
    /// Written after the grant.
    Enter(Claim),
    /// Written before the downgrade.
    Downgrade,
    /// Written before the release.
    Leave,
}

/// A file that every process appends whole lines to.
pub struct Journal(File);

impl Journal {
    pub fn open(path: &Path) -> Self {
        Self(File::options().append(true).open(path).unwrap())
    }

    pub fn note(&self, task: Task, deed: Deed) {
        let line = serde_json::to_string(&(task, deed)).unwrap() + "\n";
        (&self.0).write_all(line.as_bytes()).unwrap();
    }
}

/// Follows a journal as it grows.
pub struct Reader {
    file: BufReader<File>,
    line: String,
    deeds: Vec<(Task, Deed)>,
}

impl Reader {
    pub fn create(path: &Path) -> Self {
        let file = BufReader::new(File::create_new(path).unwrap());
        Self { file, line: String::new(), deeds: Vec::new() }
    }

    pub fn deeds(&mut self) -> &[(Task, Deed)] {
        while self.file.read_line(&mut self.line).unwrap() > 0 && self.line.ends_with('\n') {
            self.deeds.push(serde_json::from_str(&self.line).unwrap());
            self.line.clear();
        }
        &self.deeds
    }
}

/// Fails if holders conflict, or a token is not above that of every holder that it excludes.
/// Otherwise returns the most holders that there were at once.
pub fn check(deeds: &[(Task, Deed)]) -> Result<usize, String> {
    let mut inside: HashMap<Task, Claim> = HashMap::new();
    let mut highest: HashMap<(&str, Access), Token> = HashMap::new();
    let mut most = 0;
    for (line, (task, deed)) in deeds.iter().enumerate() {
        match deed {
            Deed::Enter(claim) => {
                let excludes = |other| [claim.access, other].contains(&Access::Exclusive);
                for name in &claim.names {
                    let conflicts = |c: &&Claim| c.names.contains(name) && excludes(c.access);
                    if let Some(other) = inside.values().find(conflicts) {
                        return Err(format!("line {line}: {claim:?} entered beside {other:?}"));
                    }
                    let earlier = [Access::Exclusive, Access::Shared].into_iter();
                    let earlier = earlier.filter(|&access| excludes(access));
                    let mark = earlier.filter_map(|access| highest.get(&(name, access))).max();
                    if mark >= Some(&claim.token) {
                        return Err(format!("line {line}: {claim:?} came after {mark:?}"));
                    }
                    let own = highest.entry((name, claim.access)).or_default();
                    *own = claim.token.max(*own);
                }
                inside.insert(*task, claim.clone());
                most = most.max(inside.len());
            }
            Deed::Downgrade => inside.get_mut(task).unwrap().access = Access::Shared,
            Deed::Leave => drop(inside.remove(task)),
        }
    }
    Ok(most)
}

#[test]
fn the_check_catches_overlaps_and_falling_tokens() {
    use Access::{Exclusive, Shared};
    let enter = |task, access, token: i64| {
        let (names, token) = (vec!["a".to_owned()], token.try_into().unwrap());
        ((task, 0), Deed::Enter(Claim { names, token, access }))
    };
    let leave = || ((0, 0), Deed::Leave);
    assert_eq!(check(&[enter(0, Shared, 2), enter(1, Shared, 1)]), Ok(2));
    for (first, second) in [(Exclusive, Exclusive), (Exclusive, Shared), (Shared, Exclusive)] {
        assert_eq!(check(&[enter(0, first, 1), leave(), enter(1, second, 2)]), Ok(1));
        assert!(check(&[enter(0, first, 1), enter(1, second, 2)]).is_err());
        assert!(check(&[enter(0, first, 1), leave(), enter(1, second, 1)]).is_err());
    }
}
