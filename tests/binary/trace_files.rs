//! Trace files over time: rotation, compression, retention, and a disk that takes no more.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use crate::harness::*;

const TASK: &str = "[tasks.find]\ndone = { tool = 'search', args = { q = 'launch' } }";
const DAY: Duration = Duration::from_secs(24 * 3600);

fn names(lab: &Lab, ending: &str) -> Vec<String> {
    let all = std::fs::read_dir(lab.path("trace")).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    all.filter(|name| name.ends_with(ending)).collect::<BTreeSet<_>>().into_iter().collect()
}

/// `None` if the file has just gone.
fn text(lab: &Lab, name: &str) -> Option<String> {
    let (mut file, mut text) = (File::open(lab.path("trace").join(name)).ok()?, String::new());
    match name.ends_with(".gz") {
        true => flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap(),
        false => file.read_to_string(&mut text).unwrap(),
    };
    Some(text)
}

fn age(lab: &Lab, name: &str, by: Duration) {
    File::open(lab.path("trace").join(name)).unwrap().set_modified(SystemTime::now() - by).unwrap();
}

/// A proxy around `cat`, which hands each line back, so that the test answers its own calls.
fn echo(lab: &Lab, flags: &str) -> Process {
    Process::start(&mut lab.proxy("stdio", &format!("{flags} -- cat")))
}

fn search(client: &Process, id: u64, word: &str) {
    client.ask(&call(id).replace("launch", word));
    client.ask(&answer(id));
}

