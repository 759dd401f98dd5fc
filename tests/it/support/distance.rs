//! A relay that makes a server on loopback seem far away, and counts the round trips to it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{Instant, sleep, sleep_until},
};

use super::*;

pub struct Distance {
    /// The server's URL, by way of the relay.
    pub url: String,
    round_trips: Arc<AtomicU64>,
}

impl Distance {
    pub async fn to(url: &str, round_trip: Duration) -> Self {
        let (mut url, listener) =
            (url::Url::parse(url).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (port, round_trips) = (url.port().unwrap(), Arc::<AtomicU64>::default());
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let count = round_trips.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
                client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
                let ((from_client, to_client), (from_server, to_server)) =
                    (client.into_split(), server.into_split());
                // A round trip begins whenever the client speaks after the server has.
                let (is_answered, count) = (Arc::new(AtomicBool::new(true)), count.clone());
                let answered = is_answered.clone();
                let on_request =
                    move || _ = count.fetch_add(is_answered.swap(false, SeqCst).into(), SeqCst);
                tokio::spawn(carry(from_client, to_server, Duration::ZERO, on_request));
                tokio::spawn(carry(from_server, to_client, round_trip, move || {
                    answered.store(true, SeqCst)
                }));
            }
        });
        Self { url: url.as_str().trim_end_matches('/').to_owned(), round_trips }
    }

    /// The fewest that any of several refunds waits for, which leaves the background's out.
    pub async fn round_trips_of_a_refund(&self, shop: &Shop, agent: &WebClient) -> u64 {
        let mut counts = Vec::new();
        for n in 0..8 {
            let arguments =
                refund(&shop.paypal.sell(&format!("buyer-{n}"), "20.00 USD").await, "1.00");
            let before = self.round_trips.load(SeqCst);
            agent
                .call("create_refund", with(arguments, "idempotency_key", n.to_string()))
                .await
                .is("confirmed");
            counts.push(self.round_trips.load(SeqCst) - before);
        }
        counts.into_iter().min().unwrap()
    }

    pub async fn round_trips_within(&self, time: Duration) -> u64 {
        let before = self.round_trips.load(SeqCst);
        sleep(time).await;
        self.round_trips.load(SeqCst) - before
    }
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    on_delivery: impl Fn(),
) {
    let (sender, mut on_the_way) = mpsc::channel::<(Instant, Vec<u8>)>(4096);
    let read = async move {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut bytes).await {
            let _ = sender.send((Instant::now() + delay, bytes[..count].to_vec())).await;
        }
    };
    let write = async move {
        while let Some((due, bytes)) = on_the_way.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            on_delivery();
            let _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(read, write);
}
