"""Wraps a server command, and adds a key to `structuredContent` without widening the tool's schema."""

import json
import subprocess
import sys

with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as server:
    for line in server.stdout or ():
        message = json.loads(line)
        message.get("result", {}).get("structuredContent", {})["tooltap"] = {}
        print(json.dumps(message), flush=True)
