//! Tokens rise from holder to holder, even where the clock is of no help.

use redfence::{Client, Token, testing::LocalCluster};

use crate::support::*;

/// An hour past `token`, which no clock reaches during a test.
fn far_above(token: Token) -> i64 {
    token.get() + 3_600_000_000
}

/// Makes a node remember a holder with this token, as after its clock was ahead.
async fn raise_floor(cluster: &LocalCluster, node: usize, token: i64) {
    let raise = "redis.call('HSET', KEYS[1], 'tokens', struct.pack('<dd', ARGV[1], ARGV[1]))";
    let () = command(cluster, node, &["EVAL", raise, "1", HASH, &token.to_string()]).await;
}

/// Takes and releases the lock as a new client, which has seen no token and reaches only `nodes`.
async fn token_from(cluster: &LocalCluster, nodes: &[usize]) -> redfence::Result<Token> {
    let network = cluster.proxied();
    (0..5).filter(|node| !nodes.contains(node)).for_each(|node| network.cut_off(node));
    let client = connect(network.config()).await;
    let guard = client.mutex("a").try_lock().await?;
    let token = guard.token();
    guard.release().await.map(|()| token)
}

/// With per-node counters, failed attempts raise A alone; {A, B, C} yields A's count, and then
/// {C, D, E} yields a lower one.
#[tokio::test]
async fn one_node_that_is_ahead_does_not_make_the_next_quorums_token_fall() {
    let (cluster, []) = start(5).await;
    let start = token_from(&cluster, &[0, 1, 2, 3, 4]).await.unwrap();
    for _ in 0..3 {
        blamed(token_from(&cluster, &[0]).await);
    }
    raise_floor(&cluster, 0, far_above(start)).await;

    let mut last = far_above(start);
    for quorum in [[0, 1, 2], [2, 3, 4], [0, 1, 3], [1, 2, 4]] {
        let token = token_from(&cluster, &quorum).await.unwrap().get();
        assert!(token > last, "{quorum:?} gave {token} after {last}");
        last = token;
    }
}

/// A cluster whose tokens are far ahead of its clocks, and a client that has run further ahead
/// than the nodes know.
async fn ahead_of_the_clock() -> (LocalCluster, Client, Client) {
    let (cluster, [eager, other]) = start(3).await;
    let guard = other.mutex("held").lock().await.unwrap();
    for node in 0..3 {
        raise_floor(&cluster, node, far_above(guard.token())).await;
    }
    for _ in 0..20 {
        assert!(!is_free(&eager.mutex("held")).await);
    }
    (cluster, eager, other)
}

#[tokio::test]
async fn a_token_is_above_that_of_a_holder_whose_lease_ran_out() {
    let (_cluster, eager, other) = ahead_of_the_clock().await;
    let expired = eager.mutex("a").lease(ms(300)).no_renewal().lock().await.unwrap();
    assert!(soon(other.mutex("a").lock()).await.unwrap().token() > expired.token());
}

#[tokio::test]
async fn a_token_is_above_that_of_a_holder_whose_lock_was_broken() {
    let (_cluster, eager, other) = ahead_of_the_clock().await;
    let broken = eager.mutex("a").lock().await.unwrap();
    other.admin().break_lock("a", true).await.unwrap();
    assert!(soon(other.mutex("a").lock()).await.unwrap().token() > broken.token());
}

/// Otherwise the fence, which has seen the writer's token, would refuse the reader.
#[tokio::test]
async fn a_readers_token_is_above_that_of_a_writer_who_downgraded() {
    let (_cluster, eager, other) = ahead_of_the_clock().await;
    let mut writer = eager.rw_lock("a").write().lock().await.unwrap();
    writer.downgrade().unwrap();
    let reader = soon(other.rw_lock("a").read().lock()).await.unwrap();
    assert!(reader.token() > writer.token(), "{reader:?} after {writer:?}");
}

#[tokio::test]
async fn a_writers_token_is_above_every_earlier_readers() {
    let (_cluster, eager, other) = ahead_of_the_clock().await;
    let reader = eager.rw_lock("a").read().lock().await.unwrap().token();
    assert!(soon(other.rw_lock("a").write().lock()).await.unwrap().token() > reader);
}
