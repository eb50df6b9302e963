//! The load benchmark. It prints speeds and does not judge them.
//!
//! ```sh
//! cargo test --release -p tpubridge --test service load -- --ignored --nocapture
//! ```

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::future::join_all;
use tpubridge_client::{Client, Code, Diagnostics, v1};

use crate::{
    graphs::{binary, product, request, scale},
    server::{Server, compile, eventually},
};

const CLIENTS: usize = 64;
const REQUESTS: usize = 10_000;
const ROUNDS: usize = 5;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn mixed_requests_then_hits() {
    // The memory cache is small, so that it is full early and what grows after that is a leak.
    let server = Server::start("--warm cpu --queue 8 --cache-memory 8MiB --log-level info");
    let key: Arc<str> = server.compile(scale(2.0)).await.unwrap().key.into();
    let clients: Vec<Client> = (0..CLIENTS).map(|_| server.client()).collect();

    println!("{REQUESTS} mixed requests from {CLIENTS} clients");
    let mut memory = Vec::new();
    for round in 0..ROUNDS {
        let (key, first) = (key.clone(), round * REQUESTS / ROUNDS);
        let call = move |client, index| mixed(client, first + index, key.clone());
        let figures = drive(&clients, REQUESTS / ROUNDS, call).await;
        memory.push(server.process().mebibytes("RssAnon"));
        println!("  {figures}; the server holds {:.0} MiB", memory[round]);
    }
    println!("  {} lowerings, {} compiles", server.finished("lower"), server.finished("compile"));
    // The allocator's reserves come and go, but a leak raises the floor.
    let (early, late) = (memory[0].max(memory[1]), memory[ROUNDS - 2].min(memory[ROUNDS - 1]));
    assert!(late <= early * 1.25, "memory grew: {memory:?}");
    eventually("nothing is held", || server.metric("bytes_in_flight") == 0.0).await;
    assert_eq!(server.metric("worker_deaths_total") + server.metric("store_errors_total"), 0.0);

    let hit =
        async |client: Client, _| compile(&client, scale(2.0)).await.map(|e| assert!(e.cache_hit));
    println!("{REQUESTS} hits on a small graph from {CLIENTS} clients");
    println!("  {}", drive(&clients, REQUESTS, hit).await);
}

/// Of each hundred: 2 new compiles, 10 renamed graphs, 3 graphs of 256 KB, 5 checks, 5 lowerings,
/// 5 bad graphs, 5 fetches, 5 lists of targets, and 60 hits.
async fn mixed(client: Client, index: usize, key: Arc<str>) -> Result<(), Diagnostics> {
    let renamed = || product(&format!("n{index}/"), &[2.0]);
    // Multiplying by a prime deals the kinds out evenly.
    match index * 37 % 100 {
        0..2 => compile(&client, scale(index as f32 + 0.5)).await.map(drop),
        2..12 => compile(&client, request(renamed(), "cpu")).await.map(|e| assert!(e.cache_hit)),
        12..15 => {
            let large =
                binary("Mul", &format!("n{index}/"), [1, 2, 3, 4, 5, 6, 7, 8].repeat(32 << 10));
            compile(&client, request(large, "cpu")).await.map(drop)
        }
        15..20 => {
            let check = v1::CheckRequest { program: Some(renamed()), ..Default::default() };
            client.check(check).await.map(|checked| assert_eq!(checked.diagnostics, []))
        }
        20..25 => {
            let lower = v1::LowerRequest { program: Some(renamed()), no_cache: true };
            client.lower(lower).await.map(drop)
        }
        25..30 => {
            match compile(&client, request(binary("NoSuchOp", "", vec![0; 4]), "cpu")).await {
                Err(refused) if refused.0[0].code() == Code::UnsupportedOp => Ok(()),
                other => other.map(|_| panic!("a bad graph compiled")),
            }
        }
        30..35 => client.fetch_executable(&key).await.map(drop),
        35..40 => client.list_targets().await.map(drop),
        _ => compile(&client, scale(2.0)).await.map(|executable| assert!(executable.cache_hit)),
    }
}

/// Makes `count` calls, each client one at a time. Any error but load shedding fails the run.
async fn drive<F: Future<Output = Result<(), Diagnostics>> + Send>(
    clients: &[Client],
    count: usize,
    call: impl Fn(Client, usize) -> F + Clone + Send + 'static,
) -> String {
    let (next, started) = (Arc::new(AtomicUsize::new(0)), Instant::now());
    let tasks = clients.iter().cloned().map(|client| {
        let (next, call) = (next.clone(), call.clone());
        tokio::spawn(async move {
            let mut times = Vec::new();
            loop {
                let (index, started) = (next.fetch_add(1, Relaxed), Instant::now());
                if index >= count {
                    return times;
                }
                match call(client.clone(), index).await {
                    Ok(()) => times.push(started.elapsed()),
                    Err(refused) => assert_eq!(refused.0[0].code(), Code::Overloaded, "{refused}"),
                }
            }
        })
    });
    let mut times: Vec<Duration> =
        join_all(tasks).await.into_iter().flat_map(Result::unwrap).collect();
    times.sort();
    let rate = times.len() as f64 / started.elapsed().as_secs_f64();
    let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
    format!("{rate:.0} a second, median {median:.1?}, p99 {p99:.1?}, {} shed", count - times.len())
}
