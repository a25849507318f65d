//! Readers, writers and downgrading.

use redfence::{Access, Error, Loss};

use crate::support::*;

#[tokio::test]
async fn a_writer_waits_for_the_last_reader() {
    let (_cluster, [one, two, writer]) = start(3).await;
    let (read, write) = (one.rw_lock("a").read(), writer.rw_lock("a").write());
    // Tasks that ask together share a lease, which must last as long as any of them.
    let (first, second) = tokio::try_join!(read.try_lock(), read.try_lock()).unwrap();
    let third = two.rw_lock("a").read().try_lock().await.unwrap();
    assert_eq!(third.claim().access, Access::Shared);
    for reader in [third, first, second] {
        assert!(reader.is_held() && !is_free(&write).await);
        reader.release().await.unwrap();
    }
    let _writer = write.try_lock().await.unwrap();
    assert!(!is_free(&read).await);
}

#[tokio::test]
async fn a_reader_that_expires_takes_no_other_reader_with_it() {
    let (_cluster, [one, two]) = start(3).await;
    let lasting = one.rw_lock("a").read().lock().await.unwrap();
    let brief = one.rw_lock("a").read().lease(ms(300)).no_renewal().lock().await.unwrap();
    assert_eq!(brief.lost().await, Loss::Expired);
    assert!(!is_free(&two.mutex("a")).await);
    lasting.release().await.unwrap();
    assert!(soon(two.mutex("a").lock()).await.unwrap().is_held());
}

#[tokio::test]
async fn later_readers_queue_behind_a_waiting_writer_and_enter_together() {
    let (_cluster, [one, two, writer]) = start(3).await;
    let reader = one.rw_lock("a").read().lock().await.unwrap();
    let writer = enqueue(&one, "a", 1, writer.rw_lock("a").write()).await;
    assert!(!is_free(&one.rw_lock("a").read()).await);
    until_queued(&one, "a", 1).await;
    let second = enqueue(&one, "a", 2, one.rw_lock("a").read()).await;
    let third = enqueue(&one, "a", 3, two.rw_lock("a").read()).await;

    drop(reader);
    let written = soon(writer).await.unwrap().token();
    let (second, third) = soon(async { tokio::try_join!(second, third) }).await.unwrap();
    assert!(second.token() > written && third.token() > written);
}

#[tokio::test]
async fn a_writer_that_gives_up_lets_in_the_readers_behind_it() {
    let (_cluster, [one, two, writer]) = start(3).await;
    let _reader = one.rw_lock("a").read().lock().await.unwrap();
    let writer = enqueue(&one, "a", 1, writer.rw_lock("a").write()).await;
    let behind = enqueue(&one, "a", 2, two.rw_lock("a").read()).await;
    writer.abort();
    assert!(soon(behind).await.unwrap().is_held());
}

#[tokio::test]
async fn a_downgraded_guard_admits_readers_only_and_is_still_renewed() {
    let (_cluster, [client, reader, writer]) = start(3).await;
    let mut guard = client.rw_lock("a").write().lease(secs(2)).lock().await.unwrap();
    let reader = enqueue(&client, "a", 1, reader.rw_lock("a").read()).await;
    let writer = enqueue(&client, "a", 2, writer.rw_lock("a").write()).await;
    let token = guard.token();

    guard.downgrade().unwrap();
    guard.downgrade().unwrap();
    assert_eq!((guard.token(), guard.claim().access), (token, Access::Shared));
    drop(soon(reader).await.unwrap());
    outlast(&guard).await;
    assert!(!writer.is_finished());
    guard.release().await.unwrap();
    assert!(soon(writer).await.unwrap().token() > token);
}

#[tokio::test]
async fn a_downgraded_guard_is_not_passed_on_as_a_write_guard() {
    let (_cluster, [client, other]) = start(3).await;
    let write = client.rw_lock("a").write();
    let downgrade = async { write.lock().await.unwrap().downgrade().unwrap() };
    let ((), next) = tokio::join!(biased; downgrade, write.lock());
    assert!(is_free(&client.mutex("later")).await);
    assert!(!is_free(&other.rw_lock("a").read()).await, "a reader beside {next:?}");
}

#[tokio::test]
async fn downgrading_does_not_lengthen_a_fixed_lease_or_revive_a_lost_one() {
    let (_cluster, [client]) = start(3).await;
    let mut guard = client.mutex("a").lease(secs(1)).no_renewal().lock().await.unwrap();
    let before = guard.remaining();
    guard.downgrade().unwrap();
    assert!(is_free(&client.mutex("later")).await && guard.remaining() <= before);
    assert_eq!(guard.lost().await, Loss::Expired);
    assert!(matches!(guard.downgrade(), Err(Error::Lost(Loss::Expired))));
}
