//! Every task that the library spawns passes through here.

/// Lets a simulation tell whose task this is, so that it can pause or kill a whole client.
pub(crate) fn own(
    task: impl Future<Output = ()> + Send + 'static,
) -> impl Future<Output = ()> + Send {
    #[cfg(test)]
    let task = crate::simulation::adopt(task);
    task
}
