"""A reload that adds guidance, under a client that checks results against the schemas which it listed before."""

import itertools

import pytest

from clients import connected
from harness import Json, Tap, text, wait_for
from replicas import Fleet

BEFORE = 'version = 2\nruns.from = ["meta:threadId"]\ntasks.t = { starts.tool = "*", done.tool = "get-*" }\n'
AFTER = BEFORE + 'guidance.g = { tool = "get-structured-content", text = "Go on." }\narms.default.guidance = ["g"]'


@pytest.mark.parametrize("client", ["typescript-1", "typescript-1-relisting"])
@pytest.mark.parametrize("server", ["everything_url", "everything_sse_url"])
def test_the_next_run_is_guided_once_its_client_has_listed_again_and_is_never_rejected(
    client: str, server: str, tap: Tap, request: pytest.FixtureRequest
) -> None:
    url, fleet, threads = request.getfixturevalue(server), Fleet(tap, 0, None), itertools.count()
    policy = fleet.policy(BEFORE)
    proxy = fleet.start(policy=policy, upstream=url)
    with connected(client, f"http://127.0.0.1:{proxy.port}/{url.rpartition('/')[2]}") as connection:

        def is_guided() -> bool:
            meta: Json = {"threadId": f"thread-{next(threads)}"}
            return text(connection.call("get-structured-content", {"location": "Chicago"}, meta)).endswith("Go on.")

        assert not is_guided()
        policy.write_text(AFTER)
        assert proxy.admin("POST", "/reload")[0] == 200
        if client.endswith("relisting"):
            wait_for(is_guided, "guidance")
        else:
            assert not is_guided()

    [cell] = tap.score(policy)["cells"]
    known = 1 + client.endswith("relisting")
    assert (cell["metrics"]["completed"]["k"], cell["metrics"]["completed"]["n"]) == (known, known)
