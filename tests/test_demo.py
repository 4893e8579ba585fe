"""`mcp-bridge demo`, as a real process."""

import json
import re
import shlex
import signal
import sys

import aiohttp

from tests.support.clients import SSE
from tests.support.demo import use_demo
from tests.support.deployment import run_cli
from tests.support.processes import ROOT, Process


async def test_all_that_the_demo_prints_works_and_it_leaves_nothing_behind(tmp_path, connect):
    # The shell's own stores must stay untouched.
    env = {"TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT), "BRIDGE_DATABASE": f"sqlite:///{tmp_path}/real.db"}
    async with Process(
        sys.executable, "-m", "bridge", "demo", "--listen", "127.0.0.1:0", env=env, cwd=tmp_path
    ) as demo:
        await use_demo(demo)

        origin, path = (await demo.expect(r"(http://\S+)(/mcp/sse\?api_key=\S+)")).groups()
        legacy = await connect(origin, SSE, None, handshake=False)
        await legacy.open_stream(path)
        assert "text_summary" in await legacy.tool_names()

        _, url, _, media, _, key, _, body = shlex.split(re.search(r"curl .*", demo.output.replace("\\\n", ""))[0])
        headers = dict(header.split(": ") for header in (media, key))
        async with aiohttp.request("POST", url, headers=headers, data=body) as response:
            assert "Jupiter" in await response.text()

        audit = shlex.split((await demo.expect(r"on this demo too: (.+)"))[1])
        async with Process(*audit, env={"PYTHONPATH": str(ROOT), "PATH": ""}) as command:
            assert await command.wait() == 0, command.output
        listed = await run_cli("users", "list", "--json", *audit[-2:])
        assert [user["name"] for user in json.loads(listed.stdout)] == ["demo"]

        assert await demo.stop(signal.SIGINT) == 0
    assert "Traceback" not in demo.output
    assert list(tmp_path.iterdir()) == []