#[test]
fn full_files_are_compressed_and_hold_every_record_once() {
    let lab = Lab::plain();
    let client = echo(&lab, "--run r1 --trace-rotate 2KiB");
    (1..=60).for_each(|id| search(&client, id, "launch"));
    until(|| (names(&lab, ".jsonl").len() == 1).then_some(()));
    client.finish();

    let files = [names(&lab, ".gz"), names(&lab, ".jsonl")].concat();
    let texts: Vec<_> = files.iter().map(|name| text(&lab, name).unwrap()).collect();
    assert!(texts.len() > 4 && texts.iter().all(|text| text.len() <= 2048 && text.ends_with('\n')), "{texts:?}");
    let calls: Vec<_> = texts.concat().lines().filter_map(|line| parse(line)["seq"].as_u64()).collect();
    assert_eq!(calls, Vec::from_iter(1..=60));
    assert_eq!(lab.path("trace").join(&files[0]).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(lab.scored_runs("run calls"), (vec!["r1 60".into()], String::new()));
}

#[test]
fn score_beside_a_rotating_proxy_misses_and_repeats_nothing() {
    let lab = Lab::plain();
    let client = echo(&lab, "--run r1 --trace-rotate 1KiB");
    let (answered, done) = (AtomicU64::new(0), AtomicBool::new(false));
    search(&client, 0, "launch");
    std::thread::scope(|threads| {
        let (answered, done) = (&answered, &done);
        threads.spawn(move || {
            for id in 1..=1500 {
                search(&client, id, "launch");
                answered.store(id, SeqCst);
            }
            client.finish();
            done.store(true, SeqCst);
        });
        until(|| {
            let (is_done, before) = (done.load(SeqCst), answered.load(SeqCst));
            let calls: u64 = lab.scored_runs("calls").0[0].parse().unwrap();
            assert!((before + 1..=answered.load(SeqCst) + 2).contains(&calls), "{calls} calls, after {before}");
            is_done.then_some(())
        });
    });
}

#[test]
fn a_file_that_is_compressed_after_score_has_listed_it_is_still_read() {
    let lab = Lab::plain();
    let client = echo(&lab, "--run r1");
    search(&client, 1, "launch");
    client.finish();
    // `score` lists its files, and then waits at this pipe, whose name comes first.
    assert!(std::process::Command::new("mkfifo").arg(lab.path("a.jsonl")).status().unwrap().success());
    let score = Process::start(&mut lab.tooltap("score --final --by run --format json a.jsonl trace"));
    let pipe = File::create(lab.path("a.jsonl")).unwrap();
    let listed = names(&lab, ".jsonl").remove(0);
    let keeper = echo(&lab, "--trace-keep 1d");
    until(|| text(&lab, &listed).is_none().then_some(()));
    keeper.finish();
    drop(pipe);
    assert_eq!(row(&parse(&score.finish().stdout)[0], "run calls"), "r1 1");
}

#[test]
fn what_a_kill_leaves_of_a_compression_is_read_once_and_tidied_by_the_next_proxy() {
    let lab = Lab::plain();
    // Calls outside any run are counted line by line, so a copy would show.
    for _ in 0..2 {
        let serve = Serve::start(&lab, "");
        serve.exchange("/mcp", &[], &call(1), &answer(1));
        serve.process.signal(Signal::KILL);
    }
    let [renamed, drafted] = names(&lab, ".jsonl").try_into().unwrap();
    lab.write(&format!("trace/{renamed}.gz"), gzip(text(&lab, &renamed).unwrap()));
    lab.write(&format!("trace/{}", drafted.replace(".jsonl", ".part")), &gzip("cut short")[..12]);
    assert_has(&lab.scored_runs("run").1, "(2 times");

    let keeper = echo(&lab, "--trace-keep 1d");
    until(|| (names(&lab, ".jsonl").len() == 1).then_some(()));
    keeper.finish();
    assert_eq!((names(&lab, ".gz").len(), names(&lab, ".part").len()), (2, 0));
    assert_has(&lab.scored_runs("run").1, "(2 times");
}

#[test]
fn retention_spares_young_files_files_of_others_and_files_being_written() {
    let lab = Lab::plain();
    let record = |run| {
        let client = echo(&lab, &format!("--run {run}"));
        search(&client, 1, "launch");
        let holds_run = |name: &String| text(&lab, name).unwrap().contains(&format!(r#""run":"{run}""#));
        (client, names(&lab, ".jsonl").into_iter().find(holds_run).unwrap())
    };
    let [(old, old_file), (young, young_file), (_live, live_file)] = ["old", "young", "live"].map(record);
    _ = (old.finish(), young.finish());
    lab.write("trace/theirs.jsonl", r#"{"v":1,"kind":"run","run":"theirs","experiment":"default","arm":"default"}"#);
    [&*old_file, &live_file, "theirs.jsonl"].into_iter().for_each(|name| age(&lab, name, 3 * DAY));
    age(&lab, &young_file, DAY);

    let keeper = echo(&lab, "--trace-keep 2d");
    until(|| text(&lab, &young_file).is_none().then_some(()));
    keeper.finish();
    assert_eq!(
        lab.scored_runs("run calls"),
        (["live 1", "theirs 0", "young 1"].map(String::from).into(), String::new())
    );
    let compressed = lab.path(&format!("trace/{young_file}.gz")).metadata().unwrap();
    assert!(compressed.modified().unwrap().elapsed().unwrap() >= DAY, "compression made it younger");
}

#[test]
fn a_quiet_proxy_expires_its_own_records_and_at_last_the_names_of_their_runs() {
    let lab = Lab::plain();
    let client = echo(&lab, "--run forgotten --trace-keep 1s");
    search(&client, 1, "launch");
    until(|| (names(&lab, ".expired.jsonl.gz").len() == 1).then_some(()));
    until(|| names(&lab, ".gz").is_empty().then_some(()));
    assert_eq!(lab.trace(), "");
    search(&client, 2, "launch");
    assert_eq!(client.finish().stderr, "");
}

#[test]
fn a_run_that_has_partly_expired_is_left_out_and_not_scored_as_failed() {
    let lab = Lab::treated(TASK);
    let session = |run, word| {
        let client = echo(&lab, &format!("--run {run} --task find"));
        search(&client, 1, word);
        client.finish();
    };
    session("split", "launch");
    age(&lab, &names(&lab, ".jsonl")[0], 3 * DAY);
    session("split", "lunch");
    session("whole", "lunch");
    assert_eq!(lab.scored_runs("run completed").0, ["split true", "whole false"]);

    let sweep = || {
        let keeper = echo(&lab, "--trace-keep 2d");
        until(|| (names(&lab, ".jsonl").len() == 1).then_some(()));
        keeper.finish();
        let (runs, warnings) = lab.scored_runs("run completed");
        assert_eq!(runs, ["whole false"]);
        assert_has(&warnings, "1 run left out, for records that have expired (such as `split`)");
    };
    sweep();
    // However old the marks are, they stay while a file that began before them does.
    let marks = names(&lab, ".expired.jsonl.gz").remove(0);
    age(&lab, &marks, 3 * DAY);
    let later = names(&lab, ".gz").into_iter().find(|name| *name != marks).unwrap();
    std::fs::rename(lab.path("trace").join(&later), lab.path(&format!("trace/2001{}", &later[4..]))).unwrap();
    sweep();
}

#[test]
fn a_folder_that_is_deleted_under_a_proxy_is_made_again_and_the_loss_is_counted() {
    let lab = Lab::treated(TASK);
    let client = echo(&lab, "--run r1 --task find");
    search(&client, 1, "launch");
    std::fs::remove_dir_all(lab.path("trace")).unwrap();
    while !client.stderr.line().contains("was deleted while it was written, with 2 records") {}
    search(&client, 2, "lunch");
    assert_has(&client.finish().stderr, "lost 2 records in all");
    assert_eq!(lab.table("call", "seq"), ["2"]);
    assert_has(&lab.scored_runs("run").1, "the trace lacks records");
}

#[test]
fn a_size_or_a_time_that_makes_no_sense_is_refused() {
    for (flag, cause) in [("rotate 0", "1KiB"), ("rotate big", "64MiB"), ("keep 0s", "1s"), ("keep 30", "30d")] {
        let ended = Lab::plain().run(&format!("stdio --trace-{flag} -- cat"));
        assert_eq!(ended.code, Some(2));
        assert_has(&ended.stderr, cause);
    }
}

/// Only Linux can set the limits of another process.
#[cfg(target_os = "linux")]
mod full_disk {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    use super::*;

    const LOST: &str = "the trace lacks records that could not be kept";

    /// No file of the proxy's may grow past `bytes`.
    fn limit(serve: &Serve, bytes: Option<u64>) {
        let maximum = getrlimit(Resource::Fsize).maximum;
        prlimit(Some(serve.process.pid()), Resource::Fsize, Rlimit { current: bytes.or(maximum), maximum }).unwrap();
    }

    fn search(serve: &Serve, run: &str, word: &str) {
        let headers = [("tooltap-run", run), ("tooltap-task", "find")];
        let got = serve.exchange("/mcp", &headers, &call(1).replace("launch", word), &answer(1));
        assert_eq!(got, guided(&answer(1)));
    }

    /// `hit` completes its task in a call that is lost, and `unborn` loses its `run` record too.
    fn lose_records(lab: &Lab, room: impl Fn(u64) -> u64) -> Serve {
        let serve = Serve::start(lab, "");
        ["spared", "hit"].into_iter().for_each(|run| search(&serve, run, "lunch"));
        limit(&serve, Some(room(lab.trace().len() as u64)));
        ["hit", "unborn"].into_iter().for_each(|run| search(&serve, run, "launch"));
        serve
    }

    fn assert_marked(lab: &Lab) {
        let (runs, warnings) = lab.scored_runs("run arm completed");
        assert_eq!(runs, ["hit guided -", "spared guided false", "unborn guided -"]);
        assert_has(&warnings, LOST);
    }

    #[test]
    fn runs_are_marked_once_there_is_room_though_no_call_follows() {
        let lab = Lab::treated(TASK);
        // Each record is refused part of the way through.
        let serve = lose_records(&lab, |size| size + 20);
        limit(&serve, None);
        until(|| names(&lab, ".gap").is_empty().then_some(()));
        serve.process.signal(Signal::KILL);
        assert_marked(&lab);
    }

    #[test]
    fn runs_are_marked_at_the_end_in_a_new_file_if_the_old_one_takes_no_more() {
        let lab = Lab::treated(TASK);
        assert_has(&lose_records(&lab, |size| size).stop().stderr, "lost 3 records in all");
        assert_marked(&lab);
    }

    #[test]
    fn if_there_is_never_room_every_run_of_that_time_is_incomplete() {
        for signal in [Signal::TERM, Signal::KILL] {
            let lab = Lab::treated(TASK);
            lose_records(&lab, |_| 0).process.signal(signal);
            search(&Serve::start(&lab, ""), "later", "lunch");
            let early = json!({"v": 1, "kind": "run", "run": "early", "experiment": "trial", "arm": "guided",
                               "task": "find", "at_us": 1});
            lab.write("trace/early.jsonl", early.to_string());
            let (runs, warnings) = lab.scored_runs("run completed");
            assert_eq!(runs, ["early false", "hit -", "later false", "spared -"]);
            assert_has(&warnings, LOST);
        }
    }
}
