//! Which roster to believe.

use super::{quorum::majority, record::Observation, roster::Roster};

/// The newest roster of the client's own cluster, among `known` and those that `nodes` hold.
///
/// `witnesses` are the nodes that define which cluster is the client's own: those in the seats of
/// the known roster, or else the configured ones. It takes a majority of them to turn a client
/// from one cluster to another, so that one reused address cannot. A client that knows no roster
/// also accepts a smaller number that do not disagree, once all have been `tried`.
pub(crate) fn roster<'a>(
    known: Option<&'a Roster>,
    witnesses: &[Option<&'a Observation>],
    nodes: impl Iterator<Item = &'a Observation>,
    tried: bool,
) -> Option<&'a Roster> {
    let held = |node: &'a Observation| node.record.as_ref()?.roster.as_ref();
    let served = |node: &'a Observation| node.intact().ok()?.installed();
    let clusters = |roster_of: &dyn Fn(&'a Observation) -> Option<&'a Roster>| -> Vec<u64> {
        witnesses.iter().filter_map(|&node| Some(roster_of(node?)?.cluster)).collect()
    };

    let living = clusters(&served);
    let backers = |cluster: &u64| living.iter().filter(|other| *other == cluster).count();
    let by_majority = living.iter().find(|c| backers(c) >= majority(witnesses.len())).copied();
    let undisputed = || {
        let heard = if living.is_empty() { clusters(&held) } else { living.clone() };
        heard.first().copied().filter(|first| tried && heard.iter().all(|other| other == first))
    };
    let cluster = by_majority.or(known.map(|roster| roster.cluster)).or_else(undisputed)?;

    let rosters = nodes.filter_map(held).chain(known);
    rosters.filter(|roster| roster.cluster == cluster).max_by_key(|roster| roster.stamp)
}
