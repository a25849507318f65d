//! The coupon tables, and the steps that a request takes on them.

use redfence::{Claim, Result};
use serde::Serialize;

// This SQL suits both databases. No constraint stops a second redemption: that is the lock's job.
pub const TABLES: &str = "
    CREATE TABLE coupons (id BIGINT PRIMARY KEY, used BOOLEAN NOT NULL);
    CREATE TABLE redemptions (coupon BIGINT NOT NULL);";
pub const ISSUE: &str = "
    WITH RECURSIVE ids(id) AS
        (SELECT CAST(0 AS BIGINT) UNION ALL SELECT id + 1 FROM ids WHERE id + 1 < $1)
    INSERT INTO coupons SELECT id, FALSE FROM ids";
pub const READ: &str = "SELECT used FROM coupons WHERE id = $1";
pub const WRITES: [&str; 2] =
    ["UPDATE coupons SET used = TRUE WHERE id = $1", "INSERT INTO redemptions VALUES ($1)"];
pub const COUNT: &str = "
    SELECT (SELECT count(*) FROM coupons), count(DISTINCT coupon), count(*) - count(DISTINCT coupon)
    FROM redemptions";

/// A database of coupons. A step that is given a claim goes through the fence, and every step is
/// committed before it returns.
pub trait Coupons {
    const NAME: &str;
    /// How many requests at once keep it busy.
    const TASKS: u16;

    async fn is_used(&self, coupon: i64, claim: Option<Claim>) -> Result<bool>;

    /// Trusts the caller to have looked first.
    async fn redeem(&self, coupon: i64, claim: Option<Claim>) -> Result<()>;

    async fn count(&self) -> Result<Counts>;

    /// Removes all that the demo has stored.
    async fn remove(self) -> Result<()>;
}

/// The columns of [`COUNT`].
#[derive(Serialize)]
pub struct Counts {
    pub coupons: i64,
    pub redeemed: i64,
    /// Redemptions of a coupon after its first.
    pub double_redemptions: i64,
}
