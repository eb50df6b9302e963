//! Equal requests compile once, in one server and among several.

use std::time::Duration;

use futures::future::join_all;
use rustix::process::Signal;
use tempfile::TempDir;
use tpubridge_client::{Client, Options};
use tpubridge_proto::v1::{self, Stage};

use crate::{
    graphs::scale,
    server::{Pending, Server, compile, eventually, stored},
};

/// Flags for servers that share a store. A lease is long enough to be kept on a busy machine.
pub const SHARING: &str = "--warm cpu --workers 1 --lease 5s";

async fn begin_many(server: &Server, count: usize, stage: Stage) -> Vec<Pending> {
    join_all((0..count).map(|_| server.begin(scale(2.0), stage))).await
}

/// How many of `calls` compiled. All must succeed, with the same executable.
async fn misses(calls: impl IntoIterator<Item = Pending>) -> usize {
    let results = join_all(calls).await.into_iter();
    let all: Vec<v1::Executable> = results.map(|result| result.unwrap().unwrap()).collect();
    assert!(all.iter().all(|executable| executable.content == all[0].content));
    all.iter().filter(|executable| !executable.cache_hit).count()
}

#[tokio::test]
async fn sixty_four_equal_requests_cause_one_compile() {
    let server = Server::start("--warm cpu --workers 2 --queue 1");
    let paused = server.pause_compilers();
    let calls = begin_many(&server, 64, Stage::Compiling).await;
    drop(paused);
    assert_eq!(misses(calls).await, 1);
    assert_eq!((server.finished("lower"), server.finished("compile")), (1, 1));
}

pub async fn two_servers_compile_once([holder, other]: [Server; 2]) {
    let paused = holder.pause_compilers();
    let first = begin_many(&holder, 32, Stage::Compiling).await;
    let second = begin_many(&other, 32, Stage::Waiting).await;
    // Longer than the lease, which the holder must therefore have renewed.
    tokio::time::sleep(Duration::from_secs(7)).await;
    drop(paused);
    assert_eq!(misses(first.into_iter().chain(second)).await, 1);
    assert_eq!([holder.finished("compile"), other.finished("compile")], [1, 0]);

    // Now with no head start, so that the two race for each lease.
    for factor in 3..13 {
        let calls = [&holder, &other].repeat(32).into_iter().map(|server| {
            let client = server.client();
            tokio::spawn(async move { compile(&client, scale(factor as f32)).await })
        });
        assert_eq!(misses(calls).await, 1);
    }
    assert_eq!(holder.finished("compile") + other.finished("compile"), 11);
}

pub async fn the_survivors_compile_once([holder, second, third]: [Server; 3]) {
    let _paused = holder.pause_compilers();
    let lost = begin_many(&holder, 32, Stage::Compiling).await;
    let mut calls = begin_many(&second, 16, Stage::Waiting).await;
    calls.extend(begin_many(&third, 16, Stage::Waiting).await);
    holder.process().signal(Signal::KILL);

    // The dead server's callers try again elsewhere, as they would behind a balancer.
    let elsewhere = Client::remote(&second.address, Options::default()).unwrap();
    for call in lost {
        assert!(call.await.unwrap().is_err());
        let client = elsewhere.clone();
        calls.push(tokio::spawn(async move { compile(&client, scale(2.0)).await }));
    }
    assert_eq!(misses(calls).await, 1);
    assert_eq!(second.finished("compile") + third.finished("compile"), 1);
}

#[tokio::test]
async fn servers_that_share_a_folder_compile_once() {
    let cache = TempDir::new().unwrap();
    two_servers_compile_once([(); 2].map(|()| Server::on(cache.path(), SHARING))).await;
    assert_eq!(stored(cache.path(), "executables").len(), 11);
    assert!(stored(cache.path(), "leases").is_empty());
}

#[tokio::test]
async fn the_lease_of_a_killed_server_passes_to_one_other() {
    let cache = TempDir::new().unwrap();
    the_survivors_compile_once([(); 3].map(|()| Server::on(cache.path(), SHARING))).await;
}

#[tokio::test]
async fn the_first_caller_can_leave_without_failing_the_others() {
    let server = Server::start("--warm cpu --workers 1");
    let (worker, paused) = (server.compilers(), server.pause_compilers());
    let first = server.begin(scale(2.0), Stage::Compiling).await;
    let second = server.begin(scale(2.0), Stage::Compiling).await;
    first.abort();
    eventually("the first has left", || server.metric("requests_in_flight") == 1.0).await;
    drop(paused);
    second.await.unwrap().unwrap();
    assert_eq!(server.compilers(), worker);
}

#[tokio::test]
async fn work_stops_when_all_its_callers_have_left() {
    let cache = TempDir::new().unwrap();
    let server = Server::on(cache.path(), SHARING);
    let paused = server.pause_compilers();
    let calls = begin_many(&server, 3, Stage::Compiling).await;
    assert_eq!(stored(cache.path(), "leases").len(), 1);
    calls.iter().for_each(Pending::abort);
    eventually("the worker is killed", || !paused.0[0].is_alive()).await;
    eventually("the lease is released", || stored(cache.path(), "leases").is_empty()).await;
    assert!(!server.hits(scale(2.0)).await);
}
