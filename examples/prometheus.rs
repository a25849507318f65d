//! Takes locks in a loop, and serves their metrics to Prometheus on this machine only.
//!
//! With the `REDFENCE_NODES` that `redfence dev` prints:
//!
//! ```sh
//! cargo run --features metrics --example prometheus -- 9464
//! curl http://127.0.0.1:9464/metrics
//! ```

use std::{error::Error, net::Ipv4Addr, time::Duration};

use metrics_exporter_prometheus::PrometheusBuilder;
use redfence::{Client, Config};

/// In seconds: from one round trip to a long wait.
const BUCKETS: [f64; 11] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let port: u16 = std::env::args().nth(1).map_or(Ok(9464), |port| port.parse())?;
    PrometheusBuilder::new()
        .with_http_listener((Ipv4Addr::LOCALHOST, port))
        .set_buckets(&BUCKETS)?
        .install()?;
    let client = Client::connect(Config::from_env()?).await?;
    println!("serving http://127.0.0.1:{port}/metrics until Ctrl-C");

    tokio::select! {
        _ = futures::future::join(work(&client), work(&client)) => {}
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }
    client.shutdown().await;
    Ok(())
}

async fn work(client: &Client) {
    let lock = client.mutex("example:report");
    loop {
        match lock.try_lock_for(Duration::from_secs(1)).await {
            Ok(_guard) => tokio::time::sleep(Duration::from_millis(20)).await,
            Err(error) => {
                eprintln!("{error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
