//! `redfence ready`

use std::time::Duration;

use redfence::Admin;
use tokio::time::timeout;

use super::{
    exit::{self, Exit, Result},
    output, parse,
    session::Session,
    status::absentees,
};

/// Wait until every seat is ready: the gate between the steps of a rolling restart
#[derive(clap::Args)]
pub struct Args {
    /// Give up after this long, with exit code 69 [default: wait for ever]
    #[arg(long, value_name = "D", value_parser = parse::duration)]
    wait: Option<Duration>,
}

impl Args {
    pub async fn execute(self, session: &Session) -> Result {
        session
            .with_admin(async |admin| {
                let notice = "waiting for every seat: `redfence status` shows which are not ready";
                let ready = output::patiently(notice, admin.ready());
                match timeout(self.wait.unwrap_or(Duration::MAX), ready).await {
                    Ok(ready) => ready?,
                    Err(_) => look_once_more(admin).await?,
                }
                Ok(output::line("Every seat is ready.")?)
            })
            .await
    }
}

async fn look_once_more(admin: &Admin) -> Result {
    let status = admin.status().await?;
    if status.ready == status.seats {
        return Ok(());
    }
    Err(Exit::new(exit::NO_QUORUM, format!("not every seat is ready ({})", absentees(&status))))
}
