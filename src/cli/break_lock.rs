//! `redfence break`

use serde_json::json;

use super::{
    exit::Result,
    locks::{process, span},
    output,
    session::Session,
};

/// Revoke a lock
///
/// Its holders are told at once, and cannot renew. The name stays blocked until their leases would
/// have ended.
#[derive(clap::Args)]
pub struct Args {
    /// The lock's exact name
    name: String,

    /// Free the name at once. If a holder is still at work, only a fence stops it
    #[arg(long)]
    now: bool,

    /// Print the revoked holders as JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        session
            .with_admin(async |admin| {
                let holders = admin.break_lock(&self.name, self.now).await?;
                if self.json {
                    return Ok(output::json(&json!({ "name": self.name, "holders": holders }))?);
                }
                for holder in &holders {
                    let (process, token) = (process(&holder.process), holder.token);
                    output::line(format!("Revoked {process}, token {token}."))?;
                }
                Ok(output::line(match holders.iter().map(|holder| holder.left_ms).max() {
                    None => format!("Nobody holds {:?}.", self.name),
                    Some(_) if self.now => "The name is free.".into(),
                    Some(left) => format!("The name is free in {}.", span(left)),
                })?)
            })
            .await
    }
}
