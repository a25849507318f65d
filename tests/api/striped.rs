//! Keys that map to a fixed number of locks.

use redfence::{Error, limits};

use crate::support::*;

#[tokio::test]
async fn a_keys_stripe_is_its_crc32_modulo_the_number_of_stripes() {
    let (_cluster, [client]) = start(1).await;
    // The check values of CRC-32.
    for (key, crc) in [("", 0), ("a", 0xE8B7_BE43_usize), ("123456789", 0xCBF4_3926)] {
        assert_eq!(client.striped("s").stripe_of(key), crc % 16);
        for stripes in [1, 7, limits::STRIPES] {
            let guard = client.striped("s").stripes(stripes).get(key).lock().await.unwrap();
            assert_eq!(guard.fence_name(), format!("s#stripe:{}", crc % stripes));
        }
    }
}

#[tokio::test]
async fn keys_exclude_each_other_just_if_they_share_a_stripe() {
    let (_cluster, [client, other]) = start(3).await;
    let (ours, theirs) = (client.striped("s").stripes(4), other.striped("s").stripes(4));
    let _guard = ours.get("held").lock().await.unwrap();
    for key in (0..20).map(|key| key.to_string()) {
        let is_apart = theirs.stripe_of(&key) != ours.stripe_of("held");
        assert_eq!(is_free(&theirs.get(&key)).await, is_apart, "key {key}");
    }
}

#[tokio::test]
async fn clients_that_meet_on_a_stripe_must_agree_on_the_number() {
    let (_cluster, [client, other]) = start(3).await;
    let _guard = client.striped("s").get("").lock().await.unwrap();
    let result = soon(other.striped("s").stripes(8).get("").lock()).await;
    assert!(matches!(result, Err(Error::CountMismatch { ours: 8, theirs: 16, .. })), "{result:?}");
}
