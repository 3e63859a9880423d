//! Keeps work on a large message from holding up the other connections of its thread. The task that has the message runs on
//! another thread for as long as it does. Tokio's own way, `block_in_place`, needs a scheduler that costs every call a tenth more.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};

use tokio::sync::{Notify, Semaphore};

/// Work on fewer bytes stays where it is, since changing threads costs about as much as passing on 100 KiB.
pub const LARGE: usize = 2 << 20;
/// A task counts for its bytes in MiB, and for at most this.
const HEAVIEST: usize = 16;

/// Treating a message takes several times its size, so only about one of the largest is worked on for each core.
static TURNS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from) * HEAVIEST + HEAVIEST / 2)
});

tokio::task_local! {
    /// The bytes of large work that this task has in hand.
    static IN_HAND: Arc<AtomicUsize>;
}

/// The task runs on another thread until this is dropped.
#[must_use]
pub struct Aside(Option<(Arc<AtomicUsize>, usize)>);

impl Aside {
    /// Whether the task did move.
    pub fn is_large(&self) -> bool {
        self.0.is_some()
    }
}

impl Drop for Aside {
    fn drop(&mut self) {
        self.0.iter().for_each(|(in_hand, size)| _ = in_hand.fetch_sub(*size, Relaxed));
    }
}

/// Before work on `size` bytes. It does nothing if they are few, or the task is not [`movable`].
pub async fn step_aside(size: usize) -> Aside {
    let Some(in_hand) = (size >= LARGE).then(|| IN_HAND.try_with(Arc::clone).ok()).flatten() else {
        return Aside(None);
    };
    in_hand.fetch_add(size, Relaxed);
    let aside = Aside(Some((in_hand, size)));
    tokio::task::yield_now().await;
    aside
}

/// Whether this task has large work in hand.
pub fn is_aside() -> bool {
    IN_HAND.try_with(|in_hand| in_hand.load(Relaxed) > 0).unwrap_or(false)
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// A task that may [`step_aside`].
pub fn movable<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    let in_hand = Arc::<AtomicUsize>::default();
    run(Box::pin(IN_HAND.scope(in_hand.clone(), task)), in_hand)
}

async fn run<T: Send + 'static>(mut task: Pin<Box<dyn Future<Output = T> + Send>>, in_hand: Arc<AtomicUsize>) -> T {
    loop {
        let in_place = poll_fn(|context| match in_hand.load(Relaxed) {
            0 => task.as_mut().poll(context).map(Some),
            _ => Poll::Ready(None),
        });
        if let Some(outcome) = in_place.await {
            return outcome;
        }
        // It has no turn while it waits, since it may be waiting for other large work.
        let turn = TURNS.acquire_many((in_hand.load(Relaxed) >> 20).min(HEAVIEST) as u32).await;
        let woken = Arc::new(Woken(Notify::new()));
        let waker = Waker::from(woken.clone());
        let stretch = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            (task.as_mut().poll(&mut Context::from_waker(&waker)), task)
        });
        task = match stretch.await.map_err(|error| error.try_into_panic()) {
            Ok((Poll::Ready(outcome), _)) => return outcome,
            Ok((Poll::Pending, task)) => task,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down.
            Err(Err(_)) => pending().await,
        };
        woken.0.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn the_threads_other_tasks_go_on_during_each_stretch_of_large_work_and_the_task_then_comes_back() {
        let waits_for_another_task = || {
            let (ran, has_run) = mpsc::channel();
            tokio::spawn(async move { ran.send(()) });
            has_run.recv_timeout(Duration::from_secs(20)).is_ok()
        };
        let pause = || tokio::time::sleep(Duration::from_millis(1));
        let task = movable(async move {
            let aside = step_aside(LARGE).await;
            let first = waits_for_another_task();
            pause().await;
            let second = waits_for_another_task();
            drop(aside);
            pause().await;
            let _small = step_aside(LARGE - 1).await;
            (first, second, std::thread::current().id())
        });
        assert_eq!(task.await, (true, true, std::thread::current().id()));
    }
}
