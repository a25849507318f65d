//! `redfence max-lease`

use std::time::Duration;

use humantime::format_duration;

use super::{exit::Result, output, parse, session::Session};

/// Change the longest lease that the cluster allows
///
/// It is also how long service stops after most nodes lose their state.
#[derive(clap::Args)]
pub struct Args {
    /// The new limit, such as 2m
    #[arg(value_name = "D", value_parser = parse::duration)]
    max_lease: Duration,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        session
            .with_admin(async |admin| {
                admin.set_max_lease(self.max_lease).await?;
                Ok(output::line(format!(
                    "max_lease is {}. If most nodes lose their state, locking stops for that long.",
                    format_duration(self.max_lease)
                ))?)
            })
            .await
    }
}
