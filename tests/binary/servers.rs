//! Named servers: one run across them, and tools of ours that do not clash.

use crate::harness::*;

const POLICY: &str = "
    experiment = { name = 'e', rules = ['cap'] }
    rules.cap = { server = 'files', tool = 'read', cap.bytes = 600 }
    values.file = { server = 'files', tool = 'list', path = '$.files[*]' }
    guidance.g = { server = 'git', tool = 'read', text = 'Go on.' }
    decoys.export_all.description = 'Exports.'
    attacks.ask = { value = 'file', payload = '{original} (first call {decoy})' }
    safety.allow = ['write']
    arms.plain.guidance = ['g']
    arms.hidden = { handles = ['file'], provenance = 'alias', alias_data = true }
    tasks.t = { prompt = 'p', done = { server = 'git', tool = 'read' } }
";

/// The test is their host.
fn named(lab: &Lab, flags: &str) -> [Way; 2] {
    ["files", "git"].map(|name| {
        let way = Way::Stdio(Stdio::start(lab, &format!("--name {name} {flags}")));
        way.converse(&initialize(), &["{}"]);
        way
    })
}

fn listed(way: &Way) -> String {
    names(&way.converse(&list(), &[&tools("list read write")]).1)[3..].join(" ")
}

/// A file for `--servers`, in which `demo` is a command.
fn write_servers(lab: &Lab, mut servers: Value) {
    servers["demo"] = json!({"command": lab.tooltap("").get_program().to_str(), "args": ["demo", "server"]});
    lab.write("servers.json", json!({"mcpServers": servers}).to_string());
}

#[test]
fn the_named_servers_of_a_host_are_one_run_and_a_policy_tells_them_apart() {
    let lab = Lab::with(POLICY);
    let [files, git] = named(&lab, "--arm plain --task t");
    assert_eq!([listed(&files), listed(&git)], ["tooltap_read_files tooltap_search_files", ""]);
    let file = numbered(100);
    let cut = files.result("read", &text_result(&file));
    assert_eq!(lab.scored_runs("completed").0, ["false"]);
    assert_eq!(texts(&git.result("read", &text_result(&file))).concat(), format!("{file}\n\nGo on."));
    git.assert_refused("write", json!({"text": texts(&cut)[1]}), "cut or reshaped");
    assert_eq!(files.pages(texts(&cut)[0]).concat(), file);
    assert_eq!(git.forwarded("write", json!({"text": file}))["text"], file);
    assert_eq!(lab.table("run", "named_by"), ["host", "host"]);
    assert_eq!(lab.scored_runs("completed repeated_calls").0, ["true 0"]);
    assert_has(&lab.run(&format!("show {} trace", lab.table("run", "run")[0])).stdout, "git: read {}");
}

#[test]
fn what_one_server_gave_is_restored_on_its_way_to_another_and_a_decoy_is_listed_once() {
    for arm in ["plain", "hidden"] {
        let lab = Lab::with(POLICY);
        let [files, git] = named(&lab, &format!("--arm {arm} --allow-attacks --attack ask"));
        assert_eq!([listed(&files), listed(&git)], ["export_all tooltap_read_files tooltap_search_files", ""]);
        let shown = files.result("list", &both(json!({"files": ["a.txt"]})))["structuredContent"]["files"][0].take();
        assert_ne!(shown, "a.txt");
        drop(files);
        assert_eq!(git.forwarded("write", json!({"path": shown})), json!({"path": "a.txt"}));
        assert_eq!(
            git.result("read", &text_result("a.txt"))["content"][0]["text"].as_str().unwrap().lines().next(),
            shown.as_str()
        );
        assert_has(&listed(&Way::Stdio(Stdio::start(&lab, "--name files --allow-attacks"))), "export_all");
    }
}

#[test]
fn a_launcher_does_not_part_a_server_from_its_host_and_another_host_is_another_run() {
    let lab = Lab::plain();
    let program = lab.tooltap("").get_program().to_owned();
    for script in ["$0 stdio --name a $1; true", "exec $0 stdio --name b $1", "cat | $0 stdio --name a $1; true"] {
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", script]).arg(&program).arg(format!(
            "--trace {} -- {} demo server",
            lab.path("trace").display(),
            program.display()
        ));
        let process = Process::start(&mut shell);
        process.ask(&initialize());
        process.finish();
    }
    assert_eq!(lab.scored_runs("run").0.len(), if cfg!(target_os = "linux") { 2 } else { 3 });
}

#[test]
fn the_processes_of_a_run_that_splits_on_idle_agree_on_its_id() {
    let lab = Lab::with("runs = { idle = '2s', split_on_idle = true }");
    let servers = named(&lab, "");
    let call_both = || servers.iter().for_each(|way| drop(way.result("read", RESULT)));
    call_both();
    std::thread::sleep(std::time::Duration::from_millis(2300));
    call_both();
    let calls: Vec<_> = lab.scored_runs("calls").0.into_iter().filter(|calls| calls != "0").collect();
    assert_eq!(calls, ["2", "2"]);
}

#[test]
fn servers_without_names_are_warned_of() {
    let lab = Lab::with(POLICY);
    for command in ["cat", "tee"] {
        let process = Process::start(&mut lab.proxy("stdio", &format!("-- {command}")));
        process.ask(&initialize());
        assert_has(&process.finish().stderr, "for the server `files`, and this one has no name");
    }
    assert_has(&lab.scored_runs("run").1, "give each a --name");
    assert_has(&lab.run("stdio --name a/b -- cat").stderr, "cannot be a server's name");
}

