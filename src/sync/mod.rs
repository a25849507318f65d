//! The kinds of lock. Each is a way to make a [`Lock`], and they all run on the one engine.

mod election;
mod lock;
mod multi;
mod mutex;
mod reentrant;
mod rw_lock;
mod semaphore;
mod striped;
mod turnstile;

pub(crate) use self::turnstile::Turnstiles;
pub use self::{
    election::{Election, Leader},
    lock::Lock,
    reentrant::Owner,
    rw_lock::RwLock,
    striped::Striped,
};