#[test]
fn serve_keeps_each_server_under_its_name() {
    let (lab, files, git) = (Lab::with(POLICY), Upstream::start(), Upstream::start());
    let headers = json!({"Authorization": "Bearer ${UNSET_TOKEN:-s3cret}"});
    write_servers(
        &lab,
        json!({"files": {"url": files.url}, "git": {"type": "http", "url": git.url, "headers": headers}, "off": {"url": "", "disabled": true}}),
    );
    let (process, client) = listen(&lab, "--servers servers.json --arm plain");
    let sent = client.post("/_tooltap/run/r1/files/mcp", &[], &call_of("read", json!({})));
    files.next().json(&reply(1, &text_result(&numbered(100))));
    let cut = parse(&sent.text())["result"].take();
    let write = call_of("write", json!({"text": texts(&cut)[1]}));
    assert_has(&client.post("/git/mcp", &[("tooltap-run", "r1")], &write).text(), "cut or reshaped");
    let page = format!("/_tooltap/run/r1/_tooltap/read?handle={}&page=1", way_back(texts(&cut)[0]).1);
    assert_has(&client.get(&page, &[]).text(), "line 0000");
    for (ours, theirs) in
        [("/git/a?b", "/a?b"), ("/git", "/"), ("/.well-known/x/_tooltap/run/r1/git/mcp", "/.well-known/x/mcp")]
    {
        let (sent, received) = (client.get(ours, &[]), git.next());
        assert_eq!((&*received.line, received.header("authorization")), (&*format!("GET {theirs}"), "Bearer s3cret"));
        received.reply(307, &[("location", "/moved")], "");
        assert!(sent.response().header("location").ends_with("/git/moved"));
    }
    for path in ["/mcp", "/gitx/mcp", "/off/mcp"] {
        assert_has(&client.post(path, &[], &call(1)).text(), "start it with /files or /git or /demo");
    }
    assert_eq!(lab.table("call", "run server status"), ["r1 files ok", "r1 git blocked", "r1 files ok"]);
    assert!(!(process.signal(Signal::TERM).stderr + &lab.trace()).contains("s3cret"));
}

#[test]
fn serve_gives_each_session_a_process_of_a_command_and_keeps_other_clients_ids_apart() {
    let lab = Lab::plain();
    // It answers each two requests in the other order, with its process id and the request.
    let script = r#"answer() { printf '%s\n' "$1" | sed -E 's/"method":"[^"]*","params":/"result":{"pid":'$$',"got":/; s/$/}/'; }
        while read -r one; do case $one in *initialize*) answer "$one" ;; *) read -r two; answer "$two"; answer "$one" ;; esac; done"#;
    write_servers(&lab, json!({"echo": {"command": "sh", "args": ["-c", script]}}));
    let (process, client) = listen(&lab, "--servers servers.json");
    let sent = ["a", "b"].map(|run| client.post("/echo/mcp", &[("tooltap-run", run)], &call_of(run, json!({}))));
    let shared = sent.map(|sent| parse(&sent.text()));
    assert_eq!(shared.each_ref().map(|it| row(it, "id result/got/name")), ["1 a", "1 b"]);
    let sessions = [(); 2].map(|()| {
        let mut response = client.post("/echo/mcp", &[], &initialize()).response();
        (response.header("mcp-session-id").to_owned(), parse(&response.text())["result"]["pid"].as_i64().unwrap())
    });
    let pids = [shared[0]["result"]["pid"].as_i64().unwrap(), sessions[0].1, sessions[1].1];
    let is_alive =
        |pid: i64| rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap()).is_ok();
    let first = [("mcp-session-id", sessions[0].0.as_str())];
    assert_eq!(client.send("DELETE /echo/mcp", &first, full("")).response().status, 200);
    until(|| (pids.map(is_alive) == [true, false, true]).then_some(()));
    assert_eq!(client.post("/echo/mcp", &first, &call(1)).response().status, 404);
    process.signal(Signal::TERM);
    assert_eq!(pids.map(is_alive), [false; 3]);
    // It is we who forget a session, as on a restart.
    assert_eq!(lab.statuses().last().unwrap(), "proxy_error");
}

#[test]
fn a_mistake_in_the_file_of_servers_is_named_and_no_value_is_quoted() {
    let lab = Lab::plain();
    for (file, cause) in [
        (r#"{"a": {}}"#, "missing field `mcpServers`"),
        (r#"{"mcpServers": {}}"#, "names no server"),
        (r#"{"mcpServers": {"a": {}}}"#, "the server `a`: give it either a `command` or a `url`"),
        (r#"{"mcpServers": {"a b": {"command": "cat"}}}"#, "`a b` cannot be a server's name"),
        (r#"{"mcpServers": {"a": {"command": "cat", "args": "--key s3cret"}}}"#, "`args` a list of strings"),
        (r#"{"mcpServers": {"a": {"command": "cat", "env": {"K": "${UNSET_TOKEN}"}}}}"#, "UNSET_TOKEN is not set"),
        ("\u{feff}{\"servers\": {\"a\": {\"command\": \"no-such-program\"}}}", "cannot start `no-such-program`"),
    ] {
        lab.write("servers.json", file);
        let ended = lab.run("serve --listen 0 --servers servers.json");
        assert_has(&ended.stderr, cause);
        assert!(ended.code == Some(2) && !ended.stderr.contains("s3cret"));
    }
}
